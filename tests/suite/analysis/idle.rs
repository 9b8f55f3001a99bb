//! Idle time is charged to nothing that was not under way, and advice promises no more than the input shows.

use serde_json::{Value, json};

use super::traces::*;
use crate::harness::*;

/// Ten rounds of an operator with a kernel, `gap` µs apart.
fn rounds(trace: &mut Trace, first: u64, gap: u64) {
    for start in (0..10).map(|round| first + round * (100 + gap)) {
        trace.operator("aten::to", start, 20);
        trace.kernel("work", start + 10, start + 15, 85);
    }
}

fn advice(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    columns(&json_report(sandbox, arguments)["advice"], &["rule", "saving_ns"])
}

#[test]
fn time_that_nothing_covers_is_unknown_host_code_under_the_frames_around_it() {
    let mut trace = Trace::new();
    trace.range("epoch", 0, 46_000);
    rounds(&mut trace, 0, 5_000);
    let sandbox = trace.saved();
    let idle = Folded::parse(&sandbox.report("trace.json", "idle", "folded"));
    assert_eq!(idle.weight(&["python;epoch;[unknown host code]"]), 45_000_000);
    assert_eq!(idle.weight(&["aten::to"]), 150_000);
    assert_eq!(advice(&sandbox, &["trace.json"]), json!([["host-code", 45_000_000]]));
}

#[test]
fn one_long_gap_promises_nothing_and_names_the_time_without_it() {
    let mut trace = Trace::new();
    trace.operator("aten::empty", 0, 1_000_000);
    trace.host("cuda_runtime", "cudaMalloc", 10, 999_000);
    rounds(&mut trace, 1_000_000, 0);
    let sandbox = trace.saved();
    assert_eq!(advice(&sandbox, &["trace.json"]), json!([["long-gap", null]]));
    let item = &json_report(&sandbox, &["trace.json"])["advice"][0];
    assert_eq!(item["evidence"]["call"], "cudaMalloc");
    assert_contains(item["action"].as_str().unwrap(), "`--time 1.000015..`");
    assert_eq!(advice(&sandbox, &["trace.json", "--time", "1.000015.."]), json!([]));
}

#[test("basic")]
fn the_advice_on_real_traces_is_what_they_show() {
    let (data, sandbox) = (shared_data(""), Sandbox::new(Runtime::Pocl));
    let first = |path: &str| json_report(&sandbox, &[data.join(path).to_str().unwrap()])["advice"][0].take();
    for (path, rule, words) in [
        (
            "kineto/mi300_sglang_graph_decode.json.gz",
            "long-gap",
            "one blocking copy, `hipMemcpyWithStream` in `aten::copy_`",
        ),
        ("kineto/a100_alexnet_sync.json.gz", "long-gap", "`cudaDeviceGetStreamPriorityRange`"),
        ("kineto/a100_triton_driver_launch.json.gz", "long-gap", "After the device's last work"),
        ("kineto/cpu_only_gloo.json.gz", "communication", "whether computing ran beside it is unknown"),
        ("ascend/msprof_export", "long-gap", "One gap"),
    ] {
        let item = first(path);
        assert_eq!(json!([item["rule"], item["saving_ns"]]), json!([rule, null]), "{path}");
        assert_contains(item["finding"].as_str().unwrap(), words);
    }
    assert_eq!(
        first("kineto/mi300_sglang_graph_decode.json.gz")["evidence"]["in_call_ns"].as_u64().unwrap() / 1000,
        463_063
    );
    assert_contains(first("ascend/level2_rank0")["action"].as_str().unwrap(), "Sending less would gain little");
}

#[test]
fn steps_are_made_by_an_exact_name_else_by_a_pattern() {
    let mut trace = Trace::new();
    for (name, start) in
        ["run[prefill n=9]", "run[decode n=1]", "run[decode n=2]", "a.b", "a_b"].into_iter().zip((0..).step_by(100))
    {
        trace.range(name, start, 90);
        trace.kernel("work", start + 1, start + 2, 50);
    }
    let sandbox = trace.saved();
    let steps = |name| json_report(&sandbox, &["trace.json", "--step-on", name])["step_times"]["steps"].take();
    assert_eq!([r"run\[decode", "run[decode n=1]", "a.b", "a.?b"].map(steps), [2, 1, 1, 2]);
    let complaint = refusal(&mut sandbox.aiflame(&["report", "trace.json", "--step-on", "run[decode"]), 1);
    assert_contains(&complaint, "that is no regular expression");
}
