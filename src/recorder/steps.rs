//! The ends of steps. They are counted outside the window too, so that their numbers are those of the program's loop.

use std::sync::atomic::{AtomicU64, Ordering};

use format::records::Span;
use guest::clock::monotonic_ns;
use profile::Interval;

use crate::Recorder;
use crate::messages::Message;
use crate::window::Listener;

pub(crate) struct Steps {
    /// The program marks these itself.
    marked: Series,
    /// A framework infers these, as from its optimizer.
    inferred: Series,
}

struct Series {
    next_number: AtomicU64,
    last_end_ns: AtomicU64,
    /// These are the times between the last three ends.
    durations_ns: [AtomicU64; 2],
}

impl Steps {
    pub const fn new() -> Self {
        Self { marked: Series::new(), inferred: Series::new() }
    }

    /// Returns how long steps take now, or 0. One slow step says nothing of that.
    pub fn recent_ns(&self) -> u64 {
        let recent_ns = |series: &Series| series.durations_ns.iter().map(|ns| ns.load(Ordering::Relaxed)).min();
        recent_ns(&self.marked).max(recent_ns(&self.inferred)).unwrap_or(0)
    }

    /// Returns the numbers of the marked and the inferred step that are under way.
    pub fn next_numbers(&self) -> (u64, u64) {
        (self.marked.next_number.load(Ordering::Relaxed), self.inferred.next_number.load(Ordering::Relaxed))
    }
}

impl Series {
    const fn new() -> Self {
        Self {
            next_number: AtomicU64::new(0),
            last_end_ns: AtomicU64::new(0),
            durations_ns: [const { AtomicU64::new(0) }; 2],
        }
    }

    /// Returns the step's number, start and duration. With a budget, a step that began before the window is no step.
    fn end_step(&self, recorder: &Recorder) -> Option<(u64, u64, u64)> {
        let (end_ns, opened_ns) = (monotonic_ns(), recorder.opened_ns());
        let last_end_ns = self.last_end_ns.fetch_max(end_ns, Ordering::Relaxed).min(end_ns);
        let (number, start_ns) =
            (self.next_number.fetch_add(1, Ordering::Relaxed), last_end_ns.max(opened_ns).min(end_ns));
        if last_end_ns != 0 {
            self.durations_ns[number as usize % 2].store(end_ns - last_end_ns, Ordering::Relaxed);
        }
        let is_cut = last_end_ns < opened_ns && opened_ns != recorder.activity_ns().0;
        (!is_cut).then_some((number, start_ns, end_ns - start_ns))
    }
}

impl Recorder {
    pub fn end_marked_step(&'static self) {
        let is_recorded = self.admits_call();
        if let Some((number, start_ns, duration_ns)) = self.steps.marked.end_step(self).filter(|_| is_recorded) {
            self.producer().send(move || Message::Log(Span::Step { number, start_ns, duration_ns }));
        }
    }

    /// Logs that a recorded range was a step of the framework's own profiler.
    pub fn log_profiler_step(&'static self, number: u64, span: Interval) {
        let step = Span::ProfilerStep { number, start_ns: span.start_ns, duration_ns: span.duration_ns() };
        self.producer().send(move || Message::Log(step));
    }

    /// Marks the start of the first step, so that what came before, such as loading a model, is no part of it.
    pub fn begin_inferred_steps(&self) {
        if self.steps.inferred.next_number.load(Ordering::Relaxed) == 0 {
            self.steps.inferred.last_end_ns.store(monotonic_ns(), Ordering::Relaxed);
        }
    }

    pub fn end_inferred_step(&'static self, is_recorded: bool) {
        // A first step without a known start would hold the whole start-up of the program.
        let has_start =
            self.steps.inferred.last_end_ns.load(Ordering::Relaxed) != 0 || self.window.has_listener(Listener::Program);
        let step = self.steps.inferred.end_step(self);
        if let Some((number, start_ns, duration_ns)) = step.filter(|_| is_recorded && has_start) {
            self.producer().send(move || Message::Log(Span::InferredStep { number, start_ns, duration_ns }));
        }
    }
}
