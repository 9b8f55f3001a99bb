//! The host sampler on a thread of ours, for a process that the sampler of `aiflame record` does not cover.

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use format::remedies::{Remedy, with_remedy};
use guest::fork::PerProcess;
use guest::io_thread::take_own_descriptors;
use guest::outside_sampler::OutsideSampler;
use guest::panic_guard::{await_until, is_out_of_memory, lock};
use guest::threads::Worker;
use recorder::bulletin::{BULLETIN, Wish};
use recorder::options::Declaration;
use recorder::{FileWork, RecorderHandle, Reports, Source};
use sampler::options::{HostSampling, OPTIONS};
use sampler::{Sampler, Settings};

/// A process may outlive the sampler that covered it, or leave its tree.
const COVER_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The thread may hang on the run folder. An exit has time left after this.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
const SHARED_DESCRIPTORS: &str =
    "the host was not sampled, as a thread cannot have descriptors of its own here (close_range, Linux 5.9)";

pub static SAMPLER: SamplerThread = SamplerThread { recorder: OnceLock::new(), process: PerProcess::new() };

pub struct SamplerThread {
    recorder: OnceLock<RecorderHandle>,
    process: PerProcess<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    /// It is `Some(None)` if the thread could not be started.
    worker: OnceLock<Option<Worker>>,
    /// When the process was last found to be covered from outside, and for which folder.
    covered: Mutex<Option<(Instant, PathBuf)>>,
    /// It is true only while the thread certainly exists.
    is_running: AtomicBool,
    is_ending: AtomicBool,
    /// Something has changed since the thread last read its orders.
    is_woken: AtomicBool,
    /// These count the requests to write, and those that have been carried out.
    asked: AtomicU64,
    answered: AtomicU64,
}

impl SamplerThread {
    fn worker(&self) -> Option<(&'static Worker, &'static ProcessState)> {
        self.process.existing().and_then(|state| Some((state.worker.get()?.as_ref()?, state)))
    }

    fn wake(&self) {
        if let Some((worker, state)) = self.worker() {
            state.is_woken.store(true, SeqCst);
            worker.wake();
        }
    }
}

impl Source for SamplerThread {
    fn name(&self) -> &'static str {
        "host"
    }

    fn is_backend(&self) -> bool {
        false
    }

    fn options(&self) -> &'static [Declaration] {
        &OPTIONS
    }

    fn install(&'static self, recorder: RecorderHandle) {
        self.recorder.get_or_init(|| recorder);
    }

    fn set_recording(&'static self, _on: bool) {
        self.wake();
    }

    /// Starts the thread, unless the process is sampled from outside.
    fn file_work(&'static self, _is_asleep: bool) -> Option<FileWork> {
        let (recorder, state) = (*self.recorder.get()?, self.process.get());
        let settings = recorder.settings();
        let is_settled = state.worker.get().is_some() || settings.options.get::<HostSampling>() == HostSampling::Off;
        BULLETIN.wish.store(if is_settled { Wish::LeftAlone } else { Wish::Sampled } as u64, SeqCst);
        let outside = OutsideSampler::inherited().filter(|_| !recorder.needs_own_sampler());
        let is_fresh = |(when, folder): &(Instant, PathBuf)| {
            outside.is_some() && *folder == settings.folder && when.elapsed() < COVER_CHECK_INTERVAL
        };
        if is_settled || state.is_ending.load(SeqCst) || lock(&state.covered).as_ref().is_some_and(is_fresh) {
            return None;
        }
        Some(Box::new(move || {
            if outside.is_some_and(|sampler| sampler.covers(&settings.folder)) {
                *lock(&state.covered) = Some((Instant::now(), settings.folder.clone()));
            } else {
                BULLETIN.wish.store(Wish::LeftAlone as u64, SeqCst);
                let spawned = Worker::spawn(move || run(recorder, state));
                let complain = |error: &_| recorder.note(&format!("the host was not sampled: no thread: {error}"));
                state.worker.get_or_init(|| spawned.inspect_err(complain).ok());
                self.set_recording(recorder.is_open());
            }
            Reports::default()
        }))
    }

    fn write_own_files(&'static self) -> Option<FileWork> {
        let (worker, state) = self.worker()?;
        let (request, deadline) = (state.asked.fetch_add(1, SeqCst) + 1, Instant::now() + WRITE_TIMEOUT);
        self.wake();
        Some(Box::new(move || {
            await_until(deadline, || state.answered.load(SeqCst) >= request || worker.has_ended());
            Reports::default()
        }))
    }

    fn own_threads(&self) -> u64 {
        self.process.existing().map_or(0, |state| state.is_running.load(SeqCst).into())
    }

    fn shut_down(&'static self) {
        self.process.existing().inspect(|state| state.is_ending.store(true, SeqCst));
        self.set_recording(false);
    }
}

fn run(recorder: RecorderHandle, state: &'static ProcessState) {
    struct Running(&'static AtomicBool);
    impl Drop for Running {
        fn drop(&mut self) {
            self.0.store(false, SeqCst);
        }
    }
    // The sampler keeps many files open, which the program could close and replace in a shared table.
    if !take_own_descriptors() {
        return recorder.note(&with_remedy(SHARED_DESCRIPTORS, Remedy::SampleFromOutside));
    }
    state.is_running.store(true, SeqCst);
    let _running = Running(&state.is_running);
    // Each recording of the process has a sampler, and so a file, of its own.
    let mut current: Option<(u16, Sampler)> = None;
    loop {
        state.is_woken.store(false, SeqCst);
        let (asked, is_ending) = (state.asked.load(SeqCst), state.is_ending.load(SeqCst) || is_out_of_memory());
        let is_open = BULLETIN.opened_ns.load(SeqCst) != 0;
        let number = recorder.recording_number();
        let is_over = |(its, _): &mut (u16, Sampler)| is_ending || *its != number || recorder.is_sealed();
        current.take_if(is_over).into_iter().for_each(|(_, sampler)| sampler.finish());
        if is_ending {
            return state.answered.store(u64::MAX, SeqCst);
        }
        let is_on = is_open && recorder.settings().options.get::<HostSampling>() == HostSampling::On;
        if is_on && current.is_none() {
            current = Some((number, Sampler::new(settings_of(recorder))));
        }
        if let Some((_, sampler)) = &mut current {
            sampler.look(is_on);
            if asked != state.answered.load(SeqCst) {
                sampler.flush();
            }
        }
        state.answered.store(asked, SeqCst);
        match &mut current {
            Some((_, sampler)) if is_on => sampler.wait(Some(&state.is_woken), std::thread::park_timeout),
            _ => std::thread::park(),
        }
    }
}

fn settings_of(recorder: RecorderHandle) -> Settings {
    let settings = recorder.settings();
    Settings {
        root_pid: std::process::id(),
        folder: settings.folder.clone(),
        run: settings.run.clone(),
        program_start_unix_ns: recorder.program_start_unix_ns(),
        timeline_bytes: settings.options.timeline_mb << 20,
        max_share: settings.options.overhead_of_host_sampling(),
        sources: recorder.sources(),
        awaits_yama: false,
    }
}
