//! What happens when the library is loaded, and when the process exits.

use std::ffi::{OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::backends::{ascend, cuda, level_zero, opencl};
use super::guest::threads::Worker;
use super::guest::{fork, imports, loader, log, process, shield};
use super::recorder::Recorder;
use super::recorder::options::{Backend, OUTPUT_VARIABLE, Start};
use super::recorder::window::{self, Listener};
use super::settings::{Settings, settings};
use super::stack::python;
use super::torch;
use crate::recording::folder::RunFolder;
use crate::recording::run::{NO_LAUNCHES, RUN_VARIABLE};
use crate::text::shell_word;

/// The longest that we hold up the exit.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);
const HASTY_EXIT_PATIENCE: Duration = Duration::from_secs(1);
/// Tells children that the runtimes' variables name us only because their parent is linked to us.
const LINKED_VARIABLE: &str = "AIFLAME_INTERNAL_LINKED";

static IS_ARMED: AtomicBool = AtomicBool::new(false);

/// Arms the backends. Preloading reaches every shell and launcher, so it starts no thread and
/// creates no file.
pub fn on_load() {
    let settings = settings();
    log::init(settings.options.log);
    shield::report_panics();
    fork::watch();
    loader::look_up_fast_queries();
    let is_injected = is_injected();
    if !is_injected {
        process::set_variable(LINKED_VARIABLE, "1".as_ref());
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

    if let Some(start) = settings.options.start.or(is_injected.then_some(Start::Auto)) {
        begin_run(start, &settings);
    }
    look_for_frameworks();
    IS_ARMED.store(true, Ordering::Release);
}

fn begin_run(start: Start, settings: &Settings) {
    process::set_variable(RUN_VARIABLE, settings.run.to_string().as_ref());
    process::set_variable(OUTPUT_VARIABLE, settings.folder.as_os_str());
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
    if let Some(interpreter) = python::look_for_interpreter() {
        // SAFETY: the interpreter's module is held for good.
        unsafe { imports::redirect_in(&interpreter, &[exit_redirection()]) };
    }
}

/// Lets a process that runs no exit handlers, as the workers of `multiprocessing` do, finish its recording.
pub(super) fn exit_redirection() -> imports::Redirection<'static> {
    /// It may be in a signal handler, so it only waits for the collector, which may wait for this thread.
    extern "C" fn exit_at_once(status: c_int) -> ! {
        shield::contained(|| Recorder::started().map(|recorder| recorder.finish(Instant::now() + HASTY_EXIT_PATIENCE)));
        // SAFETY: it is what the program asked for.
        unsafe { libc::_exit(status) }
    }
    (c"_exit", exit_at_once as *const () as usize)
}

/// A library is about to run its constructors. Those that it needs have run theirs.
pub fn on_library_init(code_avma: u64) {
    if !IS_ARMED.load(Ordering::Acquire) {
        return;
    }
    shield::contained(|| {
        look_for_interpreter();
        let library = loader::LoadedModule::containing(code_avma)?;
        level_zero::on_library_init(&library);
        ascend::on_library_init(&library);
        torch::on_library_init(&library);
        Some(())
    });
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

/// Finishes the recording. Unless `aiflame record` will, it then calls `draw` with the run folder.
pub fn on_exit(draw: fn(&Path)) {
    let Settings { run, folder, .. } = &*settings();
    let deadline = Instant::now() + EXIT_PATIENCE;
    let recorder = Recorder::started();
    let mut in_time = recorder.is_none_or(|recorder| recorder.finish(deadline));

    // The root draws too, because its children may have ended without running exit handlers.
    let is_root = run.root_pid == Some(std::process::id());
    if in_time && recorder.is_none() && is_root && !RunFolder(folder).has_recording_of(run) {
        if window::has_listener(Listener::Environment) && !cuda::has_refused() {
            log::info(no_launches());
        }
        return;
    }
    let has_news = recorder.is_none_or(Recorder::has_undrawn_changes);
    if in_time && has_news && (is_root || (recorder.is_some() && run.root_pid.is_some())) {
        let folder = folder.clone();
        in_time = Worker::spawn(move || draw(&folder)).is_ok_and(|worker| worker.wait_until(deadline));
    }
    if !in_time {
        let folder = shell_word(folder.display());
        log::info(format_args!(
            "not holding up the exit any longer. For the flame graph, run: aiflame report {folder} -o flamegraph.svg"
        ));
    }
}

/// What to check after a run without launches.
pub fn no_launches() -> String {
    cuda::rival_injection().map_or(NO_LAUNCHES.into(), |rival| format!("no kernel launches were recorded: {rival}"))
}
