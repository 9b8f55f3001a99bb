//! A profile, narrowed to what was asked for, with the figures that need its neighbours too.

use anyhow::Result;

use super::cover::Cover;
use super::devices::{DeviceUse, work_by_device};
use super::idle::{Idle, idle_of};
use super::iterations::{self, IterationTime};
use super::overlap::{self, Overlap};
use super::selection::{Root, Selection};
use super::spread::Spread;
use super::steps::{Activity, Breakdown, Class, Step, steps_of};
use crate::profile::{HostKind, Interval, Profile, StepSource, Timeline};

/// Steps, devices and gaps are worked out before anything is left out: a device that runs a kernel which was not asked
/// for is not idle.
pub struct Study {
    pub profile: Profile,
    pub selection: Selection,
    /// By process, then by time.
    pub steps: Vec<Step>,
    /// For each process.
    pub periods: Vec<Period>,
    pub devices: Vec<DeviceUse>,
    pub idle: Vec<Idle>,
    /// Both are by process.
    pub iterations: Vec<IterationTime>,
    pub overlaps: Vec<Overlap>,
}

/// From the start of a process's first step to the end of its last, else all of its timeline; without the pauses.
pub struct Period {
    pub cover: Cover,
    pub breakdown: Breakdown,
}

impl Study {
    pub fn whole(profile: Profile) -> Self {
        Self::unfiltered(profile, Selection::default())
    }

    pub fn of(mut profile: Profile, selection: Selection) -> Result<Self> {
        selection.mark_steps(&mut profile)?;
        let mut study = Self::unfiltered(profile, selection);
        study.filter()?;
        Ok(study)
    }

    fn unfiltered(profile: Profile, selection: Selection) -> Self {
        let classes: Vec<_> = profile.launches.iter().map(|launches| Class::of_work(&launches.work)).collect();
        let (mut steps, mut periods) = (Vec::new(), Vec::new());
        let (mut iterations, mut overlaps) = (Vec::new(), Vec::new());
        let is_backward = iterations::backward_stacks(&profile);
        for (process, times) in selection.times(&profile).into_iter().enumerate() {
            let timeline = &profile.processes[process].timeline;
            let activity = Activity::of(timeline, &classes);
            let mut own_steps = steps_of(&profile, process, &activity);
            let own_iterations = iterations::of(&profile, process, &own_steps, &is_backward).into_iter();
            iterations
                .extend(own_iterations.filter(|row| selection.has_step(row.iteration) && times.contains(row.start_ns)));
            overlaps.extend(overlap::of(&profile, process, &own_steps, times).into_iter().filter(|row| {
                row.step.map_or(selection.step.is_none(), |step| selection.has_step(step))
                    && times.contains(row.host_start_ns)
            }));
            own_steps.retain(|step| selection.has_step(step.mark.number));
            let stepped = own_steps.iter().map(|step| step.span).reduce(Interval::hull);
            let span = if selection.step.is_some() { stepped } else { stepped.or_else(|| extent(timeline)) };
            let pauses = timeline.pauses.iter().copied().collect();
            let cover = Cover::from_iter(span.map(|span| span.within(times))).without(&pauses);
            periods.push(Period { breakdown: cover.parts().map(|part| activity.breakdown(part)).sum(), cover });
            steps.extend(own_steps.into_iter().filter(|step| times.contains(step.mark.span.start_ns)));
        }

        iterations.iter_mut().rev().max_by_key(|row| row.total_ns).into_iter().for_each(|row| row.slowest = true);

        let mut study =
            Self { profile, selection, steps, periods, iterations, overlaps, devices: Vec::new(), idle: Vec::new() };
        for (device, work) in work_by_device(&study.profile).into_iter().enumerate() {
            let process = study.profile.devices[device].process;
            let period = &study.periods[process].cover;
            let steps = if study.selection.by.contains(&Root::Step) { study.steps_of(process) } else { &[] };
            let steps = Vec::from_iter(steps.iter().map(|step| (step.span, step.mark.number)));
            let idle = idle_of(&study.profile, device, &work, period, &steps);
            study.devices.push(DeviceUse::of(&study.profile, device, &work, period, &idle));
            study.idle.extend(idle);
        }
        study
    }

    /// False for a trace whose one step only stands for all of it.
    pub fn has_steps(&self) -> bool {
        self.steps
            .iter()
            .any(|step| self.profile.processes[step.process].timeline.step_source != StepSource::WholeTrace)
    }

    pub fn step_times(&self) -> Option<Spread> {
        Spread::of(self.steps.iter().map(|step| step.breakdown.total_ns).collect())
    }

    pub fn steps_of(&self, process: usize) -> &[Step] {
        let first = self.steps.partition_point(|step| step.process < process);
        &self.steps[first..self.steps.partition_point(|step| step.process <= process)]
    }
}

fn extent(timeline: &Timeline) -> Option<Interval> {
    let work = timeline.work.iter().map(|event| {
        Interval::between(event.submit_ns.unwrap_or(u64::MAX).min(event.span.start_ns), event.span.end_ns)
    });
    let operators = timeline.host.iter().filter(|event| matches!(event.kind, HostKind::Operator { .. }));
    work.chain(operators.map(|event| event.span)).reduce(Interval::hull)
}
