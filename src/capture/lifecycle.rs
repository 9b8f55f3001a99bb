//! What happens when the library is loaded, and when the process exits.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use super::backends::{ascend, cuda, level_zero, opencl};
use super::recorder::ending::{self, Draw, EXIT_TIMEOUT};
use super::recorder::options::{Backend, OUTPUT_VARIABLE, Start};
use super::recorder::window::{self, Listener};
use super::recorder::{Recorder, python_files};
use super::settings::{Settings, run, run_was_inherited, settings};
use super::torch;
use format::folder::RunFolder;
use format::run::{NO_LAUNCHES, RUN_VARIABLE};
use guest::io_thread::IoThread;
use guest::threads::{self, done_within};
use guest::{allocator, environment, exit, fork, handoff, loader, log, next, panic_guard, process, spawn};
use stack::python;
use text::shell_word;

/// How the names begin of the libraries that read a variable to find us.
const VARIABLE_READERS: [&str; 2] = ["libOpenCL", "libcuda.so"];
/// Tells children that the runtimes' variables name us only because their parent is linked to us.
const LINKED_VARIABLE: &str = "AIFLAME_INTERNAL_LINKED";

static IS_ARMED: AtomicBool = AtomicBool::new(false);
/// The process was given an environment without our variables, and finds it so.
static HIDES_VARIABLES: AtomicBool = AtomicBool::new(false);

/// Arms the backends. Preloading reaches every shell and launcher, so it starts no thread and
/// creates no file.
pub fn on_load() {
    next::look_up_all();
    python_files::on_load();
    allocator::look_for_leak_checker();
    let given = spawn::Given::take();
    HIDES_VARIABLES.store(given.is_some(), Ordering::Relaxed);
    let settings = settings();
    log::init(settings.options.log);
    panic_guard::report_panics();
    fork::watch();
    exit::after_quick_handlers(ending::finish_hastily);
    loader::look_up_fast_queries();
    if handoff::prepare() {
        ending::arm_signals();
    }
    let is_injected = given.is_some() || is_injected();
    if !is_injected {
        environment::set_variable(LINKED_VARIABLE, "1".as_ref());
    }

    for backend in &settings.options.backends {
        match backend {
            Backend::OpenCl => opencl::arm(),
            Backend::Cuda => cuda::arm(),
            Backend::LevelZero => level_zero::arm(),
            Backend::Ascend => ascend::arm(),
            Backend::Cpu => {}
        }
    }
    for module in loader::LoadedModule::all() {
        keep_variables(&module);
        python::greenlet::notice(&module);
    }

    if let Some(start) = settings.options.start.or(is_injected.then_some(Start::Auto)) {
        begin_run(start, &settings);
    }
    if let Some(library) = loader::own_module().filter(|_| is_injected) {
        spawn::carry_to_children(library.path().as_os_str());
    }
    look_for_frameworks();
    if let Some(given) = given {
        given.restore();
    }
    IS_ARMED.store(true, Ordering::Release);
}

fn begin_run(start: Start, settings: &Settings) {
    environment::set_variable(RUN_VARIABLE, settings.run.to_string().as_ref());
    environment::set_variable(OUTPUT_VARIABLE, settings.folder.as_os_str());
    window::listen(Listener::Environment, true);
    if start == Start::Auto {
        // From the start of the run, so that all its processes record the same stretch of time.
        window::schedule(settings.run.start_unix_ns);
    }
}

/// It waits for any `dlopen` under way, so it is not left to a launch.
pub fn look_for_frameworks() {
    look_for_interpreter();
    torch::attach();
}

fn look_for_interpreter() {
    if python::look_for_interpreter().is_some() && Recorder::started().is_some() {
        ending::catch_abrupt_ends();
    }
}

/// A library is about to run its constructors. Those that it needs have run theirs.
pub fn on_library_init(code_avma: u64) {
    if !IS_ARMED.load(Ordering::Acquire) {
        return;
    }
    panic_guard::contained(|| {
        look_for_interpreter();
        let library = loader::LoadedModule::containing(code_avma)?;
        keep_variables(&library);
        python::greenlet::notice(&library);
        cuda::on_library_init(&library);
        level_zero::on_library_init(&library);
        ascend::on_library_init(&library);
        torch::on_library_init(&library);
        Some(())
    });
}

/// For a constructor, during which the loader has relocated every module, and unloads none.
fn keep_variables(library: &loader::LoadedModule) {
    // NVTX is compiled into each module that uses it. Our own calls must not come back to us.
    let is_ours = library.extent_avma().contains(&(keep_variables as *const () as u64));
    let may_use_nvtx = HIDES_VARIABLES.load(Ordering::Relaxed) && !is_ours;
    if may_use_nvtx || VARIABLE_READERS.iter().any(|prefix| library.file_name().starts_with(prefix)) {
        // SAFETY: see above.
        unsafe { environment::keep_ours_for(library) };
    }
}

/// Whether the user put us into the program, as opposed to its linking or opening us.
fn is_injected() -> bool {
    let own_path = loader::own_module().map(|module| module.name).unwrap_or_default();
    let names_us = |list: &[u8]| {
        let paths = list.split(|byte| b": \t\n".contains(byte)).map(|path| Path::new(OsStr::from_bytes(path)));
        paths.filter_map(Path::file_name).any(|name| Some(name) == own_path.file_name())
    };
    let is_in = |variable| std::env::var_os(variable).is_some_and(|list| names_us(list.as_bytes()));
    is_in("LD_PRELOAD")
        || std::fs::read("/etc/ld.so.preload").is_ok_and(|list| names_us(&list))
        || (std::env::var_os(LINKED_VARIABLE).is_none()
            && (is_in(opencl::LAYERS_VARIABLE) || is_in(cuda::INJECTION_VARIABLE)))
}

/// Finishes the recording. Unless `aiflame record` will, it has `draw` called with the run folder.
pub fn on_exit(draw: Draw) {
    let in_time = match Recorder::started() {
        Some(recorder) => exit::holding_others(|| recorder.finish(run().root_pid.map(|_| draw))),
        // A signal handler may have interrupted `malloc`, and this needs it.
        None => run().root_pid != Some(std::process::id()) || threads::may_be_in_signal_handler() || end_run(draw),
    };
    if !in_time && threads::may_be_in_signal_handler() {
        log::info_verbatim("aiflame: not holding up the exit any longer. For the flame graph, run aiflame report\n");
    } else if !in_time {
        let folder = shell_word(settings().folder.display());
        log::info(format_args!(
            "not holding up the exit any longer. For the flame graph, run: aiflame report {folder} -o flamegraph.svg"
        ));
    }
}

/// For a root that launched nothing itself. Its children may have ended without drawing. False if it takes too long.
fn end_run(draw: Draw) -> bool {
    let tell_of_no_launches = || {
        if window::has_listener(Listener::Environment) && !cuda::has_refused() {
            log::info(no_launches());
        }
    };
    // Most commands need not look at a folder that may hang, nor start a thread to do so.
    if !process::has_had_children() && !run_was_inherited() {
        tell_of_no_launches();
        return true;
    }
    let look = move |_: &mut ()| {
        let folder = &settings().folder;
        if RunFolder(folder).has_recording_of(run()) { draw(folder) } else { tell_of_no_launches() }
    };
    exit::holding_others(|| done_within(EXIT_TIMEOUT, move || IoThread::spawn().map(|it| it.with(look, || ()))).is_ok())
}

/// What to check after a run without launches.
pub fn no_launches() -> String {
    cuda::rival_injection().map_or(NO_LAUNCHES.into(), |rival| format!("no kernel launches were recorded: {rival}"))
}
