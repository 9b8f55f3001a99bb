//! A real PyTorch, with a stand-in for torch_npu and its queue thread.

use super::toolkit::*;
use crate::harness::*;

const SCRIPT: &str = "tests/programs/ascend/train.py";
const BEGIN_SYMBOL: &str = "-DBEGIN_SYMBOL=\"_ZN2at14RecordFunction6beforeESt7variantIJSt17basic_string_viewIcSt11char_traitsIcEESt17\
    reference_wrapperIKN3c1014FunctionSchemaEEEEl\"";

fn train(way: &str, variables: &[(&str, &str)]) -> (Sandbox, String) {
    let (sandbox, core) = (sandbox(), dependency("pytorch/lib/libtorch_cpu.so"));
    let flags = ["-shared", "-fPIC", "-Wno-unused-parameter", BEGIN_SYMBOL, core.to_str().unwrap()];
    let plug_in = sandbox.compile("ascend/torch_npu", "libtorch_npu.so", &flags);
    let mut python = sandbox.preloaded(dependency("pytorch/bin/python"));
    python.arg(project(SCRIPT)).arg(plug_in).arg(way).env("LD_LIBRARY_PATH", &current().0);
    let messages = stderr(&succeed(python.envs(variables.iter().copied())));
    (sandbox, messages)
}

fn line(function: &str, comment: &str) -> String {
    let source = std::fs::read_to_string(project(SCRIPT)).unwrap();
    let index = source.lines().position(|line| line.ends_with(&format!("# {comment}"))).unwrap();
    format!("py::{function} (train.py:{})", index + 1)
}

/// Over the script's two steps. Returns the time of its one launch that nothing announces.
fn assert_lines(time: &Folded) -> u64 {
    let lines = [
        ("load", "upload", 8000),
        ("Block.forward", "first sum", ADD_NS),
        ("Block.forward", "second sum", ADD_NS),
        ("Product.forward", "forward product", MATMUL_NS),
        ("Product.backward", "backward product", MATMUL_NS),
        ("attend", "fused", 70_000),
        ("attend", "bias", ADD_NS),
        ("attend", "attention", 140_000),
        ("<module>", "exchange", 1_000_000),
        ("mismatch", "duplicate", 20_000),
        ("mismatch", "after a lost task", ADD_NS),
        ("mismatch", "after a strange launch", MATMUL_NS),
    ];
    let found = lines.map(|(function, comment, _)| (function, comment, time.weight(&[&line(function, comment)]) / 2));
    assert_eq!(found, lines, "{time:#?}");
    assert_eq!(time.weight(&["nn.Module: Block"]), 2 * (2 * ADD_NS + 2 * MATMUL_NS));
    assert_eq!(time.weight(&["[backward]", "Product", "ProductBackward"]), 2 * MATMUL_NS);
    time.total() - 2 * lines.iter().map(|line| line.2).sum::<u64>()
}

#[test]
fn launches_of_the_queue_thread_stand_on_the_lines_that_enqueued_them() {
    for variables in [BY_EVENTS, &[]] {
        let (sandbox, messages) = train("queued", variables);
        let time = sandbox.folded("time");
        let strange_ns = 2 * (PRODUCT_NS + ADD_NS);
        assert_eq!((assert_lines(&time), time.weight(&["consume;run;aclnnAddmm"])), (strange_ns, strange_ns));
        assert_contains(&messages, "could not be matched");
        assert_eq!(time.weight(&["PagedAttentionOperation;[task queue, by order];aclrtLaunchKernel"]), 280_000);
        assert_eq!(time.weight(&["[task queue]"]), time.total() - strange_ns - 280_000);
        let report = sandbox.json();
        let product = report["operators"].as_array().unwrap().iter().find(|row| row["name"] == "Product").unwrap();
        assert_eq!(product["total_device_ns"], 2 * MATMUL_NS);
    }
}

#[test]
fn without_the_queue_launches_stand_on_the_same_lines() {
    let (sandbox, messages) = train("inline", &[]);
    let time = sandbox.folded("time");
    assert_eq!(assert_lines(&time), time.weight(&["aten::unknown", "aclnnAddmm"]));
    assert!(!messages.contains("could not be matched") && time.weight(&["[task queue]"]) == 0, "{messages}");
}
