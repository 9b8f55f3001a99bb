//! Merges profiles that were loaded separately.

use super::{HostKind, Profile, Quality, StackId, Timeline};

/// The offsets to add to the indexes of a merged profile, and the new id of each of its stacks.
struct Shift {
    threads: u32,
    launches: u32,
    shapes: u32,
    operators: u32,
    sampled: u32,
    stacks: Vec<StackId>,
}

impl Profile {
    /// Appends the other profile's processes, in time that depends only on its size. Events are not copied.
    pub fn absorb(&mut self, mut other: Self) {
        let (processes, threads, devices, operators) =
            (self.processes.len(), self.threads.len(), self.devices.len(), self.operators.len());
        let shift = Shift {
            threads: threads as u32,
            launches: self.launches.len() as u32,
            shapes: self.shapes.len() as u32,
            operators: operators as u32,
            sampled: self.sampled.len() as u32,
            stacks: self.stacks.absorb(other.stacks),
        };
        let by = |index: Option<usize>, first| index.map(|index| index + first);
        other.processes.iter_mut().for_each(|process| shift.apply(&mut process.timeline));
        other.threads.iter_mut().for_each(|row| row.process += processes);
        other.devices.iter_mut().for_each(|row| row.process += processes);
        other.api_calls.iter_mut().for_each(|row| row.process += processes);
        other.memory_peaks.iter_mut().for_each(|row| row.process += processes);
        other.shapes.iter_mut().for_each(|row| row.device += devices);
        other.allocations.iter_mut().for_each(|row| row.operator = by(row.operator, operators));
        other.module_calls.iter_mut().for_each(|row| row.stack = shift.stack(row.stack));
        for row in &mut other.launches {
            (row.process, row.stack) = (row.process + processes, shift.stack(row.stack));
            (row.thread, row.device) = (by(row.thread, threads), by(row.device, devices));
            row.operator = by(row.operator, operators);
        }
        for row in &mut other.waits {
            (row.process, row.stack) = (row.process + processes, shift.stack(row.stack));
            row.thread = by(row.thread, threads);
        }
        for row in &mut other.operators {
            (row.process, row.stack) = (row.process + processes, shift.stack(row.stack));
            row.parent = by(row.parent, operators);
        }
        for row in &mut other.compilations {
            (row.process, row.stack) = (row.process + processes, shift.stack(row.stack));
        }
        for row in &mut other.unfinished {
            (row.process, row.thread, row.stack) =
                (row.process + processes, row.thread + threads, shift.stack(row.stack));
        }
        for row in &mut other.sampled {
            (row.process, row.thread, row.stack) =
                (row.process + processes, row.thread + threads, shift.stack(row.stack));
            for holder in row.gil_holder.iter_mut() {
                (holder.thread, holder.stack) = (holder.thread + threads, holder.stack.map(|stack| shift.stack(stack)));
            }
        }
        for sampling in other.processes.iter_mut().filter_map(|process| process.sampling.as_mut()) {
            sampling.parent = by(sampling.parent, processes);
        }
        self.sampled.extend(other.sampled);
        self.sampler_cpu_ns = self.sampler_cpu_ns.saturating_add(other.sampler_cpu_ns);
        self.compilations.extend(other.compilations);
        self.unfinished.extend(other.unfinished);
        self.processes.extend(other.processes);
        self.threads.extend(other.threads);
        self.devices.extend(other.devices);
        self.launches.extend(other.launches);
        self.shapes.extend(other.shapes);
        self.waits.extend(other.waits);
        self.api_calls.extend(other.api_calls);
        self.operators.extend(other.operators);
        self.module_calls.extend(other.module_calls);
        self.allocations.extend(other.allocations);
        self.memory_peaks.extend(other.memory_peaks);
        self.quality.absorb(other.quality);
    }
}

impl Shift {
    fn stack(&self, stack: StackId) -> StackId {
        self.stacks[stack.index()]
    }

    fn apply(&self, timeline: &mut Timeline) {
        for event in timeline.host.iter_mut().chain(&mut timeline.module_calls) {
            (event.stack, event.thread) = (self.stack(event.stack), event.thread + self.threads);
            if let HostKind::Operator { operator, .. } | HostKind::RuntimeCall { operator: Some(operator), .. } =
                &mut event.kind
            {
                *operator += self.operators;
            }
        }
        for event in &mut timeline.work {
            event.launches += self.launches;
            event.shape = event.shape.map(|shape| shape + self.shapes);
        }
        timeline.samples.iter_mut().for_each(|sample| sample.row += self.sampled);
        for step in &mut timeline.steps {
            step.thread = step.thread.map(|thread| thread + self.threads);
        }
        for change in &mut timeline.memory {
            change.operator = change.operator.map(|operator| operator + self.operators);
            change.stack = change.stack.map(|stack| self.stack(stack));
        }
        for collective in &mut timeline.collectives {
            collective.stack = collective.stack.map(|stack| self.stack(stack));
        }
        for (forward, backward) in &mut timeline.backward_links {
            (forward.thread, backward.thread) = (forward.thread + self.threads, backward.thread + self.threads);
        }
    }
}

impl Quality {
    pub fn absorb(&mut self, other: Self) {
        macro_rules! add {
            ($($count:ident)*) => {
                // The pattern is exhaustive, so a new field does not compile until it is listed.
                let Self { $($count,)* scaling, notes } = other;
                self.add_scaling(scaling);
                $(self.$count = self.$count.saturating_add($count);)*
                notes.into_iter().for_each(|note| self.note(note));
            };
        }
        add!(
            untimed_launches launches_without_kernels inferred_launches unread_events
            estimated_ns truncated_stacks guessed_stacks merged_stacks unresolved_frames dropped_records
            damaged_blocks dropped_samples unmatched_samples ambiguous_samples apportioned_samples
            samples_without_line samples_with_guessed_line
            host_samples_without_native_frames truncated_host_samples guessed_host_samples torn_host_samples
            host_samples_of_unknown_collector merged_host_samples unsampled_ns
        );
    }
}
