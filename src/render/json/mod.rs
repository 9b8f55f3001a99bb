//! The report as JSON. `docs/report.schema.json` describes it, and scripts depend on that.

mod memory;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Report;
use crate::analysis::distributed::Distributed;
use crate::analysis::operators::{OperatorCost, by_name, by_name_and_inputs};
use crate::analysis::summary::Summary;
use crate::profile::{Inputs, Profile};

pub fn document(Report { study, view, graph }: Report) -> Value {
    let profile = &study.profile;
    let summary = Summary::of(profile);
    let processes = profile.processes.iter().map(|process| {
        let timeline = process.window.as_ref().map(|window| json!({"start_ns": window.start_ns, "end_ns": window.end_ns, "events": window.events}));
        json!({"program": process.program, "host": process.host, "pid": process.pid, "rank": process.rank, "complete": process.complete, "timeline": timeline})
    });
    let devices = study.devices.iter().map(|used| {
        let device = &profile.devices[used.device];
        json!({"name": device.name, "process": device.process, "device": device.ordinal, "capabilities": device.capabilities, "utilisation": used.utilisation, "sm_efficiency": used.sm_efficiency, "occupancy": used.occupancy})
    });
    let kernels = summary.kernels.iter().map(|(name, cost)| {
        let shapes = summary.shapes.get(name).map(|shapes| {
            Value::from_iter(shapes.iter().map(|(shape, cost)| {
                let mut entry = json!(shape);
                (entry["calls"], entry["total_ns"]) = (cost.calls.into(), cost.device_ns.into());
                entry
            }))
        });
        json!({
            "name": name,
            "calls": cost.calls,
            "total_ns": cost.device_ns,
            "samples": (cost.samples > 0).then_some(cost.samples),
            "stalls": summary.stalls.get(name).map(|stalls| Value::from_iter(stalls.iter().copied())),
            "communication": summary.collectives.contains(name),
            "shapes": shapes,
        })
    });
    let transfers = summary.transfers.iter().map(
        |(name, cost)| json!({"name": name, "calls": cost.calls, "total_ns": cost.device_ns, "bytes": cost.bytes}),
    );
    let lines = summary.lines.iter().map(|((kernel, line), cost)| {
        json!({"kernel": kernel, "file": line.file, "line": line.number, "text": line.text, "samples": cost.samples, "total_ns": cost.device_ns})
    });
    let steps = study.steps.iter().map(|step| {
        joined(json!({"process": step.process, "step": step.mark.number, "launches": step.launches}), step.breakdown)
    });
    json!({
        "schema": 1,
        "processes": Value::from_iter(processes),
        "devices": Value::from_iter(devices),
        "quality": profile.quality,
        "view": {"name": view, "unit": view.unit(), "total": graph.total(), "frames": graph.frame_totals()},
        "kernels": Value::from_iter(kernels),
        "transfers": Value::from_iter(transfers),
        "lines": Value::from_iter(lines),
        "operators": operators(profile),
        "steps": (steps.len() > 0).then(|| Value::from_iter(steps)),
        "modules": null,
        "memory": memory::section(study),
        "distributed": Distributed::of(study),
        "advice": null,
    })
}

/// One object with the fields of both.
fn joined(mut first: Value, second: impl serde::Serialize) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, json!(second)) {
        first.extend(second);
    }
    first
}

fn operators(profile: &Profile) -> Option<Value> {
    let has_times = profile.launches.iter().any(|launches| launches.timed > 0);
    let costs = |cost: &OperatorCost, mut entry: Value| {
        entry["calls"] = cost.calls.into();
        (entry["self_host_ns"], entry["total_host_ns"]) = (cost.self_host_ns.into(), cost.total_host_ns.into());
        entry["self_device_ns"] = has_times.then_some(cost.self_device_ns).into();
        entry["total_device_ns"] = has_times.then_some(cost.total_device_ns).into();
        entry
    };
    let mut by_inputs = BTreeMap::<_, Vec<_>>::new();
    for ((name, inputs), cost) in by_name_and_inputs(profile) {
        let Some(Inputs(inputs)) = inputs else { continue };
        let (types, shapes): (Vec<_>, Vec<_>) = inputs.iter().map(|input| (&input.type_name, &input.shape)).unzip();
        by_inputs.entry(name).or_default().push(costs(&cost, json!({"types": types, "shapes": shapes})));
    }
    let operators = by_name(profile).into_iter().map(|(name, cost)| {
        let mut entry = costs(&cost, json!({"name": name}));
        entry["inputs"] = by_inputs.remove(name).into();
        entry
    });
    (operators.len() > 0).then(|| Value::from_iter(operators))
}
