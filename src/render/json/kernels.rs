//! The `kernels` of the report.

use serde_json::{Value, json};

use super::{cores, joined, object, spread, unless_empty};
use analysis::common::Spread;
use analysis::kernels::cores::{CoreUse, by_kernel};
use analysis::kernels::launches::{Fill, details};
use analysis::kernels::tensor_cores::TensorCores;
use analysis::totals::summary::Summary;
use profile::{Profile, Shape};

pub fn kernels(profile: &Profile, summary: &Summary) -> Value {
    let (details, tensor_cores) = (details(profile), TensorCores::of(profile));
    let core_uses = by_kernel(profile.launches.iter());
    let kernels = summary.kernels.iter().map(|(name, cost)| {
        let detail = &details[name];
        let shapes = detail.shapes.iter().map(|&(shape, fill)| launches(Some(shape), fill));
        let operators = detail
            .by_operator
            .iter()
            .map(|&((operator, shape), fill)| joined(json!({"operator": operator}), launches(shape, fill)));
        let latency = |ns: fn(Spread) -> u64| json!(detail.latencies.map(ns));
        let kernel = json!({
            "name": name,
            "calls": cost.calls,
            "total_ns": cost.reported_ns(),
            "charged_ns": cost.charged_ns,
            "share": summary.share(cost),
            "samples": (cost.samples > 0).then_some(cost.samples),
            "stalls": summary.stalls.get(name).map(|stalls| Value::from_iter(stalls.iter().copied())),
            "communication": summary.collectives.contains(name),
            "tensor_cores": tensor_cores.verdict(name),
            "data_type": detail.data_type,
            "blocks_per_multiprocessor": detail.fill.blocks_per_multiprocessor.get(),
            "occupancy": detail.fill.occupancy.get(),
        });
        let rest = object([
            ("latency_p50_ns", latency(|spread| spread.p50_ns)),
            ("latency_p99_ns", latency(|spread| spread.p99_ns)),
            ("latency_max_ns", latency(|spread| spread.max_ns)),
            ("shapes", unless_empty(shapes)),
            ("operators", unless_empty(operators)),
        ]);
        let of_cores = cores::of_kernel(core_uses.get(name).unwrap_or(&CoreUse::default()));
        [spread(detail.durations), rest, of_cores].into_iter().fold(kernel, joined)
    });
    kernels.collect()
}

fn launches(shape: Option<Shape>, fill: Fill) -> Value {
    let with_resources = shape.filter(|shape| shape.registers_per_thread > 0);
    json!({
        "grid": shape.map(|shape| shape.grid),
        "block": shape.map(|shape| shape.block),
        "registers_per_thread": with_resources.map(|shape| shape.registers_per_thread),
        "shared_memory_bytes": with_resources.map(|shape| shape.shared_memory_bytes),
        "calls": fill.calls,
        "total_ns": fill.device_ns,
        "blocks_per_multiprocessor": fill.blocks_per_multiprocessor.get(),
        "occupancy": fill.occupancy.get(),
    })
}
