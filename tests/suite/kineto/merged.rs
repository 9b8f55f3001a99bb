//! A trace that merges several ranks is read as those ranks.

use serde_json::{Value, json};

use crate::analysis::communication::rank_with;
use crate::analysis::replicas::moved;
use crate::analysis::traces::*;
use crate::harness::*;

/// Their correlation ids are the same.
fn ranks() -> [Trace; 2] {
    [(0, 2_000), (1, 8_000)].map(|(rank, computing)| {
        let trace = Trace { device: rank, ..Trace::of_rank(rank) };
        moved(rank_with(trace, computing, ["c10d::allreduce_", "ncclDevKernel_AllReduce"]), 500 + rank, 0)
    })
}

fn merged(pid_of: impl Fn(usize, &Value) -> Value) -> Trace {
    let mut all = Trace::of_rank(0);
    for (rank, trace) in ranks().into_iter().enumerate() {
        all.events.extend(trace.events.into_iter().map(|mut event| {
            event["pid"] = pid_of(rank, &event["pid"]);
            event
        }));
    }
    all
}

fn figures(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    let mut report = json_report(sandbox, arguments);
    ["processes", "kernels", "operators", "steps", "distributed"].into_iter().map(|key| report[key].take()).collect()
}

#[test]
fn sglangs_merged_trace_is_its_ranks_and_counts_once_beside_them() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    ranks().iter().zip(0..).for_each(|(trace, rank)| trace.save(&sandbox, &format!("job/run-TP-{rank}.trace.json")));
    let [apart, second] = [&["job"][..], &["job", "--rank", "1"]].map(|arguments| figures(&sandbox, arguments));
    assert_eq!(apart[4]["late_rank"]["rank"], 1);

    // It comes before the ranks' own in the folder.
    let path = "job/merged-run.trace.json";
    merged(|rank, pid| format!("[TP0{rank}] {pid}").into()).save(&sandbox, path);
    for arguments in [&[path][..], &[path, path], &["job"]] {
        assert_eq!(figures(&sandbox, arguments), apart, "{arguments:?}");
    }
    assert_eq!(figures(&sandbox, &[path, "--rank", "1"]), second);
    assert_contains(
        &report(&sandbox, &["job"]),
        "left out the processes of merged-run.trace.json that other files have",
    );

    merged(|rank, pid| format!("[TP00-PP0{rank}] {pid}").into()).save(&sandbox, "stages.json");
    assert_eq!(figures(&sandbox, &["stages.json"]), apart);
}

#[test]
fn a_merged_rank_that_has_a_file_for_each_stage_counts_once() {
    let (sandbox, mut all) = (Sandbox::new(Runtime::Pocl), Trace::new());
    for (rank, trace) in ranks().into_iter().enumerate() {
        for (stage, later) in [("EXTEND", 0), ("DECODE", 70_000)] {
            let mut window = moved(trace.clone(), 0, later);
            window.save(&sandbox, &format!("job/run-TP-{rank}-{stage}.trace.json"));
            window.events.iter_mut().for_each(|event| event["pid"] = format!("[TP0{rank}] {}", event["pid"]).into());
            all.events.extend(window.events);
        }
    }
    all.save(&sandbox, "job/merged-run.trace.json");
    assert_eq!(json_report(&sandbox, &["job"])["view"]["total"], 180_000_000);
}

#[test]
fn traces_that_were_only_joined_are_told_apart_by_their_pids() {
    let report = json_report(&merged(|_, pid| pid.clone()).saved(), &["trace.json"]);
    assert_eq!(columns(&report["processes"], &["pid"]), json!([[500], [501]]));
    let rows = columns(&report["distributed"]["ranks"], &["compute_ns", "waiting_ns"]);
    assert_eq!(rows, json!([[10_000_000, 30_000_000], [40_000_000, 0]]));
}
