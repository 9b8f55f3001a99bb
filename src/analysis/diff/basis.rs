//! Narrows two runs to what can be compared: their whole steps if both have steps, and otherwise everything.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::Unbounded;

use anyhow::{Context, Result};
use indexmap::IndexSet;
use serde::Serialize;

use super::change::Change;
use super::span::{Span, span_of};
use crate::study::filter::TIMELINE_IS_PARTIAL;
use crate::study::selection::{Root, Selection};
use crate::study::{SAMPLES_ARE_PARTIAL, Study, TIMELINE_HAS_WRAPPED};
use crate::views::View;
use profile::{Interval, Profile, StepMark};

pub const SIDES: [&str; 2] = ["before", "after"];
/// A first step that takes this many times the median is probably a warm-up.
const WARM_UP_FACTOR: u64 = 2;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Figures are means over the steps of all processes, and count only work that was submitted in a step.
    Step,
    /// Figures are sums over all processes.
    Run,
}

#[derive(Serialize)]
pub struct Run {
    /// These are the paths as the user gave them.
    pub inputs: Vec<String>,
    pub programs: BTreeSet<String>,
    /// In a comparison by step, this counts only the processes that have steps.
    pub processes: usize,
    /// This counts the compared steps of all processes together.
    pub steps: Option<u64>,
    /// This is the device time outside those steps or the selection.
    pub left_out_ns: u64,
}

pub(super) struct Side {
    pub study: Study,
    pub run: Run,
    /// This is `None` in a comparison by step, and for a run without a timeline.
    pub span: Option<Span>,
}

/// Divides each side's sum by its number of steps, if steps are compared.
pub(super) fn change(sides: &[Side; 2], sums: [u64; 2]) -> Change {
    let [before, after] = [0, 1].map(|side| sums[side] as f64 / sides[side].run.steps.unwrap_or(1) as f64);
    Change { before, after }
}

/// Chooses the basis and narrows both profiles to it. Also returns notes for the user.
pub(super) fn sides(
    mut profiles: [Profile; 2],
    selection: &Selection,
    view: View,
) -> Result<(Basis, [Side; 2], Vec<String>)> {
    for (profile, name) in profiles.iter_mut().zip(SIDES) {
        selection.mark(profile).context(name)?;
    }
    let selection = &Selection { step_on: None, collective: None, ..selection.clone() };
    let marks = profiles.each_ref().map(|profile| real_steps(profile, selection, view));
    let has_steps = marks.each_ref().map(|marks| marks.iter().any(|marks| !marks.is_empty()));
    let basis = if has_steps == [true; 2] { Basis::Step } else { Basis::Run };

    let narrowed = |profile: Profile, marks| {
        let whole_ns = device_ns(&profile);
        let span = span_of(&profile, selection).filter(|_| basis == Basis::Run);
        let study = match basis {
            Basis::Step => study_of_steps(profile, marks, selection, view)?,
            Basis::Run => Study::of(profile, selection.clone())?,
        };
        let processes = study.profile.listed_processes();
        let run = Run {
            inputs: Vec::new(),
            programs: processes.iter().map(|process| process.program.clone()).collect(),
            processes: match basis {
                Basis::Step => study.steps.chunk_by(|a, b| a.process == b.process).count(),
                Basis::Run => processes.len(),
            },
            steps: (basis == Basis::Step).then_some(study.steps.len() as u64),
            left_out_ns: whole_ns.saturating_sub(device_ns(&study.profile)),
        };
        anyhow::Ok(Side { study, run, span })
    };
    let ([before, after], [marks_before, marks_after]) = (profiles, marks);
    let sides = [narrowed(before, marks_before).context(SIDES[0])?, narrowed(after, marks_after).context(SIDES[1])?];

    let [before, after] = [0, 1].map(|side| {
        let mut notes = caveats(&sides[side].study, basis, view);
        if sides[side].span.is_none() && basis == Basis::Run {
            notes.insert("it has no timeline, so how long its work took from start to end is unknown".into());
        }
        let is_alone = has_steps[side] && basis == Basis::Run;
        notes.extend(is_alone.then(|| "only it has steps, so whole runs are compared".to_owned()));
        notes
    });
    let of_before = before.iter().map(|note| (if after.contains(note) { "both" } else { SIDES[0] }, note));
    let of_after = after.iter().filter(|note| !before.contains(*note)).map(|note| (SIDES[1], note));
    let notes = of_before.chain(of_after).map(|(side, note)| format!("{side}: {note}")).collect();
    Ok((basis, sides, notes))
}

fn device_ns(profile: &Profile) -> u64 {
    profile.launches.iter().fold(0, |sum_ns, row| sum_ns.saturating_add(row.charged_ns()))
}

/// Returns each process's steps that begin in the selected time, without the placeholder of a trace with no steps.
fn real_steps(profile: &Profile, selection: &Selection, view: View) -> Vec<Vec<StepMark>> {
    // A step whose samples the timeline has dropped would lower the mean. Samples are dropped in the order of their ends.
    let partial = profile.processes.iter().filter(|process| view.is_of_samples() && process.lacks_samples());
    let mut first_ends_ns = BTreeMap::new();
    for process in partial {
        let ends_ns = process.timeline.samples.iter().map(|sample| sample.unix_span.end_ns);
        let first_ns = first_ends_ns.entry(&process.host).or_insert(u64::MAX);
        *first_ns = ends_ns.fold(*first_ns, u64::min);
    }
    let marks = profile.processes.iter().zip(selection.times(profile)).map(|(process, times)| {
        let first_ns =
            first_ends_ns.get(&process.host).map_or(0, |ns| ns.saturating_sub(process.timeline.origin_unix_ns));
        let times = times.within(Interval::between(first_ns, u64::MAX));
        process.timeline.real_steps().iter().filter(|mark| times.contains(mark.span.start_ns)).copied().collect()
    });
    marks.collect()
}

fn study_of_steps(mut profile: Profile, marks: Vec<Vec<StepMark>>, selection: &Selection, view: View) -> Result<Study> {
    profile.processes.iter_mut().zip(marks).for_each(|(process, marks)| process.timeline.steps = marks);
    // `--time` is dropped, because it would cut the last step's work short while the step still counted.
    let mut of_steps =
        Selection { time: None, step: selection.step.or(Some((Unbounded, Unbounded))), ..selection.clone() };
    // `--by step` is needed to tell idle time inside steps from idle time between them.
    of_steps.by.extend((view == View::Idle).then_some(Root::Step));
    let mut study = Study::of(profile, of_steps)?;
    study.selection.by.clone_from(&selection.by);
    study.idle.retain(|idle| idle.step.is_some());
    Ok(study)
}

fn caveats(study: &Study, basis: Basis, view: View) -> IndexSet<String> {
    let profile = &study.profile;
    let mut notes = Vec::from_iter(profile.quality.notes.iter().cloned());
    notes.retain(|note| note != TIMELINE_HAS_WRAPPED && (note != SAMPLES_ARE_PARTIAL || view.is_of_samples()));
    if profile.processes.iter().any(|process| !process.timeline.is_whole)
        && (basis == Basis::Step || view == View::Idle)
    {
        notes.retain(|note| note != TIMELINE_IS_PARTIAL);
        notes.push("the timeline holds only a part of the run, and that part is compared".into());
    }
    notes.extend(profile.quality.scaling.map(|scaling| format!("its totals are {}", scaling.label())));
    if profile.quality.untimed_launches > 0 {
        notes.push(format!("launches and transfers without a device time: {}", profile.quality.untimed_launches));
    }
    if let (Basis::Step, Some(first), Some(stats)) = (basis, study.steps.first(), study.step_times())
        && first.breakdown.total_ns / WARM_UP_FACTOR > stats.p50_ns
    {
        let next = first.mark.number.saturating_add(1);
        notes
            .push(format!("the first step looks like a warm-up, and is in the means. `--step {next}..` leaves it out"));
    }
    notes.into_iter().collect()
}
