//! Handles programmatic dependent launch, where a kernel starts before the previous one ends and waits for it.

use rustc_hash::FxHashMap;

use super::{Device, Profile, Work};

impl Device {
    /// On other devices, kernels overlap only in an out-of-order queue, and then both are working. `call` is the
    /// function that launched the kernel, which is the only clue in a trace that does not describe its devices.
    fn may_launch_early(&self, call: &str) -> bool {
        match self.capabilities {
            Some(has) => has.has_dependent_launch() && !self.name.contains("AMD"),
            None => self.name == Self::UNNAMED && call.starts_with("cu"),
        }
    }
}

impl Profile {
    /// Sets `overlapped_ns` in the events of one process, which must be sorted. The totals are left as they are.
    pub fn mark_overlapped_kernels(&mut self, process: usize) {
        let mut busy_until_ns = FxHashMap::<_, u64>::default();
        for event in &mut self.processes[process].timeline.work {
            let row = &self.launches[event.launches as usize];
            let may_launch_early =
                |&device: &usize| self.devices[device].may_launch_early(&self.stacks.leaf(row.stack).name);
            let device = row.device.filter(|_| matches!(row.work, Work::Kernel(_))).filter(may_launch_early);
            let Some(stream) = device.zip(row.stream) else { continue };
            let until_ns = busy_until_ns.entry(stream).or_default();
            event.overlapped_ns = event.span.end_ns.min(*until_ns).saturating_sub(event.span.start_ns);
            *until_ns = event.span.end_ns.max(*until_ns);
        }
    }
}
