//! Frameworks' own collectives are communication, and are matched among the ranks that make them together.

use serde_json::{Value, json};

use super::traces::*;
use crate::harness::*;

/// Five steps of 10 ms: a product of `computing` µs, then a kernel that ends 9.1 ms into the step.
pub fn rank_with(mut trace: Trace, computing: u64, [operator, kernel]: [&str; 2]) -> Trace {
    for step in 0..5 {
        let start = 10_000 * step;
        trace.step(step, start, 10_000);
        trace.operator("aten::mm", start + 10, 20);
        trace.kernel("product", start + 15, start + 100, computing);
        trace.operator(operator, start + 50, 20);
        trace.kernel(kernel, start + 55, start + 100 + computing, 9_000 - computing);
    }
    trace
}

fn two_ranks(names: [&str; 2], flags: &[&str]) -> Value {
    let sandbox = Sandbox::new(Runtime::Pocl);
    rank_with(Trace::of_rank(0), 2_000, names).save(&sandbox, "job/0.json");
    rank_with(Trace::of_rank(1), 8_000, names).save(&sandbox, "job/1.json");
    json_report(&sandbox, &[&["job"], flags].concat())["distributed"].take()
}

#[test]
fn a_collective_is_known_by_its_name_by_its_operator_or_by_the_flag() {
    let nccl = two_ranks(["c10d::allreduce_", "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"], &[]);
    assert_eq!(columns(&nccl["ranks"], &["communication_ns"]), json!([[35_000_000], [5_000_000]]));
    assert_eq!(nccl["late_rank"]["rank"], 1);
    for names in [
        ["vllm::moe_forward", "void aiter::cross_device_reduce_1stage<half, 2>(aiter::RankData*)"],
        ["_C_custom_ar::all_reduce", "peer_sum"],
    ] {
        assert_eq!(two_ranks(names, &[]), nccl, "{names:?}");
    }
    let unknown = ["my::exchange", "peer_sum"];
    assert_eq!(two_ranks(unknown, &[])["late_rank"], Value::Null);
    assert_eq!(two_ranks(unknown, &["--collective", "^peer_"])["ranks"], nccl["ranks"]);
}

#[test]
fn a_batch_of_sends_and_receives_is_matched_with_no_other_ranks() {
    let send_recv = "ncclDevKernel_SendRecv";
    for batch in ["nccl:batch_op_issue", "nccl:coalesced"] {
        let job = two_ranks([batch, send_recv], &[]);
        assert_eq!(job["late_rank"], Value::Null, "{batch}");
        assert_eq!(
            columns(&job["collectives"], &["name", "unmatched_calls"]),
            json!([["send_recv", 5], ["send_recv", 5]])
        );
    }
    for names in [["nccl:all_to_all", send_recv], ["nccl:coalesced", "ncclDevKernel_AllGather_RING_LL"]] {
        assert_eq!(two_ranks(names, &[])["late_rank"]["rank"], 1, "{names:?}");
    }
}

#[test]
fn the_flag_must_match_a_kernel() {
    let sandbox = rank_with(Trace::new(), 2_000, ["f", "g"]).saved();
    let complaint = refusal(&mut sandbox.aiflame(&["report", "trace.json", "--collective", "ring"]), 1);
    assert_contains(&complaint, "--collective matches no kernel");
}

#[test]
fn only_a_kernel_that_collectives_alone_launch_is_taken_for_one() {
    let mut trace = Trace::new();
    let launches = [
        ("c10d::allgather_", vec!["pack", "ncclDevKernel_AllGather"]),
        ("symm_mem::barrier", vec!["spin", "shared"]),
        ("aten::add", vec!["shared"]),
        ("LinearWithReduceScatterBackward", vec!["nvjet_tss_128x256"]),
        ("vllm::fused_allreduce_rms", vec!["rms_norm"]),
    ];
    for ((operator, kernels), start) in launches.into_iter().zip((0..).step_by(100)) {
        trace.operator(operator, start, 50);
        kernels
            .into_iter()
            .zip((start + 10..).step_by(10))
            .for_each(|(kernel, at)| _ = trace.kernel(kernel, at, at + 2, 5));
    }
    // As a graph replays it.
    trace.kernel("spin", 1_000, 1_002, 5);
    let report = json_report(&trace.saved(), &["trace.json"]);
    let communicating = report["kernels"].as_array().unwrap().iter().filter(|kernel| kernel["communication"] == true);
    assert_eq!(
        columns(&communicating.cloned().collect(), &["name", "calls"]),
        json!([["spin", 2], ["ncclDevKernel_AllGather", 1]])
    );

    trace.header["distributedInfo"] = json!({"rank": 0, "world_size": 1});
    assert_eq!(json_report(&trace.saved(), &["trace.json"])["kernels"][1]["communication"], false);
}

#[test]
fn kernels_that_name_no_group_or_a_hash_are_matched_only_among_ranks_that_wait_for_each_other() {
    check_two_stages(|_| None);
    check_two_stages(|_| Some("f".repeat(40)));
    check_two_stages(|rank| Some(format!("{rank:040}")));
}

fn check_two_stages(group_of: impl Fn(u64) -> Option<String>) {
    let sandbox = Sandbox::new(Runtime::Pocl);
    // Two stages of a pipeline, each with its own pace. In each, the second rank comes later.
    for (rank, pace, duration) in [(0, 1_000, 300), (1, 1_000, 100), (2, 1_700, 180), (3, 1_700, 20)] {
        let mut trace = Trace::of_rank(rank);
        (1..=20).for_each(|call| {
            _ = trace.kernel("one_shot_all_reduce", call * pace - 400, call * pace - duration, duration)
        });
        for kernel in trace.events.iter_mut().filter(|event| event["cat"] == "kernel") {
            kernel["args"]["Collective name"] = "allreduce".into();
            kernel["args"]["Process Group Name"] = group_of(rank).into();
        }
        trace.save(&sandbox, &format!("job/{rank}.json"));
    }
    let run = &json_report(&sandbox, &["job"])["distributed"];
    // Rank 3 delays its own peer nearly as much, which is no reason to doubt rank 1.
    assert_eq!(run["late_rank"]["rank"], 1);
    let expected = json!([[2_000_000, 4_000_000], [2_000_000, 0], [400_000, 3_200_000], [400_000, 0]]);
    assert_eq!(columns(&run["ranks"], &["transfer_ns", "waiting_ns"]), expected);
}

#[test("basic")]
fn the_all_reduce_of_a_real_server_is_communication() {
    let trace = shared_data("kineto/b200_llm_eager_stack.json.gz");
    let report = json_report(&Sandbox::new(Runtime::Pocl), &[trace.to_str().unwrap()]);
    let kernels = report["kernels"].as_array().unwrap().iter().filter(|kernel| kernel["communication"] == true);
    let shares = Vec::from_iter(kernels.map(|kernel| (kernel["share"].as_f64().unwrap() * 1000.0).round()));
    assert_eq!(shares, [183.0, 2.0]);
    assert_eq!(
        columns(&report["distributed"]["collectives"], &["name", "calls"]),
        json!([["all_reduce", 73], ["all_gather", 1]])
    );
}

#[test]
fn groups_of_one_machine_that_keep_the_same_pace_are_told_apart_by_its_clock() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    for (rank, later, duration) in [(0, 0, 6_000), (1, 0, 100), (2, 3_000, 1_000), (3, 3_000, 1_000)] {
        let mut trace = Trace::of_rank(rank);
        trace.header["host_name"] = "node".into();
        for end in (1..=20).map(|call| 10_000 * call + later) {
            trace.kernel("one_shot_all_reduce", end - 7_000, end - duration, duration);
        }
        trace.save(&sandbox, &format!("job/{rank}.json"));
    }
    let ranks = &json_report(&sandbox, &["job"])["distributed"]["ranks"];
    assert_eq!(columns(ranks, &["waiting_ns"]), json!([[118_000_000], [0], [0], [0]]));
}
