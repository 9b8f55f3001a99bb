//! The part of a process's timeline that its figures cover.

use super::steps::Breakdown;
use crate::common::{Cover, is_on_host, kernel_of};
use profile::{HostKind, Interval, Profile, Timeline};

const MAX_UNSEEN_SHARE: f64 = 0.05;

/// From the start of a process's first step to the end of its last, else all of its timeline; without the pauses. A
/// helper's is empty.
pub struct Period {
    pub cover: Cover,
    pub breakdown: Breakdown,
    /// With no work known, when a device may have run some that the input lacks.
    pub unseen_ns: u64,
}

impl Period {
    /// Whether enough is missing to make figures of idle time worthless.
    pub fn lacks_work(&self) -> bool {
        self.unseen_ns as f64 > self.cover.total_ns() as f64 * MAX_UNSEEN_SHARE
    }
}

/// A recording does not say when its kernels without times were launched. If they are many, any gap may hide one.
pub fn mark_untimed_as_unseen(profile: &mut Profile) {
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

pub fn unseen_ns(timeline: &Timeline, period: &Cover) -> u64 {
    let busy = timeline.work.iter().filter(|_| !timeline.unseen.is_empty()).map(|event| event.span);
    let unseen = Cover::from_iter(timeline.unseen.iter().copied()).without(&busy.collect());
    unseen.parts().map(|part| period.within_ns(part)).sum()
}

/// From its first launch or operator to the end of its last.
pub fn extent(timeline: &Timeline) -> Option<Interval> {
    let work = timeline.work.iter().map(|event| {
        Interval::between(event.submit_ns.unwrap_or(u64::MAX).min(event.span.start_ns), event.span.end_ns)
    });
    let operators = timeline.host.iter().filter(|event| matches!(event.kind, HostKind::Operator { .. }));
    work.chain(operators.map(|event| event.span)).reduce(Interval::hull)
}
