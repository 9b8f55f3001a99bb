//! Each iteration as the device saw it: the gap before it, the two passes, and what follows them.

use serde::Serialize;

use super::steps::{Owners, Step};
use crate::common::{Cover, is_on_host, kernel_of};
use profile::{Frame, FrameKind, HostKind, Interval, Profile, StepSource, WorkEvent};

#[derive(Serialize)]
pub struct IterationTime {
    /// Index into [`Profile::processes`].
    pub process: usize,
    pub device: Option<u32>,
    pub model: Option<u32>,
    pub iteration: u64,
    pub start_ns: u64,
    pub total_ns: u64,
    /// Until the forward pass begins, and any later wait for a data loader.
    pub data_gap_ns: Option<u64>,
    pub forward_backward_ns: Option<u64>,
    /// After the backward pass: the rest of the gradients' exchange, and the optimizer.
    pub refresh_ns: Option<u64>,
    /// Of all that are reported.
    pub slowest: bool,
}

/// What a stack is to a training step.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// It is in a module, outside the backward pass.
    Forward,
    /// It is in a node that computes gradients. What only gathers them afterwards is not.
    Backward,
    Neither,
}

/// Those that the device marked, else one for each step that has backward work. `steps` are the process's.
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

/// Of one step.
#[derive(Clone, Default)]
struct Kernels {
    extent: Option<Interval>,
    /// The start of the first that is known to be of the forward pass.
    forward_ns: Option<u64>,
    backward_end_ns: Option<u64>,
}

/// Each runs from the end of the last one's kernels to the end of its own.
fn of_steps(profile: &Profile, process: usize, steps: &[Step], passes: &[Pass]) -> Vec<IterationTime> {
    let timeline = &profile.processes[process].timeline;
    let steps = if timeline.step_source == StepSource::WholeTrace { &[] } else { steps };
    let owners = Owners::of_steps(steps, timeline);
    let mut first_forward_ns = vec![u64::MAX; steps.len()];
    for (forward, _) in &timeline.backward_links {
        if let Some(step) = owners.at(forward.time_ns, Some(forward.thread)) {
            first_forward_ns[step] = first_forward_ns[step].min(forward.time_ns);
        }
    }
    let (mut all, mut running) = (vec![Kernels::default(); steps.len()], Vec::new());
    for event in timeline.work.iter().filter(|_| !steps.is_empty()) {
        let row = &profile.launches[event.launches as usize];
        let Some(kernel) = kernel_of(row) else { continue };
        // On the processor, the loader's own operators are kernels too.
        running.extend((!is_on_host(&row.work) || passes[row.stack.index()] != Pass::Neither).then_some(event.span));
        let Some(step) = owners.of_work(event, profile) else { continue };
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
    let starved = Cover::from_iter(loading).without(&running.into_iter().collect());
    let is_kernel = |event: &&WorkEvent| kernel_of(&profile.launches[event.launches as usize]).is_some();
    let busy = Cover::from_iter(timeline.work.iter().filter(is_kernel).map(|event| event.span));

    let rows = (0..steps.len()).filter_map(|index| {
        let (step, Kernels { extent, forward_ns, backward_end_ns }) = (&steps[index], all[index].clone());
        let previous = index.checked_sub(1).filter(|&previous| step.follows(&steps[previous], timeline));
        let start_ns = previous.and_then(|previous| all[previous].extent).map_or(step.span.start_ns, |it| it.end_ns);
        let span = Interval::between(start_ns, extent?.end_ns);
        let both_passes = Interval::between(extent?.start_ns, backward_end_ns?).within(span);
        // A step may begin with the last one's logging, so the wait for its data need not come first.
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

/// For each stack.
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
