//! What backends report to. It knows no vendor.
//!
//! A launching thread names its stack and pushes a message on a queue of its own ([`Call`]). The
//! collector thread moves the messages into the aggregator, which asks each stream for device times
//! and keeps the totals, and writes what changed to the recording. A runtime that reports its own
//! activity is a [`Tracer`] instead of a set of streams.

mod aggregator;
mod aggregator_lock;
mod call;
mod call_times;
mod catalog;
pub mod collectives;
mod collector;
pub mod ending;
pub mod kept_file;
mod messages;
mod open_operators;
pub mod operators;
pub mod options;
mod output;
mod producer;
pub mod python_files;
mod range_names;
pub mod range_timer;
pub mod ranges;
pub mod rank;
pub mod reports;
pub mod requests;
pub mod steps;
pub mod task_ranges;
pub mod tickets;
mod unfinished;
pub mod window;

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

pub use call::{Call, Handover, Submission, Submitter, note_device_use, uses_device};

use self::aggregator::Aggregator;
use self::aggregator_lock::{AggregatorGuard, AggregatorLock};
use self::catalog::Catalog;
use self::collector::Collector;
use self::ending::Ending;
use self::producer::Producers;
use self::range_names::RangeNames;
use self::reports::Reports;
use self::requests::Request;
use super::samplers::host;
use crate::attribution::totals::Mark;
use format::reader::Recording;
use format::records::{DeviceId, Entity, NameId, Note, StreamId};
use guest::clock::monotonic_ns;
use guest::fork::{self, PerProcess};
use guest::panic_guard::{await_until, contained, lock, lock_within, without_cancellation};
use guest::{exit, log};

/// Longer than a round of polling takes, even with a full backlog.
const AGGREGATOR_TIMEOUT: Duration = Duration::from_secs(1);
/// The kernel takes some tens of milliseconds to open a machine's first perf event.
const SAMPLER_TIMEOUT: Duration = Duration::from_millis(100);

static RECORDER: PerProcess<Recorder> = PerProcess::new();

/// A backend's token for one launch, such as an event.
pub type Ticket = usize;

pub enum Progress {
    Unfinished,
    /// On the host's `CLOCK_MONOTONIC`.
    Ran {
        start_ns: u64,
        end_ns: u64,
    },
    /// The launch failed, or the runtime does not time it.
    Untimed,
}

/// The moment of a round of polling.
pub struct Clocks {
    pub raw_to_monotonic_ns: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SampledBy {
    Nothing,
    /// Its kernels run on threads of this process.
    Host,
    /// A [`Tracer`] reports the drains of its GPU, under this id.
    Drains(DeviceId),
}

/// A device queue, as its backend presents it.
pub trait Stream: Sync {
    fn id(&self) -> StreamId;
    fn runs_in_order(&self) -> bool;
    fn sampled_by(&self) -> SampledBy;
    fn poll(&self, ticket: Ticket, submit_ns: u64, clocks: &Clocks) -> Progress;
    /// Called once for each ticket, which is not used again.
    fn release(&self, ticket: Ticket);
}

/// A runtime that traces itself, as its backend presents it.
pub trait Tracer: Sync {
    /// Called when the window has opened, and before it closes.
    fn set_tracing(&self, on: bool);
    /// Called by the collector in each round. It must not wait for the device.
    fn collect(&self, reports: &mut Reports, is_urgent: bool);
    /// Work that opens files, for the thread whose descriptors are not the program's. `collect` must open none.
    fn take_file_work(&self) -> Option<Box<dyn FnOnce() + Send>> {
        None
    }
    /// Takes all that the runtime holds, for good. It may be called again.
    fn close(&self) {}
}

#[derive(Default)]
pub struct Recorder {
    catalog: Mutex<Catalog>,
    range_names: Mutex<RangeNames>,
    tracers: Mutex<Vec<&'static dyn Tracer>>,
    /// Held while the window opens or closes.
    switching: Mutex<()>,
    pauses: Mutex<window::Pauses>,
    producers: Producers,
    aggregator: AggregatorLock,
    /// Started by the first launch or request. `None` if its thread could not be.
    collector: OnceLock<Option<Collector>>,
    has_host_kernels: AtomicBool,
    is_sampling_host: AtomicBool,
    latest_novelty_ns: AtomicU64,
    polls_runtimes: AtomicBool,
    ending: Ending,
    recording_number: AtomicU16,
    /// Of the present recording.
    start_unix_ns: AtomicU64,
    /// The program has drawn the graph, and nothing has been written since.
    is_drawn: AtomicBool,
}

impl Recorder {
    pub fn get() -> &'static Self {
        RECORDER.get()
    }

    /// `None` until this process has launched something, or asked to record.
    #[inline]
    pub fn started() -> Option<&'static Self> {
        RECORDER.existing().filter(|recorder| recorder.collector.get().is_some())
    }

    pub fn define<E: Entity>(&self, entity: E) -> E::Id {
        lock(&self.catalog).define(entity)
    }

    /// The files of the Python frames so far, without the first `known`.
    pub fn python_files(&self, known: usize) -> Vec<(NameId, String)> {
        lock(&self.catalog).python_files.iter().skip(known).map(|(&id, path)| (id, path.clone())).collect()
    }

    /// The tracer is switched on at once if the window is open. It is collected from once the
    /// collector runs: see [`window::admits_call`].
    pub fn add_tracer(&self, tracer: &'static dyn Tracer) {
        window::follow_schedule(self);
        // The caller may hold the loader's lock, for which another tracer's runtime is waiting.
        let _switching = lock_within(&self.switching, window::SWITCH_TIMEOUT);
        lock(&self.tracers).push(tracer);
        if window::is_open() {
            tracer.set_tracing(true);
        }
    }

    fn tracers(&self) -> Vec<&'static dyn Tracer> {
        lock(&self.tracers).clone()
    }

    /// Tells the user when the graph is drawn: once for the run, however many processes have the note.
    pub fn note(&self, note: &str) {
        log::debug(note);
        self.define(Note(note.into()));
    }

    /// Gives back the ticket of every finished launch, then runs `inspect` while no other can be
    /// given back. It gets no aggregator if that is out of reach.
    pub fn settled<T>(&self, inspect: impl FnOnce(Option<&Aggregator>) -> T) -> T {
        let aggregator = contained(|| {
            let mut aggregator = self.aggregator.within(AGGREGATOR_TIMEOUT)?;
            aggregator.advance(&self.producers, self.ending.is_closing());
            Some(aggregator)
        });
        inspect(aggregator.flatten().as_deref())
    }

    /// The error is a sentence for the user.
    pub fn ask(&'static self, request: Request) -> Result<(), String> {
        self.ensure_started().ok_or("cannot record: no thread could be started")?.ask(request)
    }

    /// The totals since the last reset. It needs nothing of the run folder.
    pub(super) fn snapshot(&'static self) -> Result<(Recording, Mark), String> {
        let _ = self.ask(Request::Flush);
        let (totals, mark) =
            self.aggregator.within(AGGREGATOR_TIMEOUT).ok_or("the recorder is busy")?.totals().since_reset();
        let definitions = lock(&self.catalog).blocks_from(0);
        let mut process = output::describe_process();
        process.start_unix_ns = self.start_unix_ns.load(Ordering::Relaxed);
        Ok((Recording::in_memory(process, &definitions, totals), mark))
    }

    pub(super) fn reset_to(&self, mark: Mark) {
        if let Some(mut aggregator) = self.aggregator.within(AGGREGATOR_TIMEOUT) {
            aggregator.totals().at_reset = mark;
        }
    }

    /// How often the process has gone on to a new recording, wrapping.
    pub fn recording_number(&self) -> u16 {
        self.recording_number.load(Ordering::Relaxed)
    }

    /// For how long the window has been open without the program's doing anything new.
    pub fn steady_ns(&self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.latest_novelty_ns.load(Ordering::Relaxed).max(window::opened_ns()))
    }

    /// For what cannot wait until the next round, such as a tracer's buffers that are filling up.
    pub fn wake_collector(&self) {
        self.own_collector().inspect(|collector| collector.wake());
    }

    /// A thread has come to a new place, whose work the sampler should see from its start.
    fn note_novelty(&self) {
        let now_ns = monotonic_ns();
        let was_steady = host::stride_after(self.steady_ns(now_ns)) > 1;
        self.latest_novelty_ns.store(now_ns, Ordering::Relaxed);
        if was_steady && self.is_sampling_host.load(Ordering::Relaxed) {
            self.wake_collector();
        }
    }

    pub fn mark_drawn(&self) {
        self.is_drawn.store(true, Ordering::Relaxed);
    }

    fn has_undrawn_changes(&self) -> bool {
        !self.is_drawn.load(Ordering::Relaxed)
    }

    /// A child of `vfork` or of a raw `clone` runs no fork handler, and has no such thread.
    fn own_collector(&self) -> Option<&Collector> {
        self.collector.get()?.as_ref().filter(|collector| collector.pid == std::process::id())
    }

    #[inline]
    fn ensure_started(&'static self) -> Option<&'static Collector> {
        let collector = self.collector.get_or_init(|| {
            without_cancellation(|| {
                window::follow_schedule(self);
                Collector::spawn(self)
            })
            .inspect_err(|error| log::info(format_args!("cannot record: no thread: {error}")))
            .ok()
        });
        collector.as_ref()
    }

    /// A kernel is about to run on threads of this process. True if it had to wait for the sampler.
    #[inline]
    fn sample_host(&'static self) -> bool {
        let is_first = !self.has_host_kernels.load(Ordering::Relaxed);
        if is_first {
            self.start_host_sampler();
        }
        is_first
    }

    #[cold]
    fn start_host_sampler(&'static self) {
        if let Some(collector) = self.ensure_started() {
            self.has_host_kernels.store(true, Ordering::Relaxed);
            collector.wake();
            await_until(Instant::now() + SAMPLER_TIMEOUT, || self.is_sampling_host.load(Ordering::Relaxed));
        }
    }

    fn polls_host_kernels(&self) -> bool {
        self.has_host_kernels.load(Ordering::Relaxed) && self.polls_runtimes.load(Ordering::Relaxed)
    }

    /// Only after a launch, so that these handlers run ahead of those of its runtime.
    #[inline]
    fn prepare_to_poll(&self) {
        if !self.polls_runtimes.load(Ordering::Relaxed) && !self.polls_runtimes.swap(true, Ordering::Relaxed) {
            exit::before_runtime_teardown(ending::close_runtimes);
            // Handlers are inherited, and one pair is enough.
            static PAUSES_FOR_FORK: AtomicBool = AtomicBool::new(false);
            if !PAUSES_FOR_FORK.swap(true, Ordering::Relaxed) {
                fork::around(pause_for_fork, resume_after_fork);
            }
        }
    }
}

thread_local! {
    static HELD_OVER_FORK: Cell<Option<ManuallyDrop<AggregatorGuard<'static>>>> = const { Cell::new(None) };
}

/// A fork while the collector is inside a runtime would leave the child that runtime's locks, held.
extern "C" fn pause_for_fork() {
    contained(|| {
        HELD_OVER_FORK.set(
            Recorder::started()
                .and_then(|recorder| recorder.aggregator.within(AGGREGATOR_TIMEOUT))
                .map(ManuallyDrop::new),
        )
    });
}

extern "C" fn resume_after_fork() {
    contained(|| drop(HELD_OVER_FORK.take().map(ManuallyDrop::into_inner)));
}
