//! Cuts the processes' timelines into the steps and periods that a selection covers.

use super::selection::Selection;
use crate::common::IntervalSet;
use crate::timeline::iterations::{self, IterationTime};
use crate::timeline::overlap::{self, Overlap};
use crate::timeline::period::{Period, extent, unseen_ns};
use crate::timeline::steps::{Activity, Class, Step, steps_of};
use profile::{Interval, Profile};

/// These become the fields of a [`super::Study`].
pub(super) struct Times {
    pub steps: Vec<Step>,
    pub periods: Vec<Period>,
    pub iterations: Vec<IterationTime>,
    pub overlaps: Vec<Overlap>,
}

impl Times {
    pub fn of(profile: &Profile, selection: &Selection, is_helper: &[bool]) -> Self {
        let classes = Class::of_launches(profile);
        let (mut steps, mut periods) = (Vec::new(), Vec::new());
        let (mut iterations, mut overlaps) = (Vec::new(), Vec::new());
        let passes = iterations::passes(profile);
        for (process, times) in selection.times(profile).into_iter().enumerate() {
            let timeline = &profile.processes[process].timeline;
            let activity = Activity::of(timeline, &classes);
            let mut own_steps = steps_of(profile, process, &activity);
            let real_steps = if timeline.real_steps().is_empty() { &[] } else { &own_steps[..] };
            let own_iterations = iterations::of(profile, process, real_steps, &passes).into_iter();
            iterations
                .extend(own_iterations.filter(|row| selection.has_step(row.iteration) && times.contains(row.start_ns)));
            overlaps.extend(overlap::of(profile, process, real_steps, times).into_iter().filter(|row| {
                row.step.map_or(selection.step.is_none(), |step| selection.has_step(step))
                    && times.contains(row.host_start_ns)
            }));
            own_steps.retain(|step| selection.has_step(step.mark.number));
            let stepped = own_steps.iter().map(|step| step.span).reduce(Interval::hull);
            let span = if selection.step.is_some() { stepped } else { stepped.or_else(|| extent(timeline)) };
            let pauses = timeline.pauses.iter().copied().collect();
            let spans = match timeline.scaled_to_ns {
                // Each window begins and ends with a part of a step.
                Some(_) if !own_steps.is_empty() => own_steps.iter().map(|step| step.span).collect(),
                _ => Vec::from_iter(span),
            };
            let spans = spans.into_iter().filter(|_| !is_helper[process]).map(|span| span.within(times));
            let intervals = IntervalSet::from_iter(spans).without(&pauses);
            let breakdown = intervals.parts().map(|part| activity.breakdown(part)).sum();
            periods.push(Period { breakdown, unseen_ns: unseen_ns(timeline, &intervals), intervals });
            steps.extend(own_steps.into_iter().filter(|step| times.contains(step.mark.span.start_ns)));
        }

        iterations.iter_mut().rev().max_by_key(|row| row.total_ns).into_iter().for_each(|row| row.slowest = true);
        Self { steps, periods, iterations, overlaps }
    }
}
