//! Offline models and graphs. The test library fails any event of ours on a stream that is not running its work.

use super::toolkit::*;
use crate::harness::*;

const GRAPH_NS: u64 = MATMUL_NS + 200_000 + ADD_NS;
const DECODE: &str = "replay;decode;aclmdlRIExecuteAsync";
const VERIFY: &str = "replay;verify;aclmdlRIExecuteAsync";
const WHOLE_REPLAYS: [(&str, &str, u64, u64); 2] = [(DECODE, "[graph]", 3, GRAPH_NS), (VERIFY, "[graph]", 1, GRAPH_NS)];

/// Of so many times the case `replay`. Of an exchange in a graph, MSPTI has only the kernel.
pub fn replayed_kernels(times: u64) -> Vec<(&'static str, &'static str, u64, u64)> {
    let kernels =
        [("TransData", LAYOUT_NS), ("MatMulV2", PRODUCT_NS), ("RunAicpuRpcSrvLaunch", 100_000), ("Add", ADD_NS)];
    [(DECODE, 3), (VERIFY, 1)].map(|(stack, count)| kernels.map(|(name, ns)| (stack, name, count * times, ns))).concat()
}

#[test]
fn a_run_of_a_model_is_one_launch_by_events() {
    let expected = [
        ("models;infer;aclmdlExecuteAsync", "resnet.om", 2, 1_000_000),
        ("models;infer_again;aclmdlExecuteAsync", "resnet.om", 1, 1_000_000),
    ];
    assert_work(&run("models", BY_EVENTS), &expected);
    assert_work(&old().run_as("lazy", "models", &[]).0, &expected);
}

#[test]
fn mspti_gives_each_run_of_a_model_its_own_kernels() {
    let runs = [
        ("models;infer;aclmdlExecuteAsync", 2),
        ("models;infer_again;aclmdlExecuteAsync", 1),
        ("blocking_model;aclmdlExecute", 2),
    ];
    let expected = runs.map(|(stack, count)| [(stack, "Conv2D", count, 800_000), (stack, "MaxPool", count, 200_000)]);
    assert_work(&run("models blocking_model", &[]), expected.as_flattened());
}

#[test]
fn a_models_kernels_all_count_although_mspti_times_them_before_it_was_made() {
    for (case, time_ns) in [("models", 3_000_000), ("blocking_model", 2_000_000), ("built", ADD_NS + MATMUL_NS)] {
        for early_ns in ["900000", "5000000"] {
            let sandbox = run(case, &[("SIM_MSPTI_EARLY_NS", early_ns)]);
            assert_eq!(sandbox.folded("time").total(), time_ns, "{case}, {early_ns} ns early");
        }
    }
}

#[test]
fn a_run_that_blocks_is_one_launch_and_one_wait() {
    let sandbox = run("blocking_model", BY_EVENTS);
    assert_stacks(&sandbox.folded("launches"), &[(format!("blocking_model;aclmdlExecute;{}", kernel("resnet.om")), 2)]);
    let time_ns = sandbox.folded("time").total();
    assert!(time_ns >= 2_000_000);
    assert_stacks(&sandbox.folded("wait"), &[("blocking_model;aclmdlExecute", time_ns)]);
}

#[test]
fn launches_into_a_model_do_not_count_until_it_runs() {
    let stack = "built;rtModelExecute";
    assert_work(&run("built", BY_EVENTS), &[(stack, "[graph]", 1, ADD_NS + MATMUL_NS)]);
    assert_work(
        &run("built", &[]),
        &[(stack, "Add", 1, ADD_NS), (stack, "TransData", 1, LAYOUT_NS), (stack, "MatMulV2", 1, PRODUCT_NS)],
    );
}

#[test]
fn a_replay_is_one_launch_by_events_and_neither_capture_nor_update_is_touched() {
    assert_work(&run("capture replay destroy", BY_EVENTS), &WHOLE_REPLAYS);
}

#[test]
fn mspti_puts_a_graphs_kernels_under_each_replay_whichever_thread_captured_it() {
    // The second graph has the first one's handle and stream, and a later stream has that number too.
    let sandbox = run("capture replay destroy capture_elsewhere replay destroy ordered", &[]);
    let eager = [
        ("ordered;multiply;aclnnMatmul", "TransData", 100, LAYOUT_NS),
        ("ordered;multiply;aclnnMatmul", "MatMulV2", 100, PRODUCT_NS),
        ("ordered;add;aclnnAdd", "Add", 1, ADD_NS),
    ];
    assert_work(&sandbox, &[&replayed_kernels(2)[..], &eager].concat());
}

#[test]
fn events_take_over_where_cann_does_not_tell_a_graphs_streams() {
    let (sandbox, runtime) = (sandbox(), current().0.join("no-graph-streams/libacl_rt.so"));
    let preload = format!("{} {}", library().display(), runtime.display());
    let output = succeed(current().app(&sandbox, "lazy", "capture_elsewhere replay").env("LD_PRELOAD", preload));
    assert_contains(&stderr(&output), "CANN does not say which streams");
    assert_work(&sandbox, &WHOLE_REPLAYS);
}
