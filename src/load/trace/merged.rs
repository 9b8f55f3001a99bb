//! Splits a trace that holds several processes, such as the one that SGLang writes beside its ranks' own.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::names::rank_in;
use super::records::{FlowEnd, HostCategory, HostRecord, MemoryOwner, MemoryRecord, Trace, WorkRecord};

/// At most this many calls with one correlation id are considered as a kernel's launch.
const MAX_CANDIDATES: usize = 1024;

/// The events of one process.
#[derive(Default)]
pub struct Part {
    pub rank: Option<u32>,
    pub host: Vec<HostRecord>,
    pub work: Vec<WorkRecord>,
    pub memory: Vec<MemoryRecord>,
    pub flows: Vec<FlowEnd>,
}

/// A map from each pid, as an index into [`Trace::ids`], to its part, and a list of the parts' ranks.
type Owners = (FxHashMap<u32, usize>, Vec<Option<u32>>);

/// Returns the label and the pid in `[TP01-PP00] 4711`.
pub fn split_label(pid: &str) -> Option<(&str, &str)> {
    pid.strip_prefix('[')?.split_once("] ")
}

/// Moves a trace's events into one part for each process. Returns `None` if it has only one process.
pub fn split(trace: &mut Trace) -> Option<Vec<Part>> {
    let (owners, ranks) = by_label(trace).or_else(|| by_launches(trace))?;
    let mut parts = Vec::from_iter(ranks.into_iter().map(|rank| Part { rank, ..Part::default() }));
    let owner = |pid: u32| owners.get(&pid).copied().unwrap_or(0);
    let of_thread = |thread: u32| owner(trace.threads[thread as usize].0);
    trace.host.drain(..).for_each(|record| parts[of_thread(record.thread)].host.push(record));
    trace.work.drain(..).for_each(|record| parts[owner(record.track)].work.push(record));
    trace.flows.drain(..).for_each(|flow| parts[of_thread(flow.thread)].flows.push(flow));
    for record in trace.memory.drain(..) {
        let part = if let MemoryOwner::Thread(thread) = record.owner { of_thread(thread) } else { 0 };
        parts[part].memory.push(record);
    }
    Some(parts)
}

fn by_label(trace: &Trace) -> Option<Owners> {
    let pids = trace.threads.iter().map(|&(pid, _)| pid).chain(trace.work.iter().map(|record| record.track));
    let mut labels = BTreeMap::<_, Vec<u32>>::new();
    for pid in FxHashSet::from_iter(pids) {
        labels.entry(split_label(&trace.ids[pid])?.0).or_default().push(pid);
    }
    let number = |label: &str, kind| label.split('-').find_map(|word| word.strip_prefix(kind)?.parse::<u32>().ok());
    let tensor_ranks = labels.keys().filter_map(|label| number(label, "TP")).max().unwrap_or(0).saturating_add(1);
    // SGLang numbers its ranks by pipeline stage first, and then by tensor rank.
    let rank = |label| number(label, "PP").unwrap_or(0).checked_mul(tensor_ranks)?.checked_add(number(label, "TP")?);
    let ranks = Vec::from_iter(labels.keys().map(|label| rank(label).or_else(|| rank_in(label))));
    let owners = labels.values().enumerate().flat_map(|(part, pids)| pids.iter().map(move |&pid| (pid, part)));
    (!ranks.is_empty()).then(|| (owners.collect(), ranks))
}

/// Makes a part of each process that runs operators. A device's track goes to the part whose calls launched its work.
fn by_launches(trace: &Trace) -> Option<Owners> {
    let pid_of = |record: &HostRecord| trace.threads[record.thread as usize].0;
    let mut parts = FxHashMap::default();
    let mut ranks = Vec::new();
    for pid in trace.host.iter().filter(|record| record.category == HostCategory::Operator).map(pid_of) {
        parts.entry(pid).or_insert_with(|| {
            ranks.push(rank_in(&trace.ids[pid]).or_else(|| rank_in(trace.process_names.get(&pid)?)));
            ranks.len() - 1
        });
    }
    if ranks.len() < 2 || trace.has_executing_lines {
        return None;
    }
    // Correlation ids repeat from one process to the next.
    let mut calls = FxHashMap::<u64, Vec<(i64, usize)>>::default();
    for record in trace.host.iter().filter(|record| record.category == HostCategory::Runtime) {
        if let Some((id, &part)) = record.link.zip(parts.get(&pid_of(record))) {
            let same_id = calls.entry(id).or_default();
            same_id.extend((same_id.len() < MAX_CANDIDATES).then_some((record.start_ns, part)));
        }
    }
    let mut fits = BTreeMap::<(u32, usize), (u64, i128)>::new();
    for record in &trace.work {
        let candidates = record.correlation.and_then(|id| calls.get(&id)).into_iter().flatten();
        for &(call_ns, part) in candidates.filter(|&&(call_ns, _)| call_ns <= record.start_ns) {
            let (launches, latency_ns) = fits.entry((record.track, part)).or_default();
            (*launches, *latency_ns) = (*launches + 1, *latency_ns + i128::from(record.start_ns) - i128::from(call_ns));
        }
    }
    let mut fits = Vec::from_iter(fits);
    fits.sort_by_key(|&(_, (launches, latency_ns))| (std::cmp::Reverse(launches), latency_ns));
    // Ranks in lockstep fit each other's devices equally well, so the first round gives each only one device.
    let mut has_device = vec![false; ranks.len()];
    for is_first_round in [true, false] {
        for &((track, part), _) in &fits {
            if !(is_first_round && has_device[part]) {
                parts.entry(track).or_insert_with(|| {
                    has_device[part] = true;
                    part
                });
            }
        }
    }
    Some((parts, ranks))
}
