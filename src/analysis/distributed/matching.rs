//! Matches each collective across ranks by its order, because the clocks of their hosts need not agree.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::members::Member;
use super::peers::{self, Calls, MAX_CALLS};
use crate::study::Study;
use crate::study::selection::Selection;
use profile::{Collective, CollectiveNumber, HostKind, Interval, Process};

const MIN_HASH_DIGITS: usize = 32;

#[derive(Clone, Copy)]
pub struct Match {
    /// This id is the same in every rank that took part.
    pub call: usize,
    /// This is the shortest duration in any rank.
    pub transfer_ns: u64,
    /// All other ranks waited this long for this one. It is 0 except in the last rank to arrive.
    pub delay_ns: u64,
}

/// Names a part of a run in a way that all ranks agree on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Segment {
    Whole,
    /// The segment is a single collective, identified by its sequence number.
    Numbered(CollectiveNumber),
    Before(u64),
    Step(u64),
    After(u64),
}

/// Identifies collectives that every rank of a group calls in the same order.
#[derive(PartialEq, Eq, Hash)]
struct Series<'a> {
    segment: Segment,
    /// This many earlier profiling windows of the rank had the same segment.
    repeat: u32,
    group: Option<&'a str>,
    name: &'a str,
    bytes: Option<u64>,
}

/// Says which sequence numbers can match the collectives of ranks that have no steps.
#[derive(Clone, Copy)]
struct UsableNumbers {
    in_process: bool,
    /// Recordings may begin at different collectives, so these numbers are used only if one also ended early.
    in_recording: bool,
}

impl UsableNumbers {
    fn of(Study { profile, .. }: &Study, members: impl Iterator<Item = usize> + Clone) -> Self {
        let has_number =
            |process: usize| profile.processes[process].timeline.collectives.iter().any(|it| it.number.is_some());
        let is_unfinished = |process: usize| profile.unfinished.iter().any(|work| work.process == process);
        let is_cut = |process: usize| profile.processes[process].complete == Some(false) || is_unfinished(process);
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

/// Describes one rank's part in one collective.
struct Part {
    /// Index into the members.
    member: usize,
    process: usize,
    /// Index into the collectives of the process.
    index: usize,
    /// This is Unix time on the rank's own host.
    span: Interval,
    /// The start of the series may be missing, so positions are counted from its end.
    from_end: bool,
}

/// Returns the match of each collective of each process.
pub fn matches(study: &Study, members: &[Member]) -> Vec<Vec<Option<Match>>> {
    let processes = &study.profile.processes;
    let shared_groups = shared_groups(processes, members);
    let mut all_series = IndexMap::<Series, Vec<Part>, FxBuildHasher>::default();
    let usable = UsableNumbers::of(study, members.iter().flat_map(|member| &member.processes).copied());
    for (member, Member { processes: own, .. }) in members.iter().enumerate() {
        let mut repeats = FxHashMap::default();
        for &process in own {
            for (index, collective) in processes[process].timeline.collectives.iter().enumerate() {
                let Some((segment, from_end)) = place(collective, &processes[process], &study.selection, usable) else {
                    continue;
                };
                let (repeat, latest) = repeats.entry(segment).or_insert((0, process));
                *repeat += u32::from(std::mem::replace(latest, process) != process);
                let (name, group) = (&*collective.name, collective.group.as_deref());
                let group = group.filter(|group| is_counted(group) || shared_groups.contains(group));
                let bytes = collective.bytes.filter(|_| Collective::has_equal_sizes(name));
                let start_ns = collective.span.start_ns.saturating_add(processes[process].timeline.origin_unix_ns);
                let span = Interval::lasting(start_ns, collective.span.duration_ns());
                let part = Part { member, process, index, span, from_end };
                all_series.entry(Series { segment, repeat: *repeat, group, name, bytes }).or_default().push(part);
            }
        }
    }
    let mut matches: Vec<_> = processes.iter().map(|process| vec![None; process.timeline.collectives.len()]).collect();
    let mut kinds = IndexMap::<_, Vec<Vec<&Part>>, FxBuildHasher>::default();
    for (series, parts) in &all_series {
        kinds.entry((series.group, series.name)).or_default().extend(by_position(parts));
    }
    let are_distinct = members.iter().all(|member| member.rank.is_some())
        && members.windows(2).all(|pair| pair[0].rank != pair[1].rank);
    let are_a_pair = members.iter().map(|member| member.rank).eq([Some(0), Some(1)]);
    let uses_kernels = |process: &Process| process.timeline.host.iter().all(|it| it.kind != HostKind::Communication);
    let hosts = Vec::from_iter(processes.iter().map(|it| it.host.as_deref().filter(|_| uses_kernels(it))));
    let mut call = 0;
    for ((group, name), mut calls) in kinds {
        // Replicas reuse group names, and a framework's own kernels name none, so peers may have to be inferred.
        let groups = if are_a_pair || (group.is_some_and(is_counted) && are_distinct) {
            FxHashMap::default()
        } else {
            groups(&calls, members, &hosts, name)
        };
        for parts in &mut calls {
            parts.sort_by_key(|part| (groups.get(&part.member), part.span.duration_ns()));
            for peers in parts.chunk_by(|a, b| groups.get(&a.member) == groups.get(&b.member)) {
                let Some([transfer_ns, next_ns]) = peers.first_chunk().map(|two| two.map(|it| it.span.duration_ns()))
                else {
                    continue;
                };
                call += 1;
                for part in peers {
                    let delay_ns = next_ns.saturating_sub(part.span.duration_ns());
                    matches[part.process][part.index] = Some(Match { call, transfer_ns, delay_ns });
                }
            }
        }
    }
    matches
}

/// Tells whether a group's name identifies it in every rank. PyTorch numbers most groups, but names others by a hash,
/// which may differ between two members and may be the same for two groups.
fn is_counted(group: &str) -> bool {
    group.len() < MIN_HASH_DIGITS || !group.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Returns the group names that more than one member uses.
fn shared_groups<'a>(processes: &'a [Process], members: &[Member]) -> FxHashSet<&'a str> {
    let (mut seen, mut shared) = (FxHashSet::default(), FxHashSet::default());
    for member in members {
        let collectives = member.processes.iter().flat_map(|&process| &processes[process].timeline.collectives);
        let own = FxHashSet::from_iter(collectives.filter_map(|collective| collective.group.as_deref()));
        shared.extend(own.into_iter().filter(|group| !seen.insert(*group)));
    }
    shared
}

/// Infers the group of each member that takes part in the calls, from their timing.
fn groups(calls: &[Vec<&Part>], members: &[Member], hosts: &[Option<&str>], name: &str) -> FxHashMap<usize, usize> {
    let mut by_member = BTreeMap::<usize, Calls>::new();
    for (call, parts) in calls.iter().enumerate().filter(|(_, parts)| parts.len() > 1) {
        for part in parts {
            let (rank, host) = (members[part.member].rank, hosts[part.process]);
            let own = by_member.entry(part.member).or_insert(Calls { rank, host, spans: BTreeMap::new() });
            own.spans.extend((own.spans.len() < MAX_CALLS).then_some((call, part.span)));
        }
    }
    let (indexes, all): (Vec<_>, Vec<_>) = by_member.into_iter().unzip();
    let has_root = ["broadcast", "reduce", "gather", "scatter"].contains(&name);
    indexes.into_iter().zip(peers::groups(&all, !has_root)).collect()
}

/// Returns a collective's segment, and whether to count from that segment's end. `None` means it cannot be matched.
fn place(
    collective: &Collective,
    process: &Process,
    selection: &Selection,
    usable: UsableNumbers,
) -> Option<(Segment, bool)> {
    if ["send", "recv"].iter().any(|point_to_point| collective.name.starts_with(point_to_point)) {
        return None;
    }
    let (timeline, lost_start) = (&process.timeline, !process.timeline.is_whole);
    // `--step-on` numbers steps from the start of the timeline, so ranks that lost their starts may disagree.
    let marks = if lost_start && selection.step_on.is_some() { &[] } else { timeline.real_steps() };
    let begun = marks.partition_point(|mark| mark.span.start_ns <= collective.call_ns);
    match (marks[..begun].last(), marks.get(begun)) {
        (Some(mark), _) if mark.span.contains(collective.call_ns) => {
            Some((Segment::Step(mark.number), lost_start && begun == 1))
        }
        // The edges of the ranks' windows differ, so a position outside a whole step says nothing.
        _ if timeline.scaled_to_ns.is_some() => {
            collective.number.filter(|&number| usable.allow(number)).map(|number| (Segment::Numbered(number), false))
        }
        (Some(mark), _) => Some((Segment::After(mark.number), false)),
        (None, Some(first)) => Some((Segment::Before(first.number), true)),
        (None, None) => {
            if let Some(number) = collective.number.filter(|&number| usable.allow(number)) {
                return Some((Segment::Numbered(number), false));
            }
            let is_cut_at_start = lost_start || selection.time.is_some_and(|time| time.interval.start_ns > 0);
            let is_cut_at_end = process.complete == Some(false)
                || selection.time.is_some_and(|time| time.interval.end_ns < u64::MAX)
                || selection.step.is_some() && lost_start;
            (!(is_cut_at_start && is_cut_at_end)).then_some((Segment::Whole, is_cut_at_start))
        }
    }
}

/// Groups the parts that have the same position in their process. `parts` is sorted by process, then by call.
fn by_position(parts: &[Part]) -> Vec<Vec<&Part>> {
    let by_process = parts.chunk_by(|a, b| a.process == b.process);
    let length = by_process.clone().map(<[_]>::len).max().unwrap_or(0);
    let mut positions = vec![Vec::new(); length];
    for own in by_process {
        let first = if own[0].from_end { length - own.len() } else { 0 };
        positions[first..].iter_mut().zip(own).for_each(|(position, part)| position.push(part));
    }
    positions
}
