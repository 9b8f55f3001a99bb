//! Finds the same collective in several ranks, by order alone: their hosts' clocks need not agree.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::selection::Selection;
use crate::analysis::study::Study;
use crate::profile::{Collective, CollectiveNumber, Process, StepMark, StepSource};

#[derive(Clone, Copy)]
pub struct Match {
    /// The shortest duration in any rank.
    pub transfer_ns: u64,
    /// How long all the other ranks waited for this one. It is 0 in all but the last to arrive.
    pub delay_ns: u64,
}

/// A stretch of a run that each rank can name alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stretch {
    Whole,
    /// One collective, which its number names.
    Numbered(CollectiveNumber),
    Before(u64),
    Step(u64),
    After(u64),
}

/// Collectives that each rank of a group calls in the same order.
#[derive(PartialEq, Eq, Hash)]
struct Series<'a> {
    stretch: Stretch,
    /// How many earlier profiling windows of the rank had the same stretch.
    repeat: u32,
    group: Option<&'a str>,
    name: &'a str,
    bytes: Option<u64>,
}

/// Which numbers all ranks are matched by, where they have no steps.
#[derive(Clone, Copy)]
struct UsableNumbers {
    in_process: bool,
    /// Recordings may begin at different collectives, so these serve only where they may have ended at different ones.
    in_recording: bool,
}

impl UsableNumbers {
    fn of(Study { profile, .. }: &Study, members: impl Iterator<Item = usize> + Clone) -> Self {
        let (has_number, is_cut) = (
            |process: usize| profile.processes[process].timeline.collectives.iter().any(|it| it.number.is_some()),
            |process: usize| {
                profile.processes[process].complete == Some(false)
                    || profile.unfinished.iter().any(|work| work.process == process)
            },
        );
        let mut communicating = members.filter(|&process| !profile.processes[process].timeline.collectives.is_empty());
        let in_process = communicating.clone().all(has_number);
        Self { in_process, in_recording: in_process && communicating.any(is_cut) }
    }

    fn allow(self, number: CollectiveNumber) -> bool {
        match number {
            CollectiveNumber::InProcess(_) => self.in_process,
            CollectiveNumber::InRecording(_) => self.in_recording,
        }
    }
}

/// One rank's part in one collective.
struct Part {
    process: usize,
    /// Among the collectives of the process.
    index: usize,
    duration_ns: u64,
    /// Whether the first of its series may be missing, so that it is counted from the last.
    from_end: bool,
}

/// For each collective of each process.
pub fn matches(study: &Study, members: &BTreeMap<Option<u32>, Vec<usize>>) -> Vec<Vec<Option<Match>>> {
    let processes = &study.profile.processes;
    let mut all_series = FxHashMap::<Series, Vec<Part>>::default();
    let ranks = members.iter().filter_map(|(rank, own)| rank.and(Some(own)));
    let usable = UsableNumbers::of(study, ranks.clone().flatten().copied());
    for own in ranks {
        let mut repeats = FxHashMap::default();
        for &process in own {
            for (index, collective) in processes[process].timeline.collectives.iter().enumerate() {
                let Some((stretch, from_end)) = place(collective, &processes[process], &study.selection, usable) else {
                    continue;
                };
                let (repeat, latest) = repeats.entry(stretch).or_insert((0, process));
                *repeat += u32::from(std::mem::replace(latest, process) != process);
                let (name, group) = (&*collective.name, collective.group.as_deref());
                let bytes = collective.bytes.filter(|_| Collective::has_equal_sizes(name));
                let part = Part { process, index, duration_ns: collective.span.duration_ns(), from_end };
                all_series.entry(Series { stretch, repeat: *repeat, group, name, bytes }).or_default().push(part);
            }
        }
    }
    let mut matches: Vec<_> = processes.iter().map(|process| vec![None; process.timeline.collectives.len()]).collect();
    for (part, found) in all_series.values().flat_map(|parts| match_series(parts)) {
        matches[part.process][part.index] = Some(found);
    }
    matches
}

/// Its stretch, and whether that is counted from its end. `None` if its order says nothing about other ranks.
fn place(
    collective: &Collective,
    process: &Process,
    selection: &Selection,
    usable: UsableNumbers,
) -> Option<(Stretch, bool)> {
    if ["send", "recv"].iter().any(|point_to_point| collective.name.starts_with(point_to_point)) {
        return None;
    }
    let (timeline, lost_start) = (&process.timeline, !process.timeline.is_whole);
    // `--step-on` counts from wherever each rank's timeline happens to begin.
    let is_numbered = timeline.step_source != StepSource::WholeTrace && !(lost_start && selection.step_on.is_some());
    let marks: &[StepMark] = if is_numbered { &timeline.steps } else { &[] };
    let begun = marks.partition_point(|mark| mark.span.start_ns <= collective.call_ns);
    match (marks[..begun].last(), marks.get(begun)) {
        (Some(mark), _) if mark.span.contains(collective.call_ns) => {
            Some((Stretch::Step(mark.number), lost_start && begun == 1))
        }
        (Some(mark), _) => Some((Stretch::After(mark.number), false)),
        (None, Some(first)) => Some((Stretch::Before(first.number), true)),
        (None, None) => {
            if let Some(number) = collective.number.filter(|&number| usable.allow(number)) {
                return Some((Stretch::Numbered(number), false));
            }
            let is_cut_at_start = lost_start || selection.time.is_some_and(|time| time.start_ns > 0);
            let is_cut_at_end = process.complete == Some(false)
                || selection.time.is_some_and(|time| time.end_ns < u64::MAX)
                || selection.step.is_some() && lost_start;
            (!(is_cut_at_start && is_cut_at_end)).then_some((Stretch::Whole, is_cut_at_start))
        }
    }
}

/// `parts` are by process, then in order.
fn match_series(parts: &[Part]) -> impl Iterator<Item = (&Part, Match)> {
    let by_process = parts.chunk_by(|a, b| a.process == b.process);
    let length = by_process.clone().map(<[_]>::len).max().unwrap_or(0);
    let positioned =
        by_process.flat_map(move |own| own.iter().zip(if own[0].from_end { length - own.len() } else { 0 }..));
    let mut durations_ns = vec![Vec::new(); length];
    positioned.clone().for_each(|(part, position)| durations_ns[position].push(part.duration_ns));
    durations_ns.iter_mut().for_each(|of_ranks| of_ranks.sort_unstable());
    positioned.filter_map(move |(part, position)| {
        let &[transfer_ns, next_ns] = durations_ns[position].first_chunk()?;
        Some((part, Match { transfer_ns, delay_ns: next_ns.saturating_sub(part.duration_ns) }))
    })
}
