//! Divides a device's time into computing, communication and neither.

use std::collections::BTreeMap;

use serde::Serialize;

use super::steps::{Step, StepIndex};
use crate::common::{IntervalSet, is_on_host, kernel_of};
use profile::{Interval, Profile, StepSource};

/// Covers a step from its first kernel to the next step's first, or else to its own last. Copies count as free time.
#[derive(Serialize)]
pub struct Overlap {
    /// Index into [`Profile::processes`].
    pub process: usize,
    /// This is the device's ordinal in that process.
    pub device: u32,
    /// This is `None` in a run without steps, where the row covers the whole run.
    pub step: Option<u64>,
    pub total_ns: u64,
    pub computing_ns: u64,
    pub communication_ns: u64,
    /// Computing and communication both ran for this long.
    pub overlap_ns: u64,
    pub exposed_communication_ns: u64,
    pub free_ns: u64,
    /// This runs from the start of the step on the host to its first kernel.
    pub preparing_ns: Option<u64>,
    #[serde(skip)]
    pub host_start_ns: u64,
}

#[derive(Default)]
struct Kernels {
    computing: Vec<Interval>,
    communication: Vec<Interval>,
    /// The key is an index into the steps.
    extents: BTreeMap<Option<usize>, Interval>,
}

/// Returns the process's rows by device, then by step. `times` limits the row of a run that has no steps.
pub fn of(profile: &Profile, process: usize, steps: &[Step], times: Interval) -> Vec<Overlap> {
    let timeline = &profile.processes[process].timeline;
    let (step_index, mut devices) = (StepIndex::of_steps(steps, timeline), BTreeMap::<usize, Kernels>::new());
    for event in &timeline.work {
        let row = &profile.launches[event.launches as usize];
        let Some((kernel, device)) = kernel_of(row).zip(row.device).filter(|_| !is_on_host(&row.work)) else {
            continue;
        };
        let (kernels, step) = (devices.entry(device).or_default(), step_index.of_work(event, profile));
        if kernel.is_communication() { &mut kernels.communication } else { &mut kernels.computing }.push(event.span);
        if step.is_some() || steps.is_empty() {
            kernels.extents.entry(step).and_modify(|all| *all = all.hull(event.span)).or_insert(event.span);
        }
    }

    let (pauses, mut rows) = (IntervalSet::from_iter(timeline.pauses.iter().copied()), Vec::new());
    for (device, Kernels { computing, communication, extents }) in devices {
        let (computing, communication) = (IntervalSet::from_iter(computing), IntervalSet::from_iter(communication));
        let either = computing.union(&communication);
        for (&index, &extent) in &extents {
            let (step, next) = (index.map(|index| &steps[index]), index.map(|index| index + 1));
            let next =
                next.filter(|&next| steps.get(next).zip(step).is_some_and(|(next, step)| next.follows(step, timeline)));
            let next_ns = next.and_then(|next| extents.get(&Some(next))).map(|next| next.start_ns);
            let span = Interval::between(extent.start_ns, next_ns.unwrap_or(extent.end_ns));
            let span = if step.is_some() { span } else { span.within(times) };
            let [computing_ns, communication_ns, either_ns] =
                [&computing, &communication, &either].map(|set| set.within_ns(span));
            let total_ns = (span.duration_ns() - pauses.within_ns(span)).max(either_ns);
            let on_host = step.filter(|_| timeline.step_source != StepSource::Device);
            rows.extend((total_ns > 0).then(|| Overlap {
                process,
                device: profile.devices[device].ordinal,
                step: step.map(|step| step.mark.number),
                total_ns,
                computing_ns,
                communication_ns,
                overlap_ns: computing_ns - (either_ns - communication_ns),
                exposed_communication_ns: either_ns - computing_ns,
                free_ns: total_ns - either_ns,
                preparing_ns: on_host.map(|step| span.start_ns.saturating_sub(step.mark.span.start_ns)),
                host_start_ns: step.map_or(span.start_ns, |step| step.mark.span.start_ns),
            }));
        }
    }
    rows
}
