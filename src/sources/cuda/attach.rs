//! Gets the driver to load us, and subscribes to CUPTI when it does.

use std::ffi::c_int;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use format::remedies::{Remedy, with_remedy};
use guest::loader::{Library, LoadedModule};
use guest::log;
use guest::panic_guard::{await_until, contained};
use stack::hide_module;

use crate::api::{Cupti, Driver, Sharing, queried};
use crate::clients::{Claim, yield_counters};
use crate::layout::{MULTIPLE_SUBSCRIBERS, NOT_INITIALIZED};
use crate::subscription::Subscription;
use crate::tracer::Tracer;
use crate::{CuptiPath, SOURCE, locate, nvtx, recorder};

const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
/// This is the API version of CUDA 12.0.
const OLDEST_CUPTI_VERSION: u32 = 18;
const INSTALL_TIMEOUT: Duration = Duration::from_secs(1);
pub const DRIVER_NAME: &str = "libcuda.so.1";
const JOINED_LATE: &str = "CUDA was in use before aiflame was loaded, so earlier contexts have no samples, and earlier \
    graphs no capturing stack";

/// Returns the variables that we may set. Each names only one library, so another tool keeps any that it has set.
pub fn free_injection_variables() -> impl Iterator<Item = &'static str> {
    [INJECTION_VARIABLE, nvtx::INJECTION_VARIABLE].into_iter().filter(|variable| injected_by(variable).is_none())
}

fn injected_by(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(variable).filter(|path| !path.is_empty())?);
    (!path.file_name()?.as_encoded_bytes().starts_with(b"libaiflame")).then_some(path)
}

/// Says why the driver would not have loaded us.
pub fn rival_injection() -> Option<String> {
    let rival = injected_by(INJECTION_VARIABLE)?;
    Some(format!(
        "{INJECTION_VARIABLE} names another tool, {}, and CUDA loads only one. Run without nsys, ncu or the like",
        rival.display()
    ))
}

/// The driver calls this during `cuInit`. It reports success in any case, so that the program goes on.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    // A thread that another library's constructor has started may come here while our own constructor is running.
    if await_until(Instant::now() + INSTALL_TIMEOUT, || SOURCE.recorder.get().is_some()) {
        inject();
    }
    1
}

/// Subscribes to CUPTI on the first call, if CUDA is selected. Returns false if that has failed.
fn inject() -> bool {
    let is_refused = || {
        // The driver may be the first to load us, so nothing may have looked for frameworks yet.
        recorder().install_frameworks();
        let failure = recorder().was_selected_at_load().then(subscribe).and_then(Result::err);
        failure.inspect(|reason| recorder().give_up(&format!("CUDA is not recorded: {reason}"))).is_some()
    };
    !SOURCE.has_refused.get_or_init(|| contained(is_refused) == Some(true))
}

/// Subscribes now if the driver was initialised before we were loaded.
pub fn join_late() {
    // Asking for a device fails until the driver has been initialised.
    let has_device = |driver: Driver| queried(|device| (driver.get_device)(device, 0)).is_some();
    if SOURCE.has_refused.get().is_none()
        && LoadedModule::with_file_name_prefix("libcuda.so").is_some()
        && open_driver().is_ok_and(has_device)
        && inject()
    {
        recorder().note(&with_remedy(JOINED_LATE, Remedy::LoadBeforeCuda));
    }
}

fn open_driver() -> Result<Driver, String> {
    let library = Library::open(DRIVER_NAME.as_ref())?;
    Driver::of(|name| library.symbol_avma(name)).map_err(|function| format!("the driver lacks {function}"))
}

fn subscribe() -> Result<(), String> {
    let driver = open_driver()?;
    let (path, library) = open_cupti(driver.version() / 1000)?;
    let too_old = |what| format!("{} is too old ({what}): use that of CUDA 12 or later", path.display());
    let function_avma = |name: &str| {
        // Before CUDA 12.3, the function for graphs serves instantiated ones too.
        let older_name = (name == "cuptiGetGraphExecId").then_some("cuptiGetGraphId");
        library.symbol_avma(name).or_else(|| library.symbol_avma(older_name?))
    };
    let cupti = Cupti::of(function_avma).map_err(|function| too_old(format!("it lacks {function}")))?;
    if cupti.version() < OLDEST_CUPTI_VERSION {
        return Err(too_old(format!("API version {}", cupti.version())));
    }
    log::debug(format_args!("using {}, API version {}", path.display(), cupti.version()));

    hide_module(driver.get_version as usize as u64);
    hide_module(cupti.get_version as usize as u64);
    SOURCE.cupti_copies.catch_up();
    let cupti = &*Box::leak(Box::new(cupti));
    let subscription = Subscription::new(cupti, Sharing::of(function_avma).ok());
    let (claim, _others_wait) = SOURCE.clients.earlier_claim();
    let opened = match claim {
        Claim::Everything => Err(MULTIPLE_SUBSCRIBERS),
        Claim::Share => subscription.open_shared(),
        // A tool that was there before we were loaded may be willing to share.
        Claim::Nothing | Claim::Counters => subscription
            .open_alone()
            .or_else(|status| if status == MULTIPLE_SUBSCRIBERS { subscription.open_shared() } else { Err(status) }),
    };
    opened.map_err(|status| match status {
        MULTIPLE_SUBSCRIBERS => "another profiler or debugger has CUPTI already, and it serves only one. Run without \
            nsys, ncu or cuda-gdb, and start torch.profiler only in runs without aiflame"
            .into(),
        NOT_INITIALIZED => format!(
            "{} cannot use this driver, which may be older than it. AIFLAME_CUPTI chooses another libcupti",
            path.display()
        ),
        _ => format!("CUPTI refused with {}", cupti.explain(status)),
    })?;
    let claim = if subscription.is_shared() { Claim::Share } else { claim };
    let tracer = Tracer::start(cupti, driver, subscription);
    if claim != Claim::Nothing {
        yield_counters(tracer, claim);
    }
    Ok(())
}

fn open_cupti(driver_major: u32) -> Result<(PathBuf, Library), String> {
    if let CuptiPath(Some(path)) = &recorder().settings().options.get() {
        return Ok((path.clone(), Library::open(path).map_err(|error| format!("AIFLAME_CUPTI: {error}"))?));
    }
    let open = |path: PathBuf| Some((Library::open(&path).inspect_err(|error| log::debug(error)).ok()?, path));
    let (library, path) = locate::candidates(driver_major).into_iter().find_map(open).ok_or(
        "found no libcupti. Install it with `pip install nvidia-cuda-cupti` (for CUDA 12, nvidia-cuda-cupti-cu12) or \
         with the CUDA toolkit, or name the file in AIFLAME_CUPTI",
    )?;
    Ok((path, library))
}
