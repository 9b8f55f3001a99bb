//! The tree of modules.

use serde_json::{Value, json};

use super::traces::*;
use crate::harness::*;

#[test]
fn a_module_has_its_own_time_its_childrens_and_that_of_its_backward_pass() {
    let mut trace = Trace::new();
    trace.python("nn.Module: Block_0", 0, 100);
    trace.operator("aten::add", 5, 10);
    trace.kernel("add", 6, 10, 3);
    for (start, number) in [(20, 7), (50, 8)] {
        trace.python("nn.Module: Linear_0", start, 25);
        *trace.operator("aten::linear", start + 2, 20) = json!({"Sequence number": number, "Fwd thread id": 0});
        trace.operator("aten::t", start + 3, 2);
        trace.kernel("gemm", start + 10, start + 12, 8);
    }
    trace.tid = 2;
    *trace.operator("LinearBackward0", 200, 30) = json!({"Sequence number": 8, "Fwd thread id": 1});
    trace.kernel("gemm", 210, 215, 17);

    let modules = &json_report(&trace.saved(), &["trace.json"])["modules"];
    assert_eq!(
        columns(modules, &["name", "parent", "calls", "operators"]),
        json!([["Block_0", null, 1, 1], ["Linear_0", 0, 2, 2]])
    );
    assert_eq!(
        columns(modules, &["self_host_ns", "total_host_ns", "self_device_ns", "total_device_ns", "backward_device_ns"]),
        json!([[40_000, 100_000, 3000, 19_000, 17_000], [10_000, 50_000, 16_000, 16_000, 17_000]])
    );
}

/// The plugin gives a trace's first module every call of the runtime that has no `External id`, even from outside it.
/// These are the µs of all such calls, on the host and on the device.
const STRAY_CALLS: [(&str, f64, f64); 4] = [
    ("GptOssForCausalLM_0", 40.954, 5.088),
    ("BertLMHeadModel_0", 11.91, 0.0),
    ("DistributedDataParallel_0", 37_881.601, 0.0),
    ("Sampler_0", 1608.072, 9673.987),
];

#[test("basic")]
fn the_outermost_modules_of_real_traces_have_the_plugins_figures() {
    let (folder, expected) = expected_figures();
    let (sandbox, mut compared) = (Sandbox::new(Runtime::Pocl), 0);
    for (file, expected) in expected["traces"].as_object().unwrap() {
        let Some(roots) = expected["plugin_normalised"]["root_modules"].as_array().filter(|roots| !roots.is_empty())
        else {
            continue;
        };
        let modules = json_report(&sandbox, &[folder.join(file).to_str().unwrap()])["modules"].take();
        // The plugin takes a checkpoint's second forward pass for new roots.
        for theirs in roots.iter().filter(|root| !root["name"].as_str().unwrap().starts_with("Sequential_")) {
            let is_same = |ours: &&Value| ours["name"] == theirs["name"] && ours["parent"].is_null();
            let ours = modules.as_array().unwrap().iter().find(is_same).unwrap();
            assert_eq!([&ours["calls"], &ours["operators"]], [&theirs["occurrences"], &theirs["operators"]], "{ours}");
            let strays = STRAY_CALLS.iter().find(|(name, ..)| theirs["name"] == *name);
            let (host_us, device_us) = strays.map_or((0.0, 0.0), |&(_, host_us, device_us)| (host_us, device_us));
            for (time, stray_us) in
                [("total_host", 0.0), ("self_host", -host_us), ("total_device", device_us), ("self_device", device_us)]
            {
                let right_us = theirs[format!("{time}_us")].as_f64().unwrap() - stray_us;
                let ours_us = ours[format!("{time}_ns")].as_f64().unwrap() / 1000.0;
                assert!((ours_us - right_us).abs() <= right_us * 0.001, "{time}: {ours} {theirs}");
                compared += 1;
            }
        }
    }
    assert_eq!(compared, 20);
}
