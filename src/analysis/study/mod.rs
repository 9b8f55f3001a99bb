//! Holds a profile that is narrowed to a selection, together with the figures of its timelines.

pub(crate) mod filter;
pub mod selection;
mod times;

use rustc_hash::FxHashSet;

use self::selection::{Root, Selection};
use self::times::Times;
use crate::common::{DurationStats, IntervalSet, both, is_on_host};
use crate::compile;
use crate::idle::{Idle, Stretch, idle_of, stretches_of};
use crate::kernels::peaks::PeakFlags;
use crate::timeline::devices::{DeviceUse, host_devices, work_by_device};
use crate::timeline::iterations::IterationTime;
use crate::timeline::overlap::Overlap;
use crate::timeline::period::{Period, mark_untimed_as_unseen};
use crate::timeline::processes;
use crate::timeline::steps::Step;
use crate::totals::parked::parked;
use crate::workload::Workloads;
use profile::{Process, Profile};

pub(crate) const TIMELINE_HAS_WRAPPED: &str = "the timeline holds only a part of the run, as a rule its end. Steps, percentiles, \
    utilisation, idle time, ranges, collectives, memory over time and advice are of that part; calls and sums of kernels \
    and operators are of the whole run. `--timeline-mb` (AIFLAME_TIMELINE_MB) keeps more";

pub const SAMPLES_ARE_PARTIAL: &str = "the timeline lacks some of the host's samples, as a rule the earliest, so a step or a \
    stretch of time may have too little wall and CPU time. `--timeline-mb` (AIFLAME_TIMELINE_MB) keeps more";

/// Steps, utilisation and idle time are computed before the selection drops any work, because a device that runs an
/// unselected kernel is not idle.
pub struct Study {
    pub profile: Profile,
    pub selection: Selection,
    /// The steps are sorted by process, then by time.
    pub steps: Vec<Step>,
    /// These three lists are indexed by process.
    pub periods: Vec<Period>,
    pub is_helper: Vec<bool>,
    pub process_names: Vec<String>,
    /// This leaves out the CPU of a helper process, and of a process that has an accelerator.
    pub devices: Vec<DeviceUse>,
    pub idle: Vec<Idle>,
    /// This is indexed like the profile's devices. It covers the period and its [margins](Period::unix_margins).
    pub stretches: Vec<Vec<Stretch>>,
    /// These two lists are sorted by process.
    pub iterations: Vec<IterationTime>,
    pub overlaps: Vec<Overlap>,
    /// This is indexed as [`Profile::sampled`] is. A selection leaves those rows in place, and only changes their times.
    pub is_parked: Vec<bool>,
    /// Nothing was launched in the whole run, and the host's samples are all its work.
    pub is_only_sampled: bool,
    pub workloads: Workloads,
    /// The user gave these in place of the devices' own peaks.
    pub peak_flags: PeakFlags,
}

impl Study {
    pub fn whole(profile: Profile) -> Self {
        Self::unfiltered(profile, Selection::default())
    }

    fn unfiltered(mut profile: Profile, selection: Selection) -> Self {
        mark_untimed_as_unseen(&mut profile);
        compile::number_steps(&mut profile, selection.step_on.is_none());
        compile::name_backward_passes(&mut profile);
        if !selection.narrows_time()
            && profile.quality.scaling.is_none()
            && profile.processes.iter().any(Process::has_partial_timeline)
        {
            profile.quality.note(TIMELINE_HAS_WRAPPED);
        }
        if (selection.narrows_time() || selection.by.contains(&Root::Step))
            && profile.processes.iter().any(Process::lacks_samples)
        {
            profile.quality.note(SAMPLES_ARE_PARTIAL);
        }
        let is_helper = processes::helpers(&profile);
        let (workloads, times) =
            (|| Workloads::of(&profile, selection.kernel.as_ref()), || Times::of(&profile, &selection, &is_helper));
        // Only inputs give workloads, and a thread is not worth starting for none.
        let (workloads, Times { steps, periods, iterations, overlaps }) =
            match profile.operators.iter().any(|operator| operator.inputs.is_some()) {
                true => both(workloads, times),
                false => (Workloads::default(), times()),
            };

        let is_host = host_devices(&profile);
        let accelerators = profile.devices.iter().zip(&is_host).filter(|(_, is_host)| !**is_host);
        let accelerated = FxHashSet::from_iter(accelerators.map(|(device, _)| device.process));
        let is_shown = Vec::from_iter(profile.devices.iter().zip(&is_host).map(|(device, &is_host)| {
            !(is_host && (is_helper[device.process] || accelerated.contains(&device.process)))
        }));
        let mut stretches = vec![Vec::new(); profile.devices.len()];
        for device in (0..profile.devices.len()).filter(|&device| is_shown[device]) {
            let process = profile.devices[device].process;
            let (period, timeline) = (&periods[process], &profile.processes[process].timeline);
            let margins = if selection.narrows_time() { IntervalSet::default() } else { period.unix_margins(timeline) };
            let unix_times = [period.unix_intervals(timeline), margins];
            stretches[device] = stretches_of(&mut profile, device, &unix_times);
        }

        let (process_names, devices, idle) = (processes::names(&profile, &is_helper), Vec::new(), Vec::new());
        let (is_parked, is_only_sampled) = (parked(&profile), profile.is_only_sampled());
        let mut study = Self {
            workloads,
            peak_flags: PeakFlags::default(),
            profile,
            selection,
            steps,
            periods,
            is_helper,
            process_names,
            iterations,
            overlaps,
            is_parked,
            is_only_sampled,
            devices,
            idle,
            stretches,
        };
        for (device, work) in
            work_by_device(&study.profile).into_iter().enumerate().filter(|&(device, _)| is_shown[device])
        {
            let process = study.profile.devices[device].process;
            let period = &study.periods[process];
            let steps = if study.selection.by.contains(&Root::Step) { study.steps_of(process) } else { &[] };
            let steps = Vec::from_iter(steps.iter().map(|step| (step.span, step.mark.number)));
            let idle = idle_of(&study.profile, device, &work, &period.intervals, &steps, &study.stretches[device]);
            study.devices.push(DeviceUse::of(&study.profile, device, is_host[device], &work, period, &idle));
            study.idle.extend(idle);
        }
        study
    }

    /// Tells whether there are real steps. A trace without steps has one placeholder step that covers all of it.
    pub fn has_steps(&self) -> bool {
        self.steps.iter().any(|step| !self.profile.processes[step.process].timeline.real_steps().is_empty())
    }

    /// Tells whether operators on the CPU are the only work.
    pub fn is_on_host(&self) -> bool {
        let Profile { launches, operators, devices, quality, .. } = &self.profile;
        match launches[..] {
            [] => !operators.is_empty() && devices.is_empty() && quality.launches_without_kernels == 0,
            _ => launches.iter().all(|row| is_on_host(&row.work)),
        }
    }

    pub fn step_times(&self) -> Option<DurationStats> {
        DurationStats::of(self.steps.iter().map(|step| step.breakdown.total_ns).collect())
    }

    pub(crate) fn steps_of(&self, process: usize) -> &[Step] {
        let first = self.steps.partition_point(|step| step.process < process);
        &self.steps[first..self.steps.partition_point(|step| step.process <= process)]
    }
}
