//! What each process of a run is to the others, and what to call it.

use std::collections::BTreeMap;

use crate::common::{Cover, is_on_host};
use profile::{Interval, Process, Profile, StepSource};

/// The function of PyTorch's in which a data loader's worker spends its life.
const WORKER_LOOP: &str = "py::_worker_loop (worker.py";

/// For each process, whether it only prepares work for another, as a data loader's workers do. It waits for that one
/// by design, so its time outside operators is lost to nobody.
pub fn helpers(profile: &Profile) -> Vec<bool> {
    let stacks = &profile.stacks;
    let is_in_worker =
        stacks.fold(|caller, stack| caller == Some(&true) || stacks.leaf(stack).function() == WORKER_LOOP);
    let [mut uses_host, mut uses_accelerator, mut is_worker] = [(); 3].map(|()| vec![false; profile.processes.len()]);
    for row in &profile.launches {
        let uses = if is_on_host(&row.work) { &mut uses_host } else { &mut uses_accelerator };
        uses[row.process] = true;
        is_worker[row.process] |= is_in_worker[row.stack.index()];
    }
    let leads = |index: usize| {
        let timeline = &profile.processes[index].timeline;
        uses_accelerator[index]
            || !timeline.collectives.is_empty()
            || (!timeline.steps.is_empty() && timeline.step_source != StepSource::WholeTrace)
    };
    let processes = profile.processes.iter().enumerate();
    let led = Cover::from_iter(processes.clone().filter(|&(index, _)| leads(index)).filter_map(|(_, it)| life(it)));
    let is_beside_leader = |process| life(process).is_some_and(|life| led.within_ns(life) > life.duration_ns() / 2);
    let is_helper =
        |(index, process)| uses_host[index] && !leads(index) && (is_worker[index] || is_beside_leader(process));
    processes.map(is_helper).collect()
}

/// From its first event to its last, in time since 1970. `None` without a timeline.
pub fn life(process: &Process) -> Option<Interval> {
    Some(Interval::lasting(process.timeline.origin_unix_ns, process.window.as_ref()?.end_ns))
}

/// As in `rank 3` or `process 4711`. Where processes share a rank, each has both.
pub fn names(profile: &Profile, is_helper: &[bool]) -> Vec<String> {
    let mut owners = BTreeMap::<_, Option<_>>::new();
    for (process, _) in profile.processes.iter().zip(is_helper).filter(|(_, is_helper)| !**is_helper) {
        let owner = owners.entry(process.rank).or_insert(Some(process.pid));
        *owner = owner.filter(|&pid| pid == process.pid);
    }
    let names = profile.processes.iter().enumerate().map(|(index, process)| match (process.rank, process.pid) {
        (Some(rank), Some(pid)) if owners.get(&Some(rank)) != Some(&Some(Some(pid))) => {
            format!("rank {rank} (process {pid})")
        }
        (Some(rank), _) => format!("rank {rank}"),
        (None, Some(pid)) => format!("process {pid}"),
        (None, None) => format!("input {index}"),
    });
    names.collect()
}
