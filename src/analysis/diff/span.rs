//! Measures the wall-clock time of a run that has no steps.

use std::collections::BTreeMap;

use crate::common::{IntervalSet, operator_events};
use crate::study::selection::Selection;
use crate::timeline::period::extent;
use profile::{Interval, Profile};

/// Start-up has about this many gaps: imports, and loading a model, a tokenizer and data.
const GAPS_OF_START_UP: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    /// In this time, at least one process was between its first and its last work. Pauses are excluded.
    pub whole_ns: u64,
    /// This excludes the longest gaps in the work, which are often start-up and would hide a change in the rest. It is
    /// `None` if a timeline has dropped its start.
    pub steady_ns: Option<u64>,
}

/// Returns the span of the slowest machine. Machines are measured separately, because their clocks need not agree.
pub(super) fn span_of(profile: &Profile, selection: &Selection) -> Option<Span> {
    if profile.is_only_sampled() {
        return span_of_samples(profile, selection);
    }
    let mut by_host = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (process, times) in profile.processes.iter().zip(selection.times(profile)) {
        let timeline = &process.timeline;
        let Some(extent) = extent(timeline) else { continue };
        // A timeline that has dropped its start still counts from the first launch.
        let extent = if timeline.is_whole { extent } else { Interval::between(0, extent.end_ns) };
        let recorded = match timeline.scaled_to_ns.filter(|_| !selection.narrows_time()) {
            Some(ns) => IntervalSet::from_iter([Interval::lasting(0, ns)]),
            None => IntervalSet::from_iter([extent.within(times)]).without(&timeline.pauses.iter().copied().collect()),
        };
        let operators = operator_events(timeline).map(|event| event.span);
        let work = IntervalSet::from_iter(timeline.work.iter().map(|event| event.span).chain(operators));
        let since_1970 = |part: Interval| {
            Interval::lasting(part.start_ns.saturating_add(timeline.origin_unix_ns), part.duration_ns())
        };
        let (spans, busy) = by_host.entry(&process.host).or_default();
        spans.extend(recorded.parts().map(since_1970));
        busy.extend(work.parts().map(since_1970));
    }
    let is_whole = !profile.processes.iter().any(|process| process.has_partial_timeline());
    let spans = by_host.into_values().map(|(spans, busy)| {
        let (spans, busy) = (IntervalSet::from_iter(spans), IntervalSet::from_iter(busy));
        let mut gaps_ns = Vec::from_iter(spans.without(&busy).parts().map(Interval::duration_ns));
        gaps_ns.sort_unstable();
        let longest_ns: u64 = gaps_ns.iter().rev().take(GAPS_OF_START_UP).sum();
        Span { whole_ns: spans.total_ns(), steady_ns: is_whole.then(|| spans.total_ns() - longest_ns) }
    });
    spans.max()
}

/// In a run that launched nothing, all the time in which a thread was sampled is work.
fn span_of_samples(profile: &Profile, selection: &Selection) -> Option<Span> {
    let (times, mut by_host) = (selection.unix_times(profile), BTreeMap::<_, Vec<_>>::new());
    for process in profile.processes.iter().filter(|process| !process.timeline.samples.is_empty()) {
        let spans = by_host.entry(&process.host).or_default();
        spans.extend(process.timeline.samples.iter().map(|sample| sample.unix_span.within(times)));
        // A timeline that has dropped its start still counts from the start of the run.
        let first_ns =
            process.timeline.samples.iter().map(|it| it.unix_span.start_ns).min().filter(|_| process.lacks_samples());
        spans.extend(first_ns.map(|ns| Interval::between(process.timeline.origin_unix_ns, ns).within(times)));
    }
    by_host
        .into_values()
        .map(|spans| Span { whole_ns: IntervalSet::from_iter(spans).total_ns(), steady_ns: None })
        .max()
}
