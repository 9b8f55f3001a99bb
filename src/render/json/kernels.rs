//! Builds the report's `kernels`, and their sums by core type and operator type.

use serde_json::{Value, json};

use super::values::{duration_fields, joined, object, unless_empty};
use analysis::common::DurationStats;
use analysis::kernels::cores::{CoreUse, Pipe, TypeCost, by_core_type, by_kernel, by_operator_type};
use analysis::kernels::launches::{LaunchStats, OperatorAndShape, details};
use analysis::kernels::tensor_cores::TensorCores;
use analysis::totals::summary::Summary;
use profile::{Profile, Shape};

pub fn kernels(profile: &Profile, summary: &Summary) -> Value {
    let (details, tensor_cores) = (details(profile), TensorCores::of(profile));
    let core_uses = by_kernel(profile.launches.iter());
    let kernels = summary.kernels.iter().map(|(name, cost)| {
        let detail = &details[name];
        let shapes = detail.shapes.iter().map(|&(shape, stats)| launches(Some(shape), stats));
        let operator = |&((operator, shape), stats): &(OperatorAndShape, LaunchStats)| {
            joined(json!({"operator": operator}), launches(shape, stats))
        };
        let latency = |ns: fn(DurationStats) -> u64| json!(detail.latencies.map(ns));
        let kernel = json!({
            "name": name,
            "calls": cost.calls,
            "total_ns": cost.reported_ns(),
            "charged_ns": cost.charged_ns,
            "share": summary.share(cost),
            "error_ns": profile.quality.scaling.map(|_| cost.error_ns),
            "samples": (cost.samples > 0).then_some(cost.samples),
            "stalls": summary.stalls.get(name).map(|stalls| Value::from_iter(stalls.iter().copied())),
            "communication": summary.collectives.contains(name),
            "tensor_cores": tensor_cores.verdict(name),
            "data_type": detail.data_type,
            "blocks_per_multiprocessor": detail.stats.blocks_per_multiprocessor.get(),
            "occupancy": detail.stats.occupancy.get(),
        });
        let rest = object([
            ("latency_p50_ns", latency(|stats| stats.p50_ns)),
            ("latency_p99_ns", latency(|stats| stats.p99_ns)),
            ("latency_max_ns", latency(|stats| stats.max_ns)),
            ("shapes", unless_empty(shapes)),
            ("operators", unless_empty(detail.by_operator.iter().map(operator))),
        ]);
        let of_cores = core_use(core_uses.get(name).unwrap_or(&CoreUse::default()));
        [duration_fields(detail.durations), rest, of_cores].into_iter().fold(kernel, joined)
    });
    kernels.collect()
}

fn launches(shape: Option<Shape>, stats: LaunchStats) -> Value {
    let with_resources = shape.filter(|shape| shape.registers_per_thread > 0);
    json!({
        "grid": shape.map(|shape| shape.grid),
        "block": shape.map(|shape| shape.block),
        "registers_per_thread": with_resources.map(|shape| shape.registers_per_thread),
        "shared_memory_bytes": with_resources.map(|shape| shape.shared_memory_bytes),
        "calls": stats.calls,
        "total_ns": stats.device_ns,
        "blocks_per_multiprocessor": stats.blocks_per_multiprocessor.get(),
        "occupancy": stats.occupancy.get(),
    })
}

fn sums(cost: &TypeCost) -> Value {
    json!({"calls": cost.calls, "total_ns": cost.device_ns, "share": cost.share})
}

pub fn core_types(profile: &Profile) -> Value {
    unless_empty(by_core_type(profile).iter().map(|(name, cost)| joined(json!({"name": name}), sums(cost))))
}

pub fn operator_types(profile: &Profile) -> Value {
    unless_empty(by_operator_type(profile).iter().map(|((name, core_type), cost)| {
        joined(joined(json!({"name": name, "core_type": core_type}), sums(cost)), duration_fields(cost.durations))
    }))
}

fn core_use(used: &CoreUse) -> Value {
    let pipe = |pipe: &Pipe| json!({"name": pipe.name, "busy_share": pipe.busy_share, "total_ns": pipe.device_ns});
    json!({
        "core_type": used.core_type,
        "operator_type": used.operator_type,
        "bound_pipe": used.pipes.first().map(|pipe| pipe.name),
        "pipes": unless_empty(used.pipes.iter().map(pipe)),
    })
}
