//! The ends of steps. They are counted outside the window too, so that their numbers are those of the
//! program's loop.

use std::sync::atomic::{AtomicU64, Ordering};

use super::messages::Message;
use super::producer::Producer;
use super::window::{self, Listener};
use format::records::Span;
use guest::clock::monotonic_ns;
use profile::Interval;

static MARKED: Series = Series::new();
static INFERRED: Series = Series::new();

struct Series {
    next_number: AtomicU64,
    last_end_ns: AtomicU64,
}

impl Series {
    const fn new() -> Self {
        Self { next_number: AtomicU64::new(0), last_end_ns: AtomicU64::new(0) }
    }

    /// Its number, start and duration.
    fn end_step(&self) -> (u64, u64, u64) {
        let end_ns = monotonic_ns();
        let start_ns = self.last_end_ns.fetch_max(end_ns, Ordering::Relaxed).max(window::opened_ns()).min(end_ns);
        (self.next_number.fetch_add(1, Ordering::Relaxed), start_ns, end_ns - start_ns)
    }
}

/// The program says so.
pub fn end_step() {
    let is_recorded = window::admits_call();
    let (number, start_ns, duration_ns) = MARKED.end_step();
    if is_recorded {
        Producer::current().send(move || Message::Log(Span::Step { number, start_ns, duration_ns }));
    }
}

/// The framework's profiler says so, of a range that has been recorded.
pub fn log_profiler_step(number: u64, span: Interval) {
    let step = Span::ProfilerStep { number, start_ns: span.start_ns, duration_ns: span.duration_ns() };
    Producer::current().send(move || Message::Log(step));
}

/// What preceded the first step, such as loading a model, is no part of it.
pub fn begin_inferred_steps() {
    if INFERRED.next_number.load(Ordering::Relaxed) == 0 {
        INFERRED.last_end_ns.store(monotonic_ns(), Ordering::Relaxed);
    }
}

pub fn end_inferred_step(is_recorded: bool) {
    // Else it would hold the whole start-up of the program.
    let has_start = INFERRED.last_end_ns.load(Ordering::Relaxed) != 0 || window::has_listener(Listener::Program);
    let (number, start_ns, duration_ns) = INFERRED.end_step();
    if is_recorded && has_start {
        Producer::current().send(move || Message::Log(Span::InferredStep { number, start_ns, duration_ns }));
    }
}
