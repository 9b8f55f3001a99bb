//! What backends report to. It knows no vendor.
//!
//! A launching thread names its stack and pushes a message on a queue of its own ([`Call`]). The
//! collector thread moves the messages into the ledger, which asks each stream for device times
//! and keeps the totals, and writes what changed to the recording.

mod call;
mod catalog;
mod collector;
mod ledger;
pub mod options;
mod producer;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, TryLockError};
use std::time::{Duration, Instant};

pub use call::{Call, Submission};

use self::catalog::Catalog;
use self::collector::Collector;
use self::ledger::Ledger;
use self::producer::Producers;
use super::guest::fork::PerProcess;
use super::guest::shield::{contained, lock};
use super::guest::{exit, log};
use crate::recording::records::{Entity, Note, StreamId};

/// How long a thread of the program waits for the ledger. Releasing a runtime's object under that
/// lock can run a callback of the program's, which may in turn be waiting for this thread.
const LEDGER_PATIENCE: Duration = Duration::from_millis(500);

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

/// A device queue, as its backend presents it.
pub trait Stream: Sync {
    fn id(&self) -> StreamId;
    fn runs_in_order(&self) -> bool;
    /// Whether its kernels run on threads of this process, where they can be sampled.
    fn runs_on_host(&self) -> bool;
    fn poll(&self, ticket: Ticket, submit_ns: u64, clocks: &Clocks) -> Progress;
    /// Called once for each ticket, which is not used again.
    fn release(&self, ticket: Ticket);
}

#[derive(Default)]
pub struct Recorder {
    catalog: Mutex<Catalog>,
    producers: Producers,
    ledger: Mutex<Ledger>,
    /// Started by the first launch. `None` if its thread could not be.
    collector: OnceLock<Option<Collector>>,
    has_host_kernels: AtomicBool,
    /// The process is exiting, and runtimes may be gone. Only a thread that is calling one knows better.
    runtimes_closing: AtomicBool,
}

impl Recorder {
    pub fn get() -> &'static Self {
        RECORDER.get()
    }

    /// `None` until this process has launched something.
    pub fn started() -> Option<&'static Self> {
        RECORDER.existing().filter(|recorder| recorder.collector.get().is_some())
    }

    pub fn define<E: Entity>(&self, entity: E) -> E::Id {
        lock(&self.catalog).define(entity)
    }

    /// Tells the user when the graph is drawn: once for the run, however many processes have the note.
    pub fn note(&self, note: &str) {
        log::debug(note);
        self.define(Note(note.into()));
    }

    /// Gives back the ticket of every finished launch, then runs `inspect` while no other can be
    /// given back. `inspect` can ask how many tickets of some value are still held.
    pub fn settled<T>(&self, inspect: impl FnOnce(&dyn Fn(Ticket) -> usize) -> T) -> T {
        let ledger = contained(|| {
            let mut ledger = self.ledger_within(LEDGER_PATIENCE)?;
            ledger.advance(&self.producers);
            Some(ledger)
        });
        let ledger = ledger.flatten();
        inspect(&|ticket| ledger.as_ref().map_or(0, |ledger| ledger.tickets_held(ticket)))
    }

    /// Writes the rest of the recording. False if that took past the deadline.
    pub fn finish(&self, deadline: Instant) -> bool {
        self.collector.get().and_then(Option::as_ref).is_none_or(|collector| collector.finish(deadline))
    }

    #[inline]
    fn ensure_started(&'static self) -> Option<&'static Collector> {
        let collector = self.collector.get_or_init(|| {
            exit::before_runtime_teardown(close_runtimes);
            Collector::spawn(self)
                .inspect_err(|error| log::info(format_args!("cannot record: no thread: {error}")))
                .ok()
        });
        collector.as_ref()
    }

    fn ledger_within(&self, patience: Duration) -> Option<MutexGuard<'_, Ledger>> {
        let deadline = Instant::now() + patience;
        loop {
            match self.ledger.try_lock() {
                Ok(ledger) => return Some(ledger),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_micros(20))
                }
                Err(_) => return None,
            }
        }
    }
}

/// The last moment at which every runtime is sure to answer.
extern "C" fn close_runtimes() {
    if let Some(recorder) = Recorder::started() {
        recorder.runtimes_closing.store(true, Ordering::SeqCst);
        recorder.settled(|_| ());
    }
}
