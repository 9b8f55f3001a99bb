//! Builds the report's sections on wall-clock time: steps, devices, ranges and runtime calls.

use serde_json::{Value, json};

use super::values::{duration_fields, joined, unless_empty};
use analysis::study::Study;
use analysis::totals::{api_calls, ranges};

pub fn steps(study: &Study) -> Value {
    unless_empty(study.steps.iter().map(|step| {
        let which = json!({"process": step.process, "step": step.mark.number});
        joined(joined(which, json!(step.breakdown)), json!({"launches": step.launches, "start_ns": step.span.start_ns}))
    }))
}

pub fn step_times(study: &Study) -> Value {
    study.step_times().map_or(Value::Null, |times| joined(json!({"steps": times.count}), duration_fields(Some(times))))
}

pub fn periods(study: &Study) -> Value {
    let periods = study.periods.iter().enumerate().filter(|(_, period)| period.breakdown.total_ns > 0);
    unless_empty(periods.map(|(process, period)| {
        joined(json!({"process": process, "unseen_ns": period.unseen_ns}), json!(period.breakdown))
    }))
}

pub fn devices(study: &Study) -> Value {
    let devices = study.devices.iter().map(|used| {
        let device = &study.profile.devices[used.device];
        let mut capabilities = json!(device.capabilities);
        capabilities.as_object_mut().into_iter().for_each(|figures| figures.retain(|_, figure| *figure != 0));
        json!({
            "name": device.name,
            "process": device.process,
            "device": device.ordinal,
            "is_host": used.is_host,
            "capabilities": capabilities,
            "utilisation": used.utilisation,
            "sm_efficiency": used.sm_efficiency,
            "occupancy": used.occupancy,
            "idle_ns": used.idle_ns,
        })
    });
    devices.collect()
}

pub fn ranges(study: &Study) -> Value {
    unless_empty(ranges::by_name(&study.profile).into_iter().map(|range| {
        let sums = json!({"name": range.name, "calls": range.durations.count, "total_host_ns": range.host_ns, "total_device_ns": range.device_ns, "total_charged_ns": range.charged_ns});
        joined(sums, duration_fields(Some(range.durations)))
    }))
}

pub fn api_calls(study: &Study) -> Value {
    unless_empty(api_calls::by_name(&study.profile).into_iter().map(|(name, cost)| {
        json!({
            "name": name,
            "calls": cost.calls,
            "total_ns": cost.host_ns,
            "mean_ns": cost.mean_ns(),
            "min_ns": cost.shortest_ns,
            "max_ns": cost.longest_ns,
            "launches": cost.launches,
            "waited_ns": cost.waited_ns,
        })
    }))
}
