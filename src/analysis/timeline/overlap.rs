//! How a device's time divides into computing, communication and neither.

use std::collections::BTreeMap;

use serde::Serialize;

use super::steps::{Owners, Step};
use crate::common::{Cover, is_on_host, kernel_of};
use profile::{Interval, Profile, StepSource};

/// From a step's first kernel to the next step's, or else to the end of its own last. Copies count as free.
#[derive(Serialize)]
pub struct Overlap {
    /// Index into [`Profile::processes`].
    pub process: usize,
    /// Its number in that process.
    pub device: u32,
    /// `None` for all of a run without steps.
    pub step: Option<u64>,
    pub total_ns: u64,
    pub computing_ns: u64,
    pub communication_ns: u64,
    /// With both under way.
    pub overlap_ns: u64,
    pub exposed_communication_ns: u64,
    pub free_ns: u64,
    /// From the start of the step on the host to its first kernel.
    pub preparing_ns: Option<u64>,
    #[serde(skip)]
    pub host_start_ns: u64,
}

#[derive(Default)]
struct Kernels {
    computing: Vec<Interval>,
    communication: Vec<Interval>,
    /// By index into the steps.
    extents: BTreeMap<Option<usize>, Interval>,
}

/// By device, then by step. `steps` are the process's, and `times` cuts a run that has none.
pub fn of(profile: &Profile, process: usize, steps: &[Step], times: Interval) -> Vec<Overlap> {
    let timeline = &profile.processes[process].timeline;
    let steps = if timeline.step_source == StepSource::WholeTrace { &[] } else { steps };
    let (owners, mut devices) = (Owners::of_steps(steps, timeline), BTreeMap::<usize, Kernels>::new());
    for event in &timeline.work {
        let row = &profile.launches[event.launches as usize];
        let Some((kernel, device)) = kernel_of(row).zip(row.device).filter(|_| !is_on_host(&row.work)) else {
            continue;
        };
        let (kernels, step) = (devices.entry(device).or_default(), owners.of_work(event, profile));
        if kernel.is_communication() { &mut kernels.communication } else { &mut kernels.computing }.push(event.span);
        if step.is_some() || steps.is_empty() {
            kernels.extents.entry(step).and_modify(|all| *all = all.hull(event.span)).or_insert(event.span);
        }
    }

    let (pauses, mut rows) = (Cover::from_iter(timeline.pauses.iter().copied()), Vec::new());
    for (device, Kernels { computing, communication, extents }) in devices {
        let (computing, communication) = (Cover::from_iter(computing), Cover::from_iter(communication));
        let either = computing.union(&communication);
        for (&index, &extent) in &extents {
            let (step, next) = (index.map(|index| &steps[index]), index.map(|index| index + 1));
            let next =
                next.filter(|&next| steps.get(next).zip(step).is_some_and(|(next, step)| next.follows(step, timeline)));
            let next_ns = next.and_then(|next| extents.get(&Some(next))).map(|next| next.start_ns);
            let span = Interval::between(extent.start_ns, next_ns.unwrap_or(extent.end_ns));
            let span = if step.is_some() { span } else { span.within(times) };
            let [computing_ns, communication_ns, either_ns] =
                [&computing, &communication, &either].map(|cover| cover.within_ns(span));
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
