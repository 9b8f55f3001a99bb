//! Processes that run side by side stay apart, whatever their ranks.

use serde_json::{Value, json};

use super::communication::rank_with;
use super::traces::*;
use crate::harness::*;

const ALL_REDUCE: [&str; 2] = ["c10d::allreduce_", "ncclDevKernel_AllReduce"];

/// With another pid, and so many microseconds later.
pub fn moved(mut trace: Trace, pid: u64, later: u64) -> Trace {
    for event in &mut trace.events {
        event["ts"] = (event["ts"].as_u64().unwrap() + later).into();
        event["pid"] = if event["pid"] == 100 { pid.into() } else { event["pid"].take() };
    }
    trace
}

fn job(traces: &[(&str, Trace)]) -> (Value, String) {
    let sandbox = Sandbox::new(Runtime::Pocl);
    traces.iter().for_each(|(name, trace)| trace.save(&sandbox, &format!("job/{name}.json")));
    let text = report(&sandbox, &["job", "--format", "json"]);
    std::fs::write(sandbox.path("report.json"), &text).unwrap();
    sandbox.assert_fits_schema("report.json");
    (serde_json::from_str::<Value>(&text).unwrap()["distributed"].take(), report(&sandbox, &["job"]))
}

#[test]
fn replicas_of_one_rank_have_a_row_each_and_its_windows_share_one() {
    let replica = |pid, later| moved(rank_with(Trace::of_rank(0), 2_000, ALL_REDUCE), pid, later);
    let (side_by_side, text) = job(&[("a", replica(7, 0)), ("b", replica(8, 3))]);
    let rows = columns(&side_by_side["ranks"], &["rank", "process", "total_ns", "unmatched_calls"]);
    assert_eq!(rows, json!([[0, 0, 50_000_000, 5], [0, 1, 50_000_000, 5]]));
    assert_contains(&text, "0 (process 8)");
    let (in_turn, _) = job(&[("a", replica(7, 0)), ("b", replica(7, 60_000))]);
    assert_eq!(columns(&in_turn["ranks"], &["rank", "total_ns"]), json!([[0, 100_000_000]]));
}

#[test]
fn each_rank_is_matched_within_its_own_replica() {
    let member =
        |rank, computing, pid, later| moved(rank_with(Trace::of_rank(rank), computing, ALL_REDUCE), pid, later);
    let traces = [
        ("a0", member(0, 2_000, 1, 0)),
        ("a1", member(1, 8_000, 2, 0)),
        ("b0", member(0, 5_000, 3, 4_000)),
        ("b1", member(1, 4_000, 4, 4_000)),
    ];
    let rows = columns(&job(&traces).0["ranks"], &["process", "waiting_ns"]);
    assert_eq!(rows, json!([[0, 30_000_000], [2, 0], [1, 0], [3, 5_000_000]]));
}

#[test]
fn processes_without_a_rank_are_rows_of_their_own_or_take_it_from_sglangs_names() {
    let [early, late] =
        [(2_000, 7), (8_000, 8)].map(|(computing, pid)| moved(rank_with(Trace::new(), computing, ALL_REDUCE), pid, 0));
    let (unnamed, text) = job(&[("a", early.clone()), ("b", late.clone())]);
    assert_eq!(columns(&unnamed["ranks"], &["rank", "total_ns"]), json!([[null, 50_000_000], [null, 50_000_000]]));
    assert_contains(&text, "Process 8 is late");
    assert_eq!(job(&[("17.5-TP-0.trace", early), ("17.5-TP-1-DP-0.trace", late)]).0["late_rank"]["rank"], 1);
}
