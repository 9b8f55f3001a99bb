//! Narrows a study to its selection, by dropping events and counting the rows again.

use anyhow::{Result, ensure};

use super::Study;
use super::selection::Selection;
use crate::common::{IntervalSet, scaled, start_offsets_ns};
use crate::timeline::samples::SampleSteps;
use crate::timeline::steps::StepIndex;
use profile::{Collective, Interval, Moment, Profile, Scaling, Timeline, Work};

const SAMPLES_ARE_SCALED: &str =
    "some kernels' samples have no times, so those of a part of the run are the whole run's, in proportion to its time";
const ONLY_WINDOWS: &str = "`--overhead` recorded in windows. --step and --time count only the kernels and operators in those that \
    the timeline holds, and nothing is scaled";
const PIPES_ARE_MEANS: &str =
    "the shares of a kernel's pipes are means over the whole run, for each stack that launched it";
pub(crate) const TIMELINE_IS_PARTIAL: &str = "--step and --time see only what the timeline holds, which is the end of the run. \
    `--timeline-mb` (AIFLAME_TIMELINE_MB) keeps more";

impl Study {
    pub fn of(mut profile: Profile, selection: Selection) -> Result<Self> {
        selection.mark(&mut profile)?;
        let mut study = Self::unfiltered(profile, selection);
        if study.selection.narrows_time() {
            study.keep_chosen_time()?;
        }
        if study.selection.narrows_work() {
            study.keep_chosen_work()?;
        }
        Ok(study)
    }

    fn keep_chosen_time(&mut self) -> Result<()> {
        ensure!(
            self.profile
                .processes
                .iter()
                .any(|process| process.window.is_some() || !process.timeline.samples.is_empty()),
            "--step and --time need a timeline, and the input has none. Record with `--timeline-mb` above 0"
        );
        ensure!(self.selection.step.is_none() || !self.steps.is_empty(), "--step: {}", self.why_no_step());
        ensure!(
            self.periods.iter().any(|period| period.intervals.total_ns() > 0) || self.has_events_in_time(),
            "--time: {}",
            self.why_no_time()
        );

        self.keep_chosen_samples();
        let (unix_times, selection) = (self.selection.unix_times(&self.profile), &self.selection);
        self.profile.compilations.retain(|row| {
            row.unix_span.is_some_and(|span| unix_times.contains(span.start_ns))
                && row.step.map_or(selection.step.is_none(), |step| selection.has_step(step))
        });
        let have_times = self.profile.have_timed_samples();
        for (process, times) in self.selection.times(&self.profile).into_iter().enumerate() {
            let mut timeline = std::mem::take(&mut self.profile.processes[process].timeline);
            let marks: Vec<_> = self.steps_of(process).iter().map(|step| step.mark).collect();
            let step_index = self.selection.step.map(|_| StepIndex::of_steps(self.steps_of(process), &timeline));
            timeline.steps = marks;
            let is_chosen = |time_ns, thread| {
                times.contains(time_ns)
                    && step_index.as_ref().is_none_or(|step_index| step_index.at(time_ns, thread).is_some())
            };
            timeline.work.retain(|event| {
                times.contains(event.span.start_ns)
                    && step_index.as_ref().is_none_or(|step_index| step_index.of_work(event, &self.profile).is_some())
            });
            timeline.host.retain(|event| is_chosen(event.span.start_ns, Some(event.thread)));
            timeline.module_calls.retain(|event| is_chosen(event.span.start_ns, Some(event.thread)));
            let is_link_chosen = |ends: [&Moment; 2]| ends.iter().all(|at| is_chosen(at.time_ns, Some(at.thread)));
            timeline.backward_links.retain(|(from, to)| is_link_chosen([from, to]));
            let span = self.periods[process].intervals.hull().unwrap_or_default();
            let span = if step_index.is_some() { span } else { times };
            let in_steps: IntervalSet = timeline.steps.iter().map(|mark| mark.span).collect();
            timeline.collectives.retain(|&Collective { call_ns, .. }| {
                times.contains(call_ns)
                    && (step_index.is_none() || in_steps.within_ns(Interval::lasting(call_ns, 1)) > 0)
            });
            timeline.memory.retain(|change| span.contains(change.time_ns));
            if !timeline.is_whole && timeline.scaled_to_ns.is_none() {
                self.profile.quality.note(TIMELINE_IS_PARTIAL);
            }
            self.profile.processes[process].timeline = timeline;
        }

        let profile = &mut self.profile;
        let wholes_ns: Vec<_> =
            profile.launches.iter().map(|row| row.charged_ns().saturating_add(row.estimated_ns)).collect();
        let counts: Vec<_> = profile.launches.iter().map(|row| row.count).collect();
        profile.recount();
        if profile.quality.scaling.take().is_some() {
            profile.quality.notes.shift_remove(Scaling::NOTE);
            profile.quality.note(ONLY_WINDOWS);
        }
        profile.recount_instructions(&have_times);
        // A row that the selection drops needs no note.
        let rows = profile.launches.iter_mut().zip(wholes_ns).zip(have_times);
        for ((row, whole_ns), _) in
            rows.filter(|((row, _), has_times)| !has_times && row.count > 0 && !row.samples.is_empty())
        {
            row.samples = scaled(&row.samples, row.charged_ns(), whole_ns);
            profile.quality.note(SAMPLES_ARE_SCALED);
        }
        let mut with_pipes = profile.launches.iter().zip(counts).filter(|(row, _)| !row.pipes.is_empty());
        if with_pipes.any(|(row, all)| (1..all).contains(&row.count)) {
            profile.quality.note(PIPES_ARE_MEANS);
        }
        let is_kept: Vec<_> = profile.launches.iter().map(|row| row.count > 0).collect();
        profile.retain_launches(&is_kept);
        Ok(())
    }

    /// Cuts the host's samples at the edges of the chosen time and steps.
    fn keep_chosen_samples(&mut self) {
        let (times, steps) = (self.selection.unix_times(&self.profile), SampleSteps::of(&self.profile, &self.steps));
        let kept = Vec::from_iter(self.profile.processes.iter().map(|process| {
            let in_time = process.timeline.samples.iter().filter_map(|sample| sample.within(times));
            match self.selection.step {
                Some(_) => {
                    in_time.flat_map(|it| steps.parts(it)).filter_map(|(step, part)| step.map(|_| part)).collect()
                }
                None => in_time.collect(),
            }
        }));
        self.profile.processes.iter_mut().zip(kept).for_each(|(process, samples)| process.timeline.samples = samples);
        self.profile.recount_host_samples();
    }

    fn has_events_in_time(&self) -> bool {
        let unix_times = self.selection.unix_times(&self.profile);
        let mut samples = self.profile.processes.iter().flat_map(|process| &process.timeline.samples);
        let mut processes = self.profile.processes.iter().zip(self.selection.times(&self.profile));
        processes.any(|(process, times)| event_starts_ns(&process.timeline).any(|ns| times.contains(ns)))
            || samples.any(|sample| sample.within(unix_times).is_some())
    }

    fn why_no_step(&self) -> String {
        let numbers = self.profile.processes.iter().flat_map(|process| &process.timeline.steps).map(|mark| mark.number);
        match numbers.clone().min().zip(numbers.max()) {
            Some((first, last)) => format!("no whole step is selected; the input has steps {first}..{last}"),
            None => "the input has no steps. `--step-on NAME` makes them from a range or operator".into(),
        }
    }

    fn why_no_time(&self) -> String {
        let processes = self.profile.processes.iter().zip(start_offsets_ns(&self.profile));
        let times_ns = processes.flat_map(|(process, offset_ns)| {
            let Timeline { samples, origin_unix_ns, .. } = &process.timeline;
            let samples_ns = samples.iter().map(|sample| sample.unix_span.start_ns.saturating_sub(*origin_unix_ns));
            event_starts_ns(&process.timeline).chain(samples_ns).map(move |ns| ns.saturating_add(offset_ns))
        });
        let [first, last] = [times_ns.clone().min(), times_ns.max()].map(|ns| ns.unwrap_or(0) as f64 / 1e9);
        format!("nothing began then; the timeline holds seconds {first:.6}..{last:.6}")
    }

    fn keep_chosen_work(&mut self) -> Result<()> {
        let (profile, selection) = (&mut self.profile, &self.selection);
        let in_range = selection.stacks_in_range(&profile.stacks);
        ensure!(selection.range.is_none() || in_range.contains(&true), "--range matches no range, operator or module");
        let has_ordinal = |ordinal: u32| selection.device.is_empty() || selection.device.contains(&ordinal);
        let has_device = Vec::from_iter(profile.devices.iter().map(|device| has_ordinal(device.ordinal)));
        let ordinals = std::collections::BTreeSet::from_iter(profile.devices.iter().map(|device| device.ordinal));
        ensure!(
            selection.device.is_empty() || has_device.contains(&true),
            "--device matches none of the input's devices, which are {ordinals:?}"
        );
        let mut matches = rustc_hash::FxHashMap::default();
        let mut has_work = |work: &Work| {
            let Some(kernel) = &selection.kernel else { return true };
            *matches.entry(work.clone()).or_insert_with(|| kernel.is_match(work.name()))
        };
        ensure!(
            selection.kernel.is_none() || profile.launches.iter().any(|row| has_work(&row.work)),
            "--kernel matches no kernel or transfer. `--table kernels` lists them"
        );

        let is_kept = profile.launches.iter().map(|row| {
            in_range[row.stack.index()]
                && row.device.map_or(selection.device.is_empty(), |device| has_device[device])
                && has_work(&row.work)
        });
        let is_kept: Vec<_> = is_kept.collect();
        profile.retain_launches(&is_kept);
        if selection.range.is_some() {
            profile.recount_shapes();
        }
        for row in profile.shapes.iter_mut().filter(|row| !has_device[row.device] || !has_work(&row.work)) {
            (row.count, row.device_ns) = (0, 0);
        }
        self.overlaps.retain(|row| has_ordinal(row.device));
        self.devices.retain(|used| has_device[used.device]);
        self.idle.retain(|idle| {
            has_device[idle.device]
                && idle.stack.map_or(selection.range.is_none(), |stack| in_range[stack.index()])
                && idle.next.as_ref().map_or(selection.kernel.is_none(), |(work, _)| has_work(work))
        });

        profile.compilations.retain(|row| in_range[row.stack.index()]);
        profile.waits.retain(|waits| in_range[waits.stack.index()]);
        profile.module_calls.retain(|calls| in_range[calls.stack.index()]);
        let is_in_range = |operator: usize| in_range[profile.operators[operator].stack.index()];
        profile.allocations.retain(|row| row.operator.map_or(selection.range.is_none(), is_in_range));
        for operator in profile.operators.iter_mut().filter(|operator| !in_range[operator.stack.index()]) {
            (operator.calls, operator.host_ns, operator.delegated_ns) = (0, 0, 0);
        }
        for process in &mut profile.processes {
            process.timeline.host.retain(|event| in_range[event.stack.index()]);
            process.timeline.module_calls.retain(|event| in_range[event.stack.index()]);
            process.timeline.samples.retain(|sample| in_range[profile.sampled[sample.row as usize].stack.index()]);
        }
        for row in profile.sampled.iter_mut().filter(|row| !in_range[row.stack.index()]) {
            (row.count, row.wall_ns, row.cpu_ns, row.queued_ns) = (0, 0, 0, 0);
        }
        if selection.range.is_some() {
            profile.recount_api_calls();
        }
        Ok(())
    }
}

fn event_starts_ns(timeline: &Timeline) -> impl Iterator<Item = u64> + Clone {
    timeline.work.iter().map(|event| event.span.start_ns).chain(timeline.host.iter().map(|event| event.span.start_ns))
}
