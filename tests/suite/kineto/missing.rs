//! What a trace lacks, or has in a form that is not understood, is counted, and no advice rests on it.

use serde_json::{Value, json};

use crate::analysis::traces::*;
use crate::harness::*;

/// Ten steps that each replay a graph and wait for it. Only those that `is_seen` chooses have its kernel.
fn replays(is_seen: impl Fn(u64) -> bool) -> Trace {
    let mut trace = Trace::new();
    for step in 0..10 {
        let start = 10_000 * step;
        trace.step(step, start, 10_000);
        trace.kernel("sample", start + 10, start + 20, 50);
        if is_seen(step) {
            trace.kernel("layers", start + 100, start + 200, 9_000);
        } else {
            trace.host("cuda_runtime", "cudaGraphLaunch", start + 100, 1)["correlation"] = (1_000 + step).into();
        }
        trace.host("cuda_runtime", "cudaStreamSynchronize", start + 250, 9_000);
        trace.kernel("append", start + 9_300, start + 9_310, 650);
    }
    trace
}

fn verdict(report: &Value) -> Value {
    json!([report["quality"]["launches_without_kernels"], report["devices"][0]["utilisation"], report["advice"]])
}

#[test]
fn launches_without_kernels_leave_the_devices_time_unknown() {
    assert_eq!(verdict(&json_report(&replays(|_| true).saved(), &["trace.json"])), json!([0, 0.97, []]));
    let sandbox = replays(|step| step == 9).saved();
    assert_eq!(verdict(&json_report(&sandbox, &["trace.json"])), json!([9, null, []]));
    let idle = Folded::parse(&sandbox.report("trace.json", "idle", "folded"));
    assert_eq!(idle.weight(&["[unknown: the input lacks some work]"]), 83_610_000);
    assert_contains(&report(&sandbox, &["trace.json"]), "For 83.6% of the time it is unknown whether kernels ran");

    let mut trace = Trace::new();
    trace.operator("aten::mm", 0, 50);
    trace.host("cuda_runtime", "cudaLaunchKernel", 10, 5)["correlation"] = 1.into();
    assert!(report(&trace.saved(), &["trace.json"]).starts_with("The device time is unknown"));
}

#[test]
fn a_graphs_capture_lacks_no_kernel_and_needs_no_larger_batch() {
    let mut trace = Trace::new();
    for (round, start) in (0..4).zip((0..).step_by(5_000)) {
        trace.operator("aten::fill_", start, 4_000);
        trace.kernel("fill", start + 1, start + 5, 5);
        trace.host("cuda_runtime", "cudaStreamBeginCapture", start + 100, 5);
        trace.host("cuda_runtime", "cudaLaunchKernel", start + 200, 5)["correlation"] = (1_000 + round).into();
        trace.host("cuda_runtime", "cudaStreamEndCapture", start + 3_900, 5);
    }
    let report = json_report(&trace.saved(), &["trace.json"]);
    assert_eq!(json!([report["quality"]["launches_without_kernels"], report["advice"]]), json!([0, []]));
    assert_contains(report["quality"]["notes"][0].as_str().unwrap(), "the capture of a graph");
}

#[test]
fn a_kernel_without_a_timestamp_is_counted_and_has_no_time() {
    for timestamp in [json!(0), Value::Null] {
        let mut trace = Trace::new();
        trace.kernel("work", 5_000_000, 5_000_010, 1_000);
        trace.kernel("work", 5_000_005, 0, 0);
        trace.events.last_mut().unwrap()["ts"] = timestamp;
        let report = json_report(&trace.saved(), &["trace.json"]);
        assert_eq!(columns(&report["kernels"], &["calls", "mean_ns"]), json!([[2, 1_000_000]]));
        assert_eq!(
            json!([report["quality"]["untimed_launches"], report["processes"][0]["timeline"]["end_ns"]]),
            json!([1, 1_010_000])
        );
    }
}

#[test]
fn device_events_of_an_unknown_category_are_counted_and_are_no_idle_time() {
    let mut trace = replays(|_| true);
    trace.events.iter_mut().filter(|event| event["name"] == "layers").for_each(|event| event["cat"] = "tpu_op".into());
    let report = json_report(&trace.saved(), &["trace.json"]);
    assert_eq!(
        json!([report["quality"]["unread_events"], report["devices"][0]["utilisation"], report["advice"]]),
        json!([10, null, []])
    );
    assert_contains(report["quality"]["notes"][0].as_str().unwrap(), "10 of \"tpu_op\"");
}

#[test]
fn quotes_that_are_not_escaped_stay_in_a_name() {
    let names = [
        r#"{"size": "large"}(3): run"#,
        r#"say "hi""#,
        r#"{"a": "x", "b": ["y", "z"]}"#,
        r#"5" disk, "x": 1"#,
        r#"{"a": {"b": "c"}, "k": "v", "id": 3}"#,
    ];
    let (sandbox, mut trace) = (Sandbox::new(Runtime::Pocl), Trace::new());
    for (index, start) in (0..names.len()).zip((0..).step_by(100)) {
        trace.range(&format!("NAME{index}"), start, 90 - index as u64)["kwargs"] = json!({"mode": "NAME1"});
        trace.kernel("work", start + 1, start + 2, 50);
    }
    let document = json!({"traceEvents": trace.events});
    for clean in [document.to_string(), format!("{document:#}")] {
        let text =
            names.iter().enumerate().fold(clean, |text, (index, name)| text.replace(&format!("NAME{index}"), name));
        std::fs::write(sandbox.path("trace.json"), text).unwrap();
        let report = json_report(&sandbox, &["trace.json"]);
        assert_eq!(columns(&report["ranges"], &["name"]), json!(names.map(|name| [name])));
        assert_eq!(report["kernels"][0]["calls"], 5);
    }
}

#[test]
fn a_row_of_msprofs_without_a_name_is_counted_unless_it_ran_on_no_core() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let table = "Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)\n\
        N/A,N/A,PLACE_HOLDER_SQE,1000.0,0.02\nScale,Scale,AI_CORE,1100.0,60\nN/A,N/A,AI_CORE,1200.0,40\n";
    std::fs::write(sandbox.path("op_summary.csv"), table).unwrap();
    let report = json_report(&sandbox, &["op_summary.csv"]);
    assert_eq!(
        columns(&report["kernels"], &["name", "total_ns"]),
        json!([["Scale", 60_000], ["[unnamed kernel]", 40_000]])
    );
    assert_contains(report["quality"]["notes"][0].as_str().unwrap(), "left out 1 of the kernel table's rows");
}
