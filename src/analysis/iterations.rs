//! Each iteration as the device saw it: the gap before it, the two passes, and what follows them.

use serde::Serialize;

use super::cores::kernel_of;
use super::steps::{Owners, Step};
use crate::profile::{Frame, FrameKind, Interval, Profile, StepSource};

#[derive(Serialize)]
pub struct IterationTime {
    /// Index into [`Profile::processes`].
    pub process: usize,
    pub device: Option<u32>,
    pub model: Option<u32>,
    pub iteration: u64,
    pub start_ns: u64,
    pub total_ns: u64,
    /// Until the forward pass begins.
    pub data_gap_ns: Option<u64>,
    pub forward_backward_ns: Option<u64>,
    /// After the backward pass: the rest of the gradients' exchange, and the optimizer.
    pub refresh_ns: Option<u64>,
    /// Of all that are reported.
    pub slowest: bool,
}

/// Those that the device marked, else one for each step that has backward work. `steps` are the process's.
pub fn of(profile: &Profile, process: usize, steps: &[Step], is_backward: &[bool]) -> Vec<IterationTime> {
    let marked = &profile.processes[process].timeline.iterations;
    let time = |iteration, span: Interval, passes: Option<Interval>| IterationTime {
        process,
        device: None,
        model: None,
        iteration,
        start_ns: span.start_ns,
        total_ns: span.duration_ns(),
        data_gap_ns: passes.map(|passes| passes.start_ns.saturating_sub(span.start_ns)),
        forward_backward_ns: passes.map(Interval::duration_ns),
        refresh_ns: passes.map(|passes| span.end_ns.saturating_sub(passes.end_ns)),
        slowest: false,
    };
    if marked.is_empty() {
        return of_steps(profile, process, steps, is_backward)
            .map(|(number, span, passes)| time(number, span, Some(passes)))
            .collect();
    }
    let times = marked.iter().enumerate().map(|(index, own)| {
        let previous =
            marked[..index].last().filter(|previous| (previous.device, previous.model) == (own.device, own.model));
        let gap =
            previous.zip(own.passes).map(|(previous, passes)| Interval::between(previous.span.end_ns, passes.start_ns));
        let data_gap_ns = gap.map(Interval::duration_ns);
        IterationTime { device: own.device, model: own.model, data_gap_ns, ..time(own.number, own.span, own.passes) }
    });
    times.collect()
}

/// Each runs from the end of the last one's kernels to the end of its own.
fn of_steps(
    profile: &Profile,
    process: usize,
    steps: &[Step],
    is_backward: &[bool],
) -> impl Iterator<Item = (u64, Interval, Interval)> {
    let timeline = &profile.processes[process].timeline;
    let steps = if timeline.step_source == StepSource::WholeTrace { &[] } else { steps };
    let owners = Owners::of_steps(steps, timeline);
    let mut extents: Vec<(Option<Interval>, Option<u64>)> = vec![(None, None); steps.len()];
    for event in &timeline.work {
        let row = &profile.launches[event.launches as usize];
        let Some((kernel, step)) = kernel_of(row).zip(owners.of_work(event, profile)) else { continue };
        let (kernels, backward_end_ns) = &mut extents[step];
        *kernels = Some(kernels.map_or(event.span, |all| all.hull(event.span)));
        if is_backward[row.stack.index()] && !kernel.is_communication() {
            *backward_end_ns = Some(event.span.end_ns).max(*backward_end_ns);
        }
    }
    (0..steps.len()).filter_map(move |index| {
        let (step, (kernels, backward_end_ns)) = (&steps[index], extents[index]);
        let previous = index.checked_sub(1).filter(|&previous| step.follows(&steps[previous], timeline));
        let start_ns =
            previous.and_then(|previous| extents[previous].0).map_or(step.span.start_ns, |kernels| kernels.end_ns);
        let span = Interval::between(start_ns, kernels?.end_ns);
        Some((step.mark.number, span, Interval::between(kernels?.start_ns, backward_end_ns?).within(span)))
    })
}

/// For each stack, whether it is in a node that computes gradients. What only gathers them afterwards is not.
pub fn backward_stacks(profile: &Profile) -> Vec<bool> {
    let states = profile.stacks.fold(|caller: Option<&(bool, bool)>, stack| {
        let ((is_in_pass, is_in_node), frame) = (caller.copied().unwrap_or_default(), profile.stacks.leaf(stack));
        let is_node = is_in_pass && frame.kind == FrameKind::Annotation && frame.name.contains("Backward");
        (is_in_pass || frame.name == Frame::BACKWARD, is_in_node || is_node)
    });
    states.into_iter().map(|(_, is_in_node)| is_in_node).collect()
}
