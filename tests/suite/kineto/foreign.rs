//! Other devices' and profilers' files are read, or refused by their names.

use std::fs;

use serde_json::json;

use crate::analysis::traces::*;
use crate::harness::*;

#[test("basic")]
fn a_real_trace_of_an_mtia_has_its_kernels_and_copies() {
    let trace = shared_data("kineto/mtia_inference.json.gz");
    let report = json_report(&Sandbox::new(Runtime::Pocl), &[trace.to_str().unwrap()]);
    assert_eq!(columns(&report["kernels"], &["name", "calls"]), json!([["merge", 36], ["pe_exe", 24], ["remote", 37]]));
    assert_eq!(report["kernels"][0]["total_ns"], 257_869_750);
    assert_eq!(
        report["transfers"].as_array().unwrap().iter().map(|row| row["calls"].as_u64().unwrap()).sum::<u64>(),
        877
    );
    assert_eq!(report["quality"]["unread_events"], 0);
}

#[test]
fn unitraces_commands_stand_on_their_calls() {
    let mut trace = Trace::new();
    let commands = [
        ("zeCommandListAppendLaunchKernel", "stencil[SIMD32 {64; 1; 1} {256; 1; 1}]"),
        ("zeCommandListAppendMemoryCopy", "zeCommandListAppendMemoryCopy(M2D)[4096]"),
        ("zeCommandListAppendBarrier", "zeCommandListAppendBarrier"),
    ];
    for ((call, command), id) in commands.into_iter().zip(1..) {
        trace.operator(call, 1_000 * id, 10);
        trace.push(json!({"ph": "s", "cat": format!("Flow_H2D_{id}"), "name": "dep", "pid": 100, "tid": 1, "ts": 1_000 * id, "id": id}));
        trace.push(json!({"ph": "X", "cat": "gpu_op", "name": command, "pid": 4_294_950_910_u32, "tid": u32::MAX, "ts": 1_000 * id + 30, "dur": 100 * id, "args": {"id": id.to_string()}}));
    }
    let sandbox = trace.saved();
    assert_eq!(
        sandbox.report("trace.json", "time", "folded"),
        "python;zeCommandListAppendLaunchKernel;-;[unknown file]_[G];stencil_[G] 100000\n\
         python;zeCommandListAppendMemoryCopy;-;[transfer]_[G];copy host to device_[G] 200000\n"
    );
    let report = json_report(&sandbox, &["trace.json"]);
    assert_eq!(json!([report["devices"][0]["device"], report["transfers"][0]["bytes"]]), json!([0, 4096]));
}

#[track_caller]
fn assert_refused_as(sandbox: &Sandbox, path: &str, words: &str) {
    let complaint = refusal(&mut sandbox.aiflame(&["report", path]), 1);
    assert_contains(&complaint, words);
    assert!(!complaint.contains("Ascend") && !complaint.contains("LD_PRELOAD"), "{complaint}");
}

#[test("basic")]
fn a_file_of_another_profiler_is_refused_by_its_name() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let event =
        |category: &str| json!({"ph": "X", "cat": category, "name": "x", "pid": 1, "tid": 1, "ts": 1, "dur": 1});
    let device = json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/device:GPU:0"}});
    for (name, text, words) in [
        ("profile.json", json!([event("Kernel"), event("Session")]).to_string(), "ONNX Runtime"),
        ("host.trace.json", json!({"traceEvents": [device, event("")]}).to_string(), "XLA"),
        ("other.json", json!([event("blink")]).to_string(), "1 of \"blink\""),
        ("report1.nsys-rep", "NVIDIA Tegra Profiler Report".into(), "Nsight Systems"),
        ("results.stats.csv", "\"Name\",\"Calls\",\"TotalDurationNs\"\nk,1,2\n".into(), "rocprof"),
    ] {
        let folder = name.replace('.', "-");
        fs::create_dir(sandbox.path(&folder)).unwrap();
        fs::write(sandbox.path(&folder).join(name), text).unwrap();
        assert_refused_as(&sandbox, &format!("{folder}/{name}"), words);
        assert_refused_as(&sandbox, &folder, words);
    }
    let folder = shared_data("others");
    for (name, words) in [
        ("nsys_h100_two_gpus.sqlite.gz", "Nsight Systems"),
        ("rocprofv3_mi350_results.json.gz", "rocprof,"),
        ("rocprofv3_pc_sampling_stochastic.csv", "rocprof,"),
        ("jax_mi300.xplane.pb.gz", "XLA"),
    ] {
        assert_refused_as(&sandbox, folder.join(name).to_str().unwrap(), words);
    }
}
