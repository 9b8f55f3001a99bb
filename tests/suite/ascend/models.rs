//! Offline models and graphs. The test library fails any event of ours on a stream that is not running its work.

use super::toolkit::*;

const GRAPH_NS: u64 = MATMUL_NS + 200_000 + ADD_NS;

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
fn a_run_that_blocks_is_one_launch_and_one_wait() {
    let sandbox = run("blocking_model", BY_EVENTS);
    assert_stacks(&sandbox.folded("launches"), &[(format!("blocking_model;aclmdlExecute;{}", kernel("resnet.om")), 2)]);
    let time_ns = sandbox.folded("time").total();
    assert!(time_ns >= 2_000_000);
    assert_stacks(&sandbox.folded("wait"), &[("blocking_model;aclmdlExecute", time_ns)]);
}

#[test]
fn launches_into_a_model_do_not_count_until_it_runs() {
    for variables in [BY_EVENTS, &[]] {
        assert_work(&run("built", variables), &[("built;rtModelExecute", "[graph]", 1, ADD_NS + MATMUL_NS)]);
    }
}

#[test]
fn a_replay_is_one_launch_by_events_and_neither_capture_nor_update_is_touched() {
    let expected = [
        ("replay;decode;aclmdlRIExecuteAsync", "[graph]", 3, GRAPH_NS),
        ("replay;verify;aclmdlRIExecuteAsync", "[graph]", 1, GRAPH_NS),
    ];
    assert_work(&run("capture replay destroy", BY_EVENTS), &expected);
}

#[test]
fn mspti_puts_a_graphs_kernels_under_their_replay_and_their_capture() {
    let nodes = [
        ("multiply;aclnnMatmul", "TransData", LAYOUT_NS),
        ("multiply;aclnnMatmul", "MatMulV2", PRODUCT_NS),
        ("reduce;HcclAllReduce", "hcom_allReduce", 200_000),
        ("add;aclnnAdd", "Add", ADD_NS),
    ];
    let stacks = [("decode", 6), ("verify", 2)].map(|(site, count)| {
        nodes.map(|(node, name, ns)| {
            (format!("replay;{site};aclmdlRIExecuteAsync;[graph capture];capture;{node}"), name, count, ns)
        })
    });
    let expected: Vec<_> =
        stacks.as_flattened().iter().map(|(stack, name, count, ns)| (&**stack, *name, *count, *ns)).collect();
    // The second graph has the first one's handle.
    assert_work(&run("capture replay destroy capture replay destroy", &[]), &expected);
}
