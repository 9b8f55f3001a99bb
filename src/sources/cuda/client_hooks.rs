//! Interposes the functions with which another client takes CUPTI, in each copy of libcupti as it is loaded. That
//! reaches both the clients that are linked to it and those that use `dlsym` or ctypes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use guest::exports::Exports;
use guest::loader::LoadedModule;
use guest::log;
use guest::panic_guard::lock;

use crate::SOURCE;
use crate::api::is_own_call;
use crate::clients::{Claim, Request};
use crate::layout::{Status, SubscriberParameters};

/// A process may have PyTorch's copy, Triton's two, and one that the user names.
const MAX_COPIES: usize = 4;
/// The index of `cuptiSubscribe_v2`, whose claim depends on its parameters.
const SUBSCRIBE_V2: usize = 0;
const HOOKED: [(&str, Request); 20] = [
    ("cuptiSubscribe_v2", Request::Start(Claim::Share)),
    ("cuptiSubscribe", Request::Start(Claim::Everything)),
    ("cuptiActivityEnable", Request::Start(Claim::Everything)),
    ("cuptiActivityEnableAndDump", Request::Start(Claim::Everything)),
    ("cuptiActivityEnableContext", Request::Start(Claim::Everything)),
    ("cuptiActivityRegisterCallbacks", Request::Setting),
    ("cuptiActivityRegisterTimestampCallback", Request::Setting),
    ("cuptiActivitySetAttribute", Request::Setting),
    ("cuptiActivityEnableHWTrace", Request::Setting),
    ("cuptiActivityDisable", Request::Setting),
    ("cuptiSetThreadIdType", Request::Setting),
    ("cuptiFinalize", Request::Setting),
    ("cuptiActivitySetAttribute_v2", Request::SharedSetting),
    ("cuptiActivityEnable_v2", Request::SharedSetting),
    ("cuptiActivityEnableAndDump_v2", Request::SharedSetting),
    ("cuptiPCSamplingEnable", Request::Start(Claim::Counters)),
    ("cuptiPmSamplingEnable", Request::Start(Claim::Counters)),
    ("cuptiRangeProfilerEnable", Request::Start(Claim::Counters)),
    ("cuptiProfilerBeginSession", Request::Start(Claim::Counters)),
    ("cuptiSassMetricsEnable", Request::Start(Claim::Counters)),
];

/// Each hooked function takes at most four arguments, all in integer registers.
type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> Status;

/// The copies of libcupti that are loaded. A client's calls all go to its own copy, which need not be ours.
pub struct Copies {
    libraries: Mutex<[Option<LoadedModule>; MAX_COPIES]>,
    original_avmas: [[AtomicU64; HOOKED.len()]; MAX_COPIES],
}

impl Copies {
    pub const fn new() -> Self {
        let original_avmas = [const { [const { AtomicU64::new(0) }; HOOKED.len()] }; MAX_COPIES];
        Self { libraries: Mutex::new([const { None }; MAX_COPIES]), original_avmas }
    }

    /// Hooks the library if it is a libcupti. Call it only while constructors run.
    pub fn on_library(&self, library: &LoadedModule) {
        if is_cupti(library) {
            // SAFETY: while constructors run, the library has been relocated and no module is unloaded.
            unsafe { self.install(library, |exports, replacements| exports.replace(replacements)) };
        }
    }

    /// Hooks the copies whose loading we missed, as happens when only the driver has loaded us.
    pub fn catch_up(&self) {
        for library in LoadedModule::all().filter(is_cupti) {
            library.keep_for_good();
            if library.while_relocated(|| ()).is_some() {
                // SAFETY: the library has been relocated, and stays loaded.
                unsafe { self.install(&library, |exports, replacements| exports.replace_at_any_time(replacements)) };
            }
        }
    }

    /// # Safety
    /// The library must have been relocated, and must stay loaded meanwhile.
    unsafe fn install(&self, library: &LoadedModule, replace: impl FnOnce(&Exports, &[(&str, u64)]) -> bool) {
        // SAFETY: the caller guarantees it.
        let exports = unsafe { Exports::of(library) };
        let is_installed = self.number_of(library).is_some_and(|copy| {
            let hooks = [hooks::<0>, hooks::<1>, hooks::<2>, hooks::<3>][copy]();
            let replacement = |(index, &(name, _)): (usize, &(&'static str, Request))| {
                let hook_avma = hooks[index] as usize as u64;
                let original_avma = exports.function_avma(name).filter(|&avma| avma != hook_avma)?;
                self.original_avmas[copy][index].store(original_avma, Ordering::SeqCst);
                Some((name, hook_avma))
            };
            let replacements: Vec<_> = HOOKED.iter().enumerate().filter_map(replacement).collect();
            replacements.is_empty() || replace(&exports, &replacements)
        });
        if !is_installed {
            log::info(format_args!(
                "cannot give way to a profiler that uses {}. To run one, leave cuda out of --backends",
                library.name.display()
            ));
        }
    }

    fn number_of(&self, library: &LoadedModule) -> Option<usize> {
        let mut copies = lock(&self.libraries);
        let known = copies.iter().position(|copy| copy.as_ref().is_some_and(|copy| copy.bias == library.bias));
        let is_free = |copy: &Option<LoadedModule>| copy.as_ref().is_none_or(|copy| copy.while_loaded(|| ()).is_none());
        let number = known.or_else(|| copies.iter().position(is_free))?;
        copies[number] = Some(library.clone());
        Some(number)
    }
}

fn is_cupti(module: &LoadedModule) -> bool {
    module.file_name().starts_with("libcupti")
}

fn hooks<const COPY: usize>() -> [Function; HOOKED.len()] {
    macro_rules! numbered {
        ($($index:literal)*) => { [$(hook::<COPY, $index>),*] };
    }
    numbered!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19)
}

unsafe extern "C" fn hook<const COPY: usize, const INDEX: usize>(a: usize, b: usize, c: usize, d: usize) -> Status {
    // SAFETY: these are the program's own arguments.
    unsafe { forward(COPY, INDEX, [a, b, c, d]) }
}

/// # Safety
/// The arguments must be those of a call of that function.
#[inline(never)]
unsafe fn forward(copy: usize, index: usize, [a, b, c, d]: [usize; 4]) -> Status {
    let original_avma = SOURCE.cupti_copies.original_avmas[copy][index].load(Ordering::SeqCst);
    // SAFETY: a hook is installed only after its original is known. The caller guarantees the rest.
    let call = || unsafe { std::mem::transmute::<u64, Function>(original_avma)(a, b, c, d) };
    if is_own_call() {
        return call();
    }
    // SAFETY: the caller guarantees it.
    let is_alone = index == SUBSCRIBE_V2 && !unsafe { allows_several(std::ptr::with_exposed_provenance(d)) };
    SOURCE.clients.around(if is_alone { Request::Start(Claim::Everything) } else { HOOKED[index].1 }, call)
}

/// # Safety
/// The parameters must be null, or as long as they state.
unsafe fn allows_several(parameters: *const SubscriberParameters) -> bool {
    // SAFETY: the caller guarantees it. Before CUPTI 13.2 they end ahead of the flag.
    !parameters.is_null()
        && unsafe {
            (*parameters).size > std::mem::offset_of!(SubscriberParameters, allows_several)
                && (*parameters).allows_several == 1
        }
}
