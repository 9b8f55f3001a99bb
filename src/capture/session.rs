//! Starting, stopping and reading the recording from inside the program.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use super::backends::{ascend, cuda, level_zero, opencl};
use super::lifecycle;
use super::recorder::Recorder;
use super::recorder::options::{Backend, Options, Start};
use super::recorder::requests::Request;
use super::recorder::window::{self, Listener};
use super::settings::{Settings, options_from_environment, put_in_force, settings, with_options};
use guest::fork::PerProcess;
use guest::log;
use guest::panic_guard::{has_failed, lock};
use guest::threads::done_within;

use format::folder::RunFolder;
use format::reader::Recording;

pub const FOLDER_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether `start` was called last, rather than `stop`. It is held for the whole of either.
static IS_STARTED: PerProcess<Mutex<bool>> = PerProcess::new();

#[derive(Debug)]
pub enum Refusal {
    InvalidArgument(String),
    WrongState(String),
    BackendMissed(String),
    Io(String),
    NoData(String),
    Internal(String),
}

/// A window that the environment or `aiflame start` has opened is taken over. A refusal leaves it as it was.
pub fn start(options: Options) -> Result<(), Refusal> {
    let mut is_started = lock(IS_STARTED.get());
    let before = settings();
    if has_failed() {
        return Err(Refusal::Internal("recording has stopped for good, because of a bug in aiflame".into()));
    } else if *is_started && (window::is_open_or_due() || before.options.start == Some(Start::Manual)) {
        return Err(Refusal::WrongState("the recording has been started already".into()));
    }
    check_backends(&options)?;
    let wanted = with_options(options);
    if wanted.folder != before.folder || Recorder::started().is_none() {
        check_folder(&wanted)?;
    }
    if wanted.folder != before.folder && window::is_open_or_due() {
        log::info(format_args!("the program records to {} from here on", wanted.folder.display()));
    }
    if wanted.options != before.options {
        window::stop();
        if let Some(recorder) = Recorder::started() {
            // What is in flight belongs to the old folder, if that can be written at all.
            let _ = recorder.ask(Request::Settle);
        }
        log::set_level(wanted.options.log);
        put_in_force(wanted);
    }
    lifecycle::look_for_frameworks();
    Recorder::get().ask(Request::Open).map_err(Refusal::Io)?;
    window::listen(Listener::Program, true);
    if settings().options.start != Some(Start::Manual) {
        window::start();
    }
    *is_started = true;
    Ok(())
}

fn check_folder(wanted: &Settings) -> Result<(), Refusal> {
    let (folder, run) = (wanted.folder.clone(), wanted.run.clone());
    let prepared = done_within(FOLDER_TIMEOUT, move || RunFolder(&folder).prepare_for(&run).map(drop));
    let prepared = prepared.and_then(|prepared| prepared.map_err(|error| error.to_string()));
    prepared.map_err(|cause| Refusal::Io(format!("cannot write the recording in {}: {cause}", wanted.folder.display())))
}

fn check_backends(options: &Options) -> Result<(), Refusal> {
    let armed = options_from_environment().backends;
    for backend in &options.backends {
        let missed = match backend {
            // These say for themselves that they were missed: a program need not expect a refusal on their account.
            Backend::Cpu | Backend::LevelZero | Backend::Ascend => None,
            _ if !armed.contains(backend) => Some("AIFLAME_BACKENDS left it out when the library was loaded"),
            Backend::OpenCl => opencl::was_missed().then_some(
                "the program used it before aiflame was loaded, or its loader has no layers (ocl-icd has from 2.3 on). \
                 Link, preload or import aiflame first",
            ),
            Backend::Cuda => None,
        };
        if let Some(reason) = missed {
            let backend = backend.name();
            return Err(Refusal::BackendMissed(format!(
                "cannot record {backend}: {reason}, or leave it out of the `backends` option"
            )));
        }
    }
    if options.backends.contains(&Backend::Cuda) {
        cuda::join_late();
    }
    if options.backends.contains(&Backend::LevelZero) {
        level_zero::complain_if_missed();
    }
    if options.backends.contains(&Backend::Ascend) {
        ascend::complain_if_missed();
    }
    Ok(())
}

/// Returns the run folder, which then has all that was recorded.
pub fn stop() -> Result<PathBuf, Refusal> {
    let mut is_started = lock(IS_STARTED.get());
    if !std::mem::take(&mut *is_started) && !window::is_open_or_due() {
        return Err(Refusal::WrongState("the recording has not been started".into()));
    }
    window::stop();
    window::listen(Listener::Program, false);
    written(Recorder::get(), Request::Settle)
}

/// Returns the run folder, which then has all but what is still running.
pub fn flush() -> Result<PathBuf, Refusal> {
    written(recorder()?, Request::Flush)
}

fn written(recorder: &'static Recorder, request: Request) -> Result<PathBuf, Refusal> {
    recorder.ask(request).map_err(Refusal::Io)?;
    recorder.mark_drawn();
    Ok(settings().folder.clone())
}

/// Hands `render` the totals since the last reset, straight from memory. Only its success resets them.
pub fn with_snapshot<T>(reset: bool, render: impl FnOnce(Recording) -> Result<T, Refusal>) -> Result<T, Refusal> {
    let _no_start_meanwhile = lock(IS_STARTED.get());
    let recorder = recorder()?;
    let (recording, mark) = recorder.snapshot().map_err(Refusal::Io)?;
    render(recording).inspect(|_| {
        if reset {
            recorder.reset_to(mark)
        }
    })
}

fn recorder() -> Result<&'static Recorder, Refusal> {
    Recorder::started()
        .or_else(|| window::is_open_or_due().then(Recorder::get))
        .ok_or_else(|| Refusal::WrongState("the recording has not been started".into()))
}
