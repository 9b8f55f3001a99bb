//! How long the user waits for a run that has no steps.

use std::collections::BTreeMap;

use crate::common::Cover;
use crate::study::selection::Selection;
use crate::timeline::period::extent;
use profile::{HostKind, Interval, Profile};

/// Imports, and the loading of a model, a tokenizer and data.
const GAPS_OF_START_UP: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    /// In which any process was between the start of its first work and the end of its last, without the pauses.
    pub whole_ns: u64,
    /// Without the longest gaps in the work. Those are often start-up, which would hide a change in the rest. `None`
    /// if a timeline has dropped its start.
    pub steady_ns: Option<u64>,
}

/// That of the machine that took longest, as the clocks of two need not agree.
pub(super) fn span_of(profile: &Profile, selection: &Selection) -> Option<Span> {
    let mut by_host = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (process, times) in profile.processes.iter().zip(selection.times(profile)) {
        let timeline = &process.timeline;
        let Some(extent) = extent(timeline) else { continue };
        // A timeline that has dropped its start still counts from the first launch.
        let extent = if timeline.is_whole { extent } else { Interval::between(0, extent.end_ns) };
        let recorded = Cover::from_iter([extent.within(times)]).without(&timeline.pauses.iter().copied().collect());
        let operators = timeline.host.iter().filter(|event| matches!(event.kind, HostKind::Operator { .. }));
        let work =
            Cover::from_iter(timeline.work.iter().map(|event| event.span).chain(operators.map(|event| event.span)));
        let since_1970 = |part: Interval| {
            Interval::lasting(part.start_ns.saturating_add(timeline.origin_unix_ns), part.duration_ns())
        };
        let (spans, busy) = by_host.entry(&process.host).or_default();
        spans.extend(recorded.parts().map(since_1970));
        busy.extend(work.parts().map(since_1970));
    }
    let is_whole = !profile.processes.iter().any(|process| process.has_partial_timeline());
    let spans = by_host.into_values().map(|(spans, busy)| {
        let (spans, busy) = (Cover::from_iter(spans), Cover::from_iter(busy));
        let mut gaps_ns = Vec::from_iter(spans.without(&busy).parts().map(Interval::duration_ns));
        gaps_ns.sort_unstable();
        let longest_ns: u64 = gaps_ns.iter().rev().take(GAPS_OF_START_UP).sum();
        Span { whole_ns: spans.total_ns(), steady_ns: is_whole.then(|| spans.total_ns() - longest_ns) }
    });
    spans.max()
}
