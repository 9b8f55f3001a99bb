//! What sources report to, inside the profiled program.
//!
//! A launching thread names its stack and pushes a message on a queue of its own ([`Call`]). The collector thread moves
//! the messages into the aggregator, which asks each [`Stream`] for device times, joins what each [`Source`] reports to
//! its call, and keeps the totals. The I/O thread writes what changed to the recording.
//!
//! A framework reports scopes (`ranges`, `task_ranges`, `module_calls`, `operators`, `collectives`, `compilations`),
//! `steps`, and a [`Handover`] of work to another thread.

mod aggregates;
mod aggregator;
mod aggregator_lock;
pub mod attribution;
pub mod bulletin;
mod call;
mod call_times;
mod captures;
pub mod catalog;
pub mod cells;
pub mod collectives;
mod collector;
pub mod compilations;
mod correlator;
pub mod described;
mod destinations;
pub mod ending;
mod host_kernels;
pub mod kept_file;
pub mod lifecycle;
mod messages;
mod meter;
mod module_calls;
mod operator_times;
pub mod operators;
pub mod options;
mod output;
mod pacer;
mod pending;
mod posted;
mod producer;
mod python_files;
mod queue;
mod range_names;
pub mod range_timer;
mod ranges;
mod rank;
pub mod reports;
mod requests;
mod samples;
mod sending;
pub mod session;
mod settings;
mod source;
mod steps;
mod stream;
mod task_ranges;
#[cfg(test)]
mod tests;
pub mod tickets;
mod transitions;
mod unfinished;
mod window;
mod window_plan;

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use format::Transfer;
use format::records::{Entity, NameId, Note, Work, WorkId};
use guest::fork::PerProcess;
use guest::log;
use guest::panic_guard::{contained, lock, without_cancellation};
use indexmap::IndexSet;

use self::aggregator::Aggregator;
use self::aggregator_lock::AggregatorLock;
pub use self::call::{Call, Handover, Submission, Submitter};
use self::collector::Collector;
pub use self::host_kernels::OperatorsAsKernels;
pub use self::reports::Reports;
use self::requests::Request;
pub use self::source::{FileWork, Framework, GeneratedCode, LEFT_OUT_AT_LOAD, RecorderHandle, Source, Sources};
pub use self::stream::{Clocks, Progress, SampledBy, Stream, Ticket};

/// This is longer than a round of polling takes, even with a full backlog.
const AGGREGATOR_TIMEOUT: Duration = Duration::from_secs(1);

/// The state that a forked child inherits. It holds no lock, which the child could find held for good.
pub struct Recorder {
    sources: Sources,
    configuration: OnceLock<settings::Configuration>,
    lifecycle: lifecycle::Lifecycle,
    window: window::Window,
    steps: steps::Steps,
    tasks: task_ranges::Tasks,
    next_range_ticket: AtomicU64,
    /// It is too large for a rank until a framework has given one.
    framework_rank: AtomicU64,
    operators_as_kernels: crossbeam::atomic::AtomicCell<OperatorsAsKernels>,
    /// A bit for each source.
    operator_observers: AtomicU32,
    /// A bit for each source whose runtime is capturing a graph.
    capturing_sources: AtomicU32,
    uses_device: AtomicBool,
    has_explained_silence: AtomicBool,
    /// The program has asked for a recording of one window alone.
    has_recorded_apart: AtomicBool,
    process: PerProcess<ProcessState>,
}

/// The state that a forked child builds anew.
#[derive(Default)]
struct ProcessState {
    /// The first launch or request starts it. `None` if its thread could not be started.
    collector: OnceLock<Option<Collector>>,
    host_kernels: host_kernels::HostKernels,
    polls_runtimes: AtomicBool,
    ending: ending::Ending,
    catalog: Mutex<catalog::Catalog>,
    producers: producer::Producers,
    aggregator: AggregatorLock,
    posted: Mutex<posted::Posted>,
    range_names: Mutex<range_names::RangeNames>,
    task_ranges: Mutex<task_ranges::OpenRanges>,
    collectives: Mutex<collectives::Collectives>,
    compilations: Mutex<compilations::Compilations>,
    described: described::Described,
    /// By source and handle.
    queues: Mutex<IndexSet<(usize, usize)>>,
    transfers: [OnceLock<WorkId>; 16],
    /// It is held while the window opens or closes.
    switching: Mutex<()>,
    pauses: Mutex<window::Pauses>,
    /// Whether `aiflame_start` was called last, rather than `aiflame_stop`. It is held for the whole of either.
    is_started: Mutex<bool>,
    samples_at_reset: Mutex<samples::SamplesMark>,
    /// How often the process has gone on to a new recording, wrapping.
    recording_number: AtomicU16,
    /// When the present recording began.
    start_unix_ns: AtomicU64,
    start_ns: AtomicU64,
    rest: crossbeam::atomic::AtomicCell<window::Rest>,
    /// The I/O thread's time on a processor. It is kept up only with a budget.
    io_cpu_ns: AtomicU64,
    /// The program has drawn the graph, and nothing has been written since.
    is_drawn: AtomicBool,
    /// The files are to say that they lack nothing, as at the exit. The next window ends that.
    is_sealed: AtomicBool,
}

impl Recorder {
    pub const fn new(sources: Sources) -> Self {
        assert!(sources.len() <= u32::BITS as usize, "each source has a bit in a mask");
        Self {
            sources,
            configuration: OnceLock::new(),
            lifecycle: lifecycle::Lifecycle::new(),
            window: window::Window::new(),
            steps: steps::Steps::new(),
            tasks: task_ranges::Tasks::new(),
            next_range_ticket: AtomicU64::new(1),
            framework_rank: AtomicU64::new(u64::MAX),
            operators_as_kernels: crossbeam::atomic::AtomicCell::new(OperatorsAsKernels::Never),
            operator_observers: AtomicU32::new(0),
            capturing_sources: AtomicU32::new(0),
            uses_device: AtomicBool::new(false),
            has_explained_silence: AtomicBool::new(false),
            has_recorded_apart: AtomicBool::new(false),
            process: PerProcess::new(),
        }
    }

    #[inline]
    fn process(&self) -> &'static ProcessState {
        self.process.get()
    }

    /// `None` until this process has launched something, or asked to record.
    #[inline]
    pub fn started(&'static self) -> Option<&'static Self> {
        self.process.existing()?.collector.get().map(|_| self)
    }

    pub fn sources(&self) -> Sources {
        self.sources
    }

    /// It changes when the process goes on to a new recording.
    pub fn recording_number(&self) -> u16 {
        self.process().recording_number.load(Ordering::Relaxed)
    }

    /// Gives a name, a device or the like its id in the recording. Equal entities have the same id.
    pub fn define<E: Entity>(&self, entity: E) -> E::Id {
        lock(&self.process().catalog).define(entity)
    }

    #[inline]
    pub fn transfer_work(&self, kind: Transfer) -> WorkId {
        *self.process().transfers[kind as usize].get_or_init(|| self.define(Work::Transfer(kind)))
    }

    /// Tells the user when the graph is drawn: once for the run, however many processes have the note.
    pub fn note(&self, note: &str) {
        log::debug(note);
        self.define(Note(note.into()));
    }

    /// Returns the files of the Python frames so far, without the first `known`.
    pub fn python_files(&self, known: usize) -> Vec<(NameId, String)> {
        lock(&self.process().catalog).python_files.iter().skip(known).map(|(&id, path)| (id, path.clone())).collect()
    }

    pub fn report_framework(&self, framework: Framework) {
        self.sources.iter().for_each(|source| source.on_framework(framework));
    }

    pub fn report_generated_code(&self, code: &GeneratedCode) {
        self.sources.iter().for_each(|source| source.on_generated_code(code));
    }

    #[inline]
    pub fn note_device_use(&self) {
        if !self.uses_device() {
            self.uses_device.store(true, Ordering::Relaxed);
        }
    }

    /// Whether the program, or the parent that forked it, has turned to an accelerator's runtime.
    #[inline]
    pub fn uses_device(&self) -> bool {
        self.uses_device.load(Ordering::Relaxed)
    }

    /// Gives back the ticket of every finished launch, then runs `inspect` while no other can be given back. `inspect`
    /// gets no aggregator if its lock cannot be had.
    pub fn settled<T>(&self, inspect: impl FnOnce(Option<&Aggregator>) -> T) -> T {
        let aggregator = contained(|| {
            let mut aggregator = self.process().aggregator.within(AGGREGATOR_TIMEOUT)?;
            aggregator.advance(self, &Clocks::now(), self.process().ending.is_closing());
            Some(aggregator)
        });
        inspect(aggregator.flatten().as_deref())
    }

    /// For what cannot wait until the next round, such as buffers that are filling up.
    pub fn wake_collector(&self) {
        self.own_collector().inspect(|collector| collector.wake());
    }

    /// The error is a sentence for the user.
    fn ask(&'static self, request: Request) -> Result<(), String> {
        self.ensure_started().ok_or("cannot record: no thread could be started")?.ask(request)
    }

    /// A child of `vfork` or of a raw `clone` runs no fork handler, and sees its parent's collector without the thread.
    fn own_collector(&self) -> Option<&'static Collector> {
        self.process.existing()?.collector.get()?.as_ref().filter(|collector| collector.pid == std::process::id())
    }

    #[inline]
    fn ensure_started(&'static self) -> Option<&'static Collector> {
        let collector = self.process().collector.get_or_init(|| {
            without_cancellation(|| {
                self.follow_schedule();
                Collector::spawn(self)
            })
            .inspect_err(|error| log::info(format_args!("cannot record: no thread: {error}")))
            .ok()
        });
        collector.as_ref()
    }
}
