//! Real traces give the figures of PyTorch's TensorBoard plugin, wherever that is right.

use std::fs;

use serde_json::Value;

use super::traces::{expected_figures, json_report};
use crate::harness::*;

/// Their runtime calls name operators that do not hold them, or none, and the plugin goes by that.
const WRONG_EXTERNAL_IDS: [&str; 4] = [
    "a100_alexnet_sync.json.gz",
    "a100_async_flows_rank3.json.gz",
    "two_ranks/rank0.json.gz",
    "two_ranks/rank1.json.gz",
];
/// The plugin gives it a step of negative length.
const WITHOUT_HOST_EVENTS: &str = "mi210_gpu_only.json.gz";
/// Where the plugin is wrong, the right figure in µs, summed from the trace's events apart from the importer.
const CORRECTIONS: [(&str, &str, &str, f64); 3] = [
    // It takes off a range, and then again the 70.04 µs of calls in that range.
    ("mi300_resnet_ddp_stack.json.gz", "record_param_comms", "self_host", 96.561),
    // It adds a copy to the copy around it, and gets twice the trace's length.
    ("mi300_sglang_graph_decode.json.gz", "aten::copy_", "total_host", 463_127.005),
    ("mi300_sglang_graph_decode.json.gz", "aten::copy_", "total_device", 23.51),
];
/// The plugin reads none of its device's events.
const OF_AN_MTIA: &str = "mtia_inference.json.gz";
/// The plugin takes a server's own all-reduce for computing. Its kernels come to so many µs in the trace's events.
const ALL_REDUCE: (&str, f64) = ("b200_llm_eager_stack.json.gz", 2_119.548);
/// The plugin counts an occupancy of 0, which means unknown. These are the means of the others, from the traces' events.
/// The B200's is known for under half of the time.
const OCCUPANCY_PERCENT: [(&str, Option<f64>); 7] = [
    ("a100_alexnet_sync.json.gz", Some(46.2655)),
    ("a100_async_flows_rank3.json.gz", Some(39.0358)),
    ("b200_llm_eager_stack.json.gz", None),
    ("h100_bert_stack_memory.json.gz", Some(6.1784)),
    ("two_ranks/rank0.json.gz", Some(23.1161)),
    ("two_ranks/rank1.json.gz", Some(27.5558)),
    ("v100_resnet50_workers0.pt.trace.json.gz", Some(49.3955)),
];
const CLASSES: [&str; 9] =
    ["kernel", "memcpy", "memset", "communication", "runtime", "dataloader", "cpu_exec", "other", "total"];

#[derive(Default)]
struct Comparison {
    compared: usize,
    misses: Vec<String>,
}

impl Comparison {
    /// Within 0.1%, or the rounding of the expected figure.
    fn check(&mut self, what: String, ours: Option<f64>, theirs: &Value, rounding: f64) {
        let (ours, theirs) = (ours.unwrap_or(0.0), theirs.as_f64().unwrap_or(0.0));
        self.compared += 1;
        if (ours - theirs).abs() > (theirs.abs() * 0.001).max(rounding) {
            self.misses.push(format!("{what}: {ours}, not {theirs}"));
        }
    }

    fn check_time(&mut self, what: String, ours_ns: &Value, theirs_us: &Value) {
        self.check(what, ours_ns.as_f64().map(|ns| ns / 1000.0), theirs_us, 0.002)
    }

    fn steps(&mut self, file: &str, report: &Value, expected: &Value) {
        let (steps, plugin) = (list(&report["steps"]), &expected["plugin_normalised"]);
        assert_eq!(Value::from_iter(steps.iter().map(|step| step["step"].to_string())), plugin["step_names"], "{file}");
        let mean = |key: &str| {
            Some(steps.iter().filter_map(|step| step[key].as_f64()).sum::<f64>() / 1000.0 / steps.len() as f64)
        };
        let by_name = &expected["nccl_by_name"];
        for class in CLASSES {
            let key = format!("{class}_ns");
            if let Some(mean_us) = by_name["mean_step_us"].get(class) {
                let moved_us = match class {
                    "kernel" if file == ALL_REDUCE.0 => -ALL_REDUCE.1,
                    "communication" if file == ALL_REDUCE.0 => ALL_REDUCE.1,
                    _ => 0.0,
                };
                let mean_us = mean_us.as_f64().map(|us| us + moved_us).into();
                self.check(format!("{file}: mean {class}"), mean(&key), &mean_us, 0.002);
                continue;
            }
            for (step, theirs) in steps.iter().zip(list(&plugin["per_step_us"])) {
                self.check_time(format!("{file}: step {} {class}", step["step"]), &step[&key], &theirs[class]);
            }
        }
        if by_name.is_object() {
            self.check(format!("{file}: overlap"), mean("overlap_ns"), &by_name["mean_overlap_us"], 0.002);
        }
    }

    fn devices(&mut self, file: &str, report: &Value, plugin: &Value) {
        for (number, theirs) in plugin["devices"].as_object().into_iter().flatten() {
            let ours = list(&report["devices"])
                .iter()
                .find(|device| device["device"].as_u64() == number.parse().ok())
                .unwrap();
            for key in ["utilisation", "sm_efficiency"] {
                self.check(format!("{file}: {key}"), ours[key].as_f64(), &theirs[key], 1e-6);
            }
            let correction = OCCUPANCY_PERCENT.iter().find(|of| of.0 == file);
            let theirs = correction.map_or(theirs["occupancy_percent"].clone(), |of| of.1.into());
            let occupancy_percent = ours["occupancy"].as_f64().map(|share| share * 100.0);
            self.check(format!("{file}: occupancy"), occupancy_percent, &theirs, 1e-4);
        }
    }

    /// By rank, as our names leave out the return type and the parameters.
    fn kernels(&mut self, file: &str, report: &Value, plugin: &Value) {
        for (index, theirs) in list(&plugin["top_kernels"]).iter().enumerate() {
            let (ours, name) = (&report["kernels"][index], theirs["name"].as_str().unwrap());
            self.check(format!("{file}: calls of {name}"), ours["calls"].as_f64(), &theirs["calls"], 0.0);
            self.check_time(format!("{file}: time of {name}"), &ours["total_ns"], &theirs["total_us"]);
        }
    }

    fn operators(&mut self, file: &str, report: &Value, plugin: &Value) {
        let times = ["total_host", "self_host", "self_device", "total_device"];
        let times = if WRONG_EXTERNAL_IDS.contains(&file) { &times[..1] } else { &times };
        for theirs in
            ["top_operators_by_self_device", "top_operators_by_self_host"].iter().flat_map(|key| list(&plugin[key]))
        {
            let name = &theirs["name"];
            let ours =
                list(&report["operators"]).iter().find(|operator| operator["name"] == *name).unwrap_or(&Value::Null);
            self.check(format!("{file}: calls of {name}"), ours["calls"].as_f64(), &theirs["calls"], 0.0);
            for time in times {
                let correction = CORRECTIONS.iter().find(|of| (of.0, of.2) == (file, *time) && name == of.1);
                self.check_time(
                    format!("{file}: {time} of {name}"),
                    &ours[format!("{time}_ns")],
                    &correction.map_or(theirs[format!("{time}_us")].clone(), |of| of.3.into()),
                );
            }
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[test]
fn steps_devices_kernels_and_operators_match_the_plugins_on_every_trace() {
    let (folder, expected) = expected_figures();
    let (sandbox, mut comparison) = (Sandbox::new(Runtime::Pocl), Comparison::default());
    for (file, expected) in expected["traces"].as_object().unwrap() {
        let (report, plugin) =
            (json_report(&sandbox, &[folder.join(file).to_str().unwrap()]), &expected["plugin_normalised"]);
        fs::write(sandbox.path("report.json"), report.to_string()).unwrap();
        sandbox.assert_fits_schema("report.json");
        comparison.kernels(file, &report, plugin);
        if file == WITHOUT_HOST_EVENTS {
            assert!(report["steps"].is_null() && report["devices"][0]["utilisation"].as_f64() > Some(0.0));
            continue;
        }
        if file != OF_AN_MTIA {
            comparison.steps(file, &report, expected);
        }
        comparison.devices(file, &report, plugin);
        comparison.operators(file, &report, plugin);
    }
    assert!(comparison.misses.is_empty(), "of {}:\n{}", comparison.compared, comparison.misses.join("\n"));
    assert!(comparison.compared > 600, "only {} figures were compared", comparison.compared);
}
