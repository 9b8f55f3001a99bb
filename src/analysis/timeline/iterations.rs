//! Divides each training iteration on the device into the wait for data, the two passes, and the rest.

use serde::Serialize;

use super::steps::{Step, StepIndex};
use crate::common::{IntervalSet, is_on_host, kernel_of};
use profile::{Frame, FrameKind, HostKind, Interval, Profile, WorkEvent};

#[derive(Serialize)]
pub struct IterationTime {
    /// Index into [`Profile::processes`].
    pub process: usize,
    pub device: Option<u32>,
    pub model: Option<u32>,
    pub iteration: u64,
    pub start_ns: u64,
    pub total_ns: u64,
    /// This is the time before the forward pass, plus any later wait for a data loader.
    pub data_gap_ns: Option<u64>,
    pub forward_backward_ns: Option<u64>,
    /// This is the time after the backward pass, which finishes the exchange of gradients and runs the optimizer.
    pub refresh_ns: Option<u64>,
    pub slowest: bool,
}

/// Tells to which pass of a training step a stack belongs.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// The stack is in a module, outside the backward pass.
    Forward,
    /// The stack is in an autograd node that computes gradients. A node that only accumulates them does not count.
    Backward,
    Neither,
}

/// Returns the iterations that the device marked, or else one for each of the process's steps with backward work.
pub fn of(profile: &Profile, process: usize, steps: &[Step], passes: &[Pass]) -> Vec<IterationTime> {
    let marked = &profile.processes[process].timeline.iterations;
    if marked.is_empty() {
        return of_steps(profile, process, steps, passes);
    }
    let times = marked.iter().enumerate().map(|(index, own)| {
        let previous =
            marked[..index].last().filter(|previous| (previous.device, previous.model) == (own.device, own.model));
        let gap =
            previous.zip(own.passes).map(|(previous, passes)| Interval::between(previous.span.end_ns, passes.start_ns));
        IterationTime {
            process,
            device: own.device,
            model: own.model,
            iteration: own.number,
            start_ns: own.span.start_ns,
            total_ns: own.span.duration_ns(),
            data_gap_ns: gap.map(Interval::duration_ns),
            forward_backward_ns: own.passes.map(Interval::duration_ns),
            refresh_ns: own.passes.map(|passes| own.span.end_ns.saturating_sub(passes.end_ns)),
            slowest: false,
        }
    });
    times.collect()
}

/// Describes the kernels of one step.
#[derive(Clone, Default)]
struct Kernels {
    extent: Option<Interval>,
    /// The first kernel that is known to be in the forward pass starts here.
    forward_ns: Option<u64>,
    backward_end_ns: Option<u64>,
}

/// Makes iterations from steps. Each runs from the end of the previous step's kernels to the end of its own.
fn of_steps(profile: &Profile, process: usize, steps: &[Step], passes: &[Pass]) -> Vec<IterationTime> {
    let timeline = &profile.processes[process].timeline;
    let step_index = StepIndex::of_steps(steps, timeline);
    let mut first_forward_ns = vec![u64::MAX; steps.len()];
    for (forward, _) in &timeline.backward_links {
        if let Some(step) = step_index.at(forward.time_ns, Some(forward.thread)) {
            first_forward_ns[step] = first_forward_ns[step].min(forward.time_ns);
        }
    }
    let (mut all, mut running) = (vec![Kernels::default(); steps.len()], Vec::new());
    for event in timeline.work.iter().filter(|_| !steps.is_empty()) {
        let row = &profile.launches[event.launches as usize];
        let Some(kernel) = kernel_of(row) else { continue };
        // On the CPU, the data loader's own operators are kernels too, and must not hide the wait for data.
        running.extend((!is_on_host(&row.work) || passes[row.stack.index()] != Pass::Neither).then_some(event.span));
        let Some(step) = step_index.of_work(event, profile) else { continue };
        let (kernels, pass) = (&mut all[step], passes[row.stack.index()]);
        kernels.extent = Some(kernels.extent.map_or(event.span, |all| all.hull(event.span)));
        if pass == Pass::Forward || event.submit_ns.is_some_and(|ns| ns >= first_forward_ns[step]) {
            kernels.forward_ns.get_or_insert(event.span.start_ns);
        }
        if pass == Pass::Backward && !kernel.is_communication() {
            kernels.backward_end_ns = Some(event.span.end_ns).max(kernels.backward_end_ns);
        }
    }
    if all.iter().all(|kernels| kernels.backward_end_ns.is_none()) {
        return Vec::new();
    }
    let loading = timeline.host.iter().filter(|event| event.kind == HostKind::DataLoader).map(|event| event.span);
    let starved = IntervalSet::from_iter(loading).without(&running.into_iter().collect());
    let is_kernel = |event: &&WorkEvent| kernel_of(&profile.launches[event.launches as usize]).is_some();
    let busy = IntervalSet::from_iter(timeline.work.iter().filter(is_kernel).map(|event| event.span));

    let rows = (0..steps.len()).filter_map(|index| {
        let (step, Kernels { extent, forward_ns, backward_end_ns }) = (&steps[index], all[index].clone());
        let previous = index.checked_sub(1).filter(|&previous| step.follows(&steps[previous], timeline));
        let start_ns = previous.and_then(|previous| all[previous].extent).map_or(step.span.start_ns, |it| it.end_ns);
        let span = Interval::between(start_ns, extent?.end_ns);
        let both_passes = Interval::between(extent?.start_ns, backward_end_ns?).within(span);
        // A step may begin with logging for the previous step, so the wait for data can follow its first kernel.
        let before_forward = Interval::between(both_passes.start_ns, forward_ns.unwrap_or(0)).within(both_passes);
        let late_gap = busy.gaps(before_forward).max_by_key(|gap| gap.duration_ns()).unwrap_or_default();
        let without_data_ns = |part: Interval| {
            let late_gap = late_gap.within(part);
            part.duration_ns() - starved.within_ns(part) - (late_gap.duration_ns() - starved.within_ns(late_gap))
        };
        let forward_backward_ns = without_data_ns(both_passes);
        let refresh_ns = without_data_ns(Interval::between(both_passes.end_ns, span.end_ns));
        Some(IterationTime {
            process,
            device: None,
            model: None,
            iteration: step.mark.number,
            start_ns: span.start_ns,
            total_ns: span.duration_ns(),
            data_gap_ns: Some(span.duration_ns().saturating_sub(forward_backward_ns + refresh_ns)),
            forward_backward_ns: Some(forward_backward_ns),
            refresh_ns: Some(refresh_ns),
            slowest: false,
        })
    });
    rows.collect()
}

/// Returns the pass of each stack.
pub fn passes(profile: &Profile) -> Vec<Pass> {
    let states = profile.stacks.fold(|caller: Option<&(bool, Pass)>, stack| {
        let ((is_in_backward, pass), frame) =
            (caller.copied().unwrap_or((false, Pass::Neither)), profile.stacks.leaf(stack));
        let pass = match is_in_backward {
            true if frame.kind == FrameKind::Annotation && frame.name.contains("Backward") => Pass::Backward,
            false if frame.module_name().is_some() => Pass::Forward,
            _ => pass,
        };
        (is_in_backward || frame.name == Frame::BACKWARD, pass)
    });
    states.into_iter().map(|(_, pass)| pass).collect()
}
