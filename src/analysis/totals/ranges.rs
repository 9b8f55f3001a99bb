//! Totals the timeline's ranges by name.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::common::{DurationStats, largest_first};
use profile::Profile;

pub struct RangeCost<'a> {
    pub name: &'a str,
    pub host_ns: u64,
    pub durations: DurationStats,
    /// This covers the work that was submitted inside the range. It is `None` if the profile has no timed work.
    pub device_ns: Option<u64>,
    /// This is `device_ns`, less the time that kernels waited for earlier kernels of their streams.
    pub charged_ns: Option<u64>,
}

/// Returns the cost of each range, with the most host time first.
pub fn by_name(profile: &Profile) -> Vec<RangeCost<'_>> {
    let (stacks, timelines) = (&profile.stacks, profile.processes.iter().map(|process| &process.timeline));
    let mut ranges = FxHashMap::<_, (Vec<u64>, [u64; 2])>::default();
    for event in timelines.clone().flat_map(|timeline| &timeline.host).filter(|event| event.kind.is_range()) {
        ranges.entry(stacks.leaf_id(event.stack)).or_default().0.push(event.span.duration_ns());
    }
    let mut by_stack_ns = FxHashMap::<_, [u64; 2]>::default();
    let add = |sums: &mut [u64; 2], more: [u64; 2]| *sums = [0, 1].map(|at| sums[at].saturating_add(more[at]));
    for event in timelines.flat_map(|timeline| &timeline.work).filter(|_| !ranges.is_empty()) {
        let sums_ns = by_stack_ns.entry(profile.launches[event.launches as usize].stack).or_default();
        add(sums_ns, [event.device_ns(), event.charged_ns()]);
    }
    for (&stack, &ns) in &by_stack_ns {
        let frames = stacks.with_callers(stack).map(|stack| stacks.leaf_id(stack));
        for frame in std::collections::BTreeSet::from_iter(frames.filter(|frame| ranges.contains_key(frame))) {
            ranges.entry(frame).and_modify(|(_, sums_ns)| add(sums_ns, ns));
        }
    }
    let costs = ranges.into_iter().filter_map(|(frame, (durations_ns, [device_ns, charged_ns]))| {
        Some(RangeCost {
            name: &stacks.frame(frame).name,
            host_ns: durations_ns.iter().copied().fold(0, u64::saturating_add),
            durations: DurationStats::of(durations_ns)?,
            device_ns: (!by_stack_ns.is_empty()).then_some(device_ns),
            charged_ns: (!by_stack_ns.is_empty()).then_some(charged_ns),
        })
    });
    largest_first(costs, |cost| (cost.host_ns, Reverse(cost.name)))
}
