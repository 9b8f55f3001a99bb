//! Defines the part of a process's timeline that its figures cover.

use super::steps::Breakdown;
use crate::common::{IntervalSet, is_on_host, kernel_of, operator_events};
use profile::{Interval, Profile, Timeline};

const MAX_UNSEEN_SHARE: f64 = 0.05;

/// Runs from the start of a process's first step to the end of its last, or over its whole timeline if it has no steps.
/// It excludes pauses, and is empty for a helper process.
pub struct Period {
    pub intervals: IntervalSet,
    pub breakdown: Breakdown,
    /// No work is known in this time, but a device may have run work that the input lacks.
    pub unseen_ns: u64,
}

impl Period {
    /// Tells whether so much work is missing that idle time cannot be trusted.
    pub fn lacks_work(&self) -> bool {
        self.unseen_ns as f64 > self.intervals.total_ns() as f64 * MAX_UNSEEN_SHARE
    }

    pub(crate) fn unix_intervals(&self, timeline: &Timeline) -> IntervalSet {
        self.intervals.parts().map(|part| part.later_by(timeline.origin_unix_ns)).collect()
    }

    /// Returns half a period's time on each side. A loop fetches its first batch before its first step, and saves its last
    /// checkpoint after its last.
    pub(crate) fn unix_margins(&self, timeline: &Timeline) -> IntervalSet {
        let hull = self.unix_intervals(timeline).hull().filter(|_| timeline.scaled_to_ns.is_none());
        let Some(hull) = hull else { return IntervalSet::default() };
        let ns = self.intervals.total_ns() / 2;
        let before = timeline.is_whole.then(|| Interval::between(hull.start_ns.saturating_sub(ns), hull.start_ns));
        before.into_iter().chain([Interval::lasting(hull.end_ns, ns)]).collect()
    }
}

/// Marks a whole timeline as incomplete if many of its kernels have no times, because any gap may then hide one.
pub(crate) fn mark_untimed_as_unseen(profile: &mut Profile) {
    let mut counts = vec![(0.0, 0.0); profile.processes.len()];
    for row in profile.launches.iter().filter(|row| kernel_of(row).is_some() && !is_on_host(&row.work)) {
        let (all, untimed) = &mut counts[row.process];
        (*all, *untimed) = (*all + row.count as f64, *untimed + row.count.saturating_sub(row.timed) as f64);
    }
    for (process, (all, untimed)) in profile.processes.iter_mut().zip(counts) {
        if process.complete == Some(true) && untimed > all * MAX_UNSEEN_SHARE {
            process.timeline.unseen.push(Interval::between(0, u64::MAX));
        }
    }
}

pub(crate) fn unseen_ns(timeline: &Timeline, period: &IntervalSet) -> u64 {
    let busy = timeline.work.iter().filter(|_| !timeline.unseen.is_empty()).map(|event| event.span);
    period.overlap_ns(&IntervalSet::from_iter(timeline.unseen.iter().copied()).without(&busy.collect()))
}

/// Returns the interval from the timeline's first launch or operator to the end of its last.
pub(crate) fn extent(timeline: &Timeline) -> Option<Interval> {
    let work = timeline.work.iter().map(|event| {
        Interval::between(event.submit_ns.unwrap_or(u64::MAX).min(event.span.start_ns), event.span.end_ns)
    });
    work.chain(operator_events(timeline).map(|event| event.span)).reduce(Interval::hull)
}
