//! Ranks: what they waited for, and which of them is late.

use serde_json::{Value, json};

use super::traces::*;
use crate::harness::*;

const TRANSFER_US: u64 = 100;

/// Steps of 1,000 µs that end with an all-reduce. Each rank computes for 200 µs and its `extra_us` in that step, and the
/// clocks of their hosts are seconds apart.
fn job(ranks: u64, steps: u64, extra_us: impl Fn(u64, u64) -> u64) -> Vec<Trace> {
    let of_rank = |rank| {
        let mut trace = Trace::of_rank(rank);
        trace.header["host_name"] = format!("node{rank}").into();
        for step in 0..steps {
            let start = (ranks - rank) * 3_000_000 + step * 1000;
            let ready = 200 + extra_us(rank, step);
            let all_ready = 200 + (0..ranks).map(|rank| extra_us(rank, step)).max().unwrap();
            trace.step(step, start, 1000);
            trace.stream = 7;
            trace.kernel("gemm", start, start, ready + 30);
            trace.stream = 8;
            let kernel =
                trace.kernel("ncclDevKernel_AllReduce", start + 5, start + ready, all_ready - ready + TRANSFER_US);
            for (key, value) in
                [("Collective name", json!("allreduce")), ("In msg nelems", json!(512)), ("dtype", json!("BFloat16"))]
            {
                kernel[key] = value;
            }
        }
        trace
    };
    (0..ranks).map(of_rank).collect()
}

fn saved(traces: &[Trace]) -> Sandbox {
    let sandbox = Sandbox::new(Runtime::Pocl);
    traces.iter().enumerate().for_each(|(index, trace)| trace.save(&sandbox, &format!("job/{index}.json")));
    sandbox
}

fn distributed(traces: &[Trace]) -> Value {
    json_report(&saved(traces), &["job"])["distributed"].take()
}

#[test]
fn the_late_rank_is_found_although_the_clocks_disagree() {
    let traces = job(3, 4, |rank, _| if rank == 1 { 400 } else { 0 });
    let run = distributed(&traces);
    assert_eq!(
        run["late_rank"],
        json!({"rank": 1, "process": 1, "late_calls": 4, "matched_calls": 4, "delay_ns": 1_600_000})
    );
    let times = ["compute_ns", "overlap_ns", "communication_ns", "other_ns", "transfer_ns", "waiting_ns"];
    let [punctual, late] =
        [[800, 120, 1880, 1200, 400, 1600], [2400, 120, 280, 1200, 400, 0]].map(|us| us.map(|us| us * 1000));
    assert_eq!(columns(&run["ranks"], &times), json!([punctual, late, punctual]));
    assert_eq!(columns(&run["collectives"], &["rank", "name", "calls", "bytes"])[2], json!([2, "all_reduce", 4, 4096]));
    assert_eq!(columns(&run["steps"], &["rank", "step", "waiting_ns"])[3], json!([0, 3, 400_000]));
    let text = report(&saved(&traces), &["job"]);
    assert_contains(&text, "Rank 1 is late: it came last to 4 of 4 collectives");
    assert_contains(&text, "1 on node1");
}

#[test]
fn jitter_a_slow_start_and_taking_turns_make_no_rank_late() {
    let cases: [fn(u64, u64) -> u64; 3] = [
        |rank, _| rank * 10,
        |rank, step| if (rank, step) == (1, 0) { 600 } else { 0 },
        |rank, step| if rank == step % 2 { 400 } else { 0 },
    ];
    for (index, extra_us) in cases.into_iter().enumerate() {
        let run = distributed(&job(2, 6, extra_us));
        assert!(run["late_rank"].is_null() && run["ranks"][0]["unmatched_calls"] == 0, "case {index}: {run}");
    }
}

#[test]
fn a_rank_whose_trace_began_later_is_matched_by_its_steps() {
    let mut traces = job(2, 4, |rank, step| rank * step * 100);
    let first_step = traces[1].events.len() / 4;
    traces[1].events.drain(..first_step);
    assert_eq!(
        columns(&distributed(&traces)["ranks"], &["calls", "unmatched_calls", "transfer_ns", "waiting_ns"]),
        json!([[4, 1, 300_000, 600_000], [3, 0, 300_000, 0]])
    );
}

#[test]
fn one_rank_alone_cannot_tell_transfer_from_waiting() {
    let run = distributed(&job(2, 2, |rank, _| rank * 400)[..1]);
    assert_eq!(
        columns(&run["ranks"], &["collective_ns", "transfer_ns", "waiting_ns", "delay_ns"]),
        json!([[1_000_000, null, null, null]])
    );
}

#[test("basic")]
fn real_ranks_have_the_expected_overlap_and_sizes() {
    let (folder, expected) = expected_figures();
    let run = &json_report(&Sandbox::new(Runtime::Pocl), &[folder.join("two_ranks").to_str().unwrap()])["distributed"];
    for rank in 0..2 {
        let theirs = &expected["traces"][format!("two_ranks/rank{rank}.json.gz")]["nccl_by_name"];
        let of_two_steps_ns = |mean_us: &Value| (mean_us.as_f64().unwrap() * 2000.0) as u64;
        let [kernel_ns, communication_ns] =
            ["kernel", "communication"].map(|class| of_two_steps_ns(&theirs["mean_step_us"][class]));
        let overlap_ns = of_two_steps_ns(&theirs["mean_overlap_us"]);
        assert_eq!(
            columns(&run["ranks"], &["rank", "compute_ns", "overlap_ns", "communication_ns"])[rank],
            json!([rank, kernel_ns - overlap_ns, overlap_ns, communication_ns])
        );
        let theirs = &expected["two_ranks_distributed_view"]["ops"][format!("rank{rank}")]["rows"][0];
        let collectives = columns(&run["collectives"], &["rank", "name", "calls", "bytes"]);
        let all_reduce = json!([rank, "all_reduce", theirs[1], theirs[2]]);
        assert!(collectives.as_array().unwrap().contains(&all_reduce), "{collectives}");
    }
}
