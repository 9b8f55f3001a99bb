//! Builds the report's `operators`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::values::amount;
use analysis::common::is_on_host;
use analysis::study::Study;
use analysis::totals::operators::{OperatorCost, Shapes, by_name, by_name_and_inputs, by_name_and_stack};

/// Each operator lists at most this many stacks, because a model calls `aten::empty` from thousands.
const MAX_STACKS: usize = 20;

/// These rows are most of a report, so they are written without becoming [`Value`]s first.
#[derive(Serialize)]
pub struct OperatorRow<'a> {
    name: &'a str,
    flops: Value,
    #[serde(flatten)]
    costs: Costs,
    inputs: Option<Vec<InputsRow<'a>>>,
    stacks: Option<Vec<StackRow<'a>>>,
}

#[derive(Serialize)]
struct InputsRow<'a> {
    types: Vec<&'a str>,
    shapes: Vec<&'a [i64]>,
    flops: Value,
    #[serde(flatten)]
    costs: Costs,
}

#[derive(Serialize)]
struct StackRow<'a> {
    frames: Vec<&'a str>,
    #[serde(flatten)]
    costs: Costs,
}

#[derive(Serialize)]
struct Costs {
    calls: u64,
    replays: Option<u64>,
    self_host_ns: u64,
    total_host_ns: u64,
    self_device_ns: Option<u64>,
    total_device_ns: Option<u64>,
    self_charged_ns: Option<u64>,
    total_charged_ns: Option<u64>,
    tensor_core_eligible: bool,
    self_tensor_core_ns: Option<u64>,
    total_tensor_core_ns: Option<u64>,
}

pub fn operators(study: &Study) -> Option<Vec<OperatorRow<'_>>> {
    let profile = &study.profile;
    let flops_by_name = study.workloads.flops_by(profile, |operator| &*operator.name);
    let flops_by_inputs = study.workloads.flops_by(profile, |operator| (&*operator.name, Shapes::of(operator)));
    let has_times = profile.launches.iter().any(|launches| launches.timed > 0);
    let has_accelerator = profile.launches.iter().any(|row| row.timed > 0 && !is_on_host(&row.work));
    let costs = |cost: OperatorCost| Costs {
        calls: cost.calls,
        replays: (!cost.has_uncounted_replays).then_some(cost.replays),
        self_host_ns: cost.self_host_ns,
        total_host_ns: cost.total_host_ns,
        self_device_ns: has_times.then_some(cost.self_device_ns),
        total_device_ns: has_times.then_some(cost.total_device_ns),
        self_charged_ns: has_times.then_some(cost.self_charged_ns),
        total_charged_ns: has_times.then_some(cost.total_charged_ns),
        tensor_core_eligible: cost.is_eligible,
        self_tensor_core_ns: has_accelerator.then_some(cost.self_tensor_core_ns),
        total_tensor_core_ns: has_accelerator.then_some(cost.total_tensor_core_ns),
    };
    let (mut by_inputs, mut by_stack) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for ((name, inputs), cost) in by_name_and_inputs(profile) {
        let flops = amount(flops_by_inputs.get(&(name, inputs)).copied());
        let Some(Shapes(inputs)) = inputs else { continue };
        let (types, shapes) = inputs.iter().map(|input| (&*input.type_name, &*input.shape)).unzip();
        by_inputs.entry(name).or_default().push(InputsRow { types, shapes, flops, costs: costs(cost) });
    }
    for ((name, stack), cost) in by_name_and_stack(profile) {
        let stacks = by_stack.entry(name).or_default();
        if stacks.len() < MAX_STACKS {
            let frames = profile.stacks.path(Some(stack)).into_iter().map(|stack| profile.stacks.leaf(stack));
            let names = frames.filter(|frame| frame.is_users()).map(|frame| &*frame.name);
            stacks.push(StackRow { frames: names.collect(), costs: costs(cost) });
        }
    }
    let rows = by_name(profile).into_iter().map(|(name, cost)| OperatorRow {
        name,
        flops: amount(flops_by_name.get(name).copied()),
        costs: costs(cost),
        inputs: by_inputs.remove(name),
        stacks: by_stack.remove(name),
    });
    Some(Vec::from_iter(rows)).filter(|rows| !rows.is_empty())
}
