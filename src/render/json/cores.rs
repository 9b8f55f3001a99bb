//! Builds the report's sections on core types and pipes.

use serde_json::{Value, json};

use super::{duration_fields, joined, unless_empty};
use analysis::kernels::cores::{CoreUse, Pipe, TypeCost, by_core_type, by_operator_type};
use profile::Profile;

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

pub fn of_kernel(used: &CoreUse) -> Value {
    let pipe = |pipe: &Pipe| json!({"name": pipe.name, "busy_share": pipe.busy_share, "total_ns": pipe.device_ns});
    json!({
        "core_type": used.core_type,
        "operator_type": used.operator_type,
        "bound_pipe": used.pipes.first().map(|pipe| pipe.name),
    "pipes": unless_empty(used.pipes.iter().map(pipe)),
    })
}
