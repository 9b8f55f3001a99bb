//! Time by operator.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::kernels::tensor_cores::TensorCores;
use profile::{Inputs, Operator, Profile, StackId};

/// A total counts an operator that is inside another of its group once.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct OperatorCost {
    pub calls: u64,
    pub self_host_ns: u64,
    pub total_host_ns: u64,
    pub self_device_ns: u64,
    pub total_device_ns: u64,
    /// The device times without what their kernels spent waiting for earlier ones of their streams.
    pub self_charged_ns: u64,
    pub total_charged_ns: u64,
    /// Whether any of the calls could use tensor cores.
    pub is_eligible: bool,
    /// Whether it launched a product of which that is not known, itself or through others.
    pub may_use_tensor_cores: bool,
    /// The parts of the device times in kernels that do.
    pub self_tensor_core_ns: u64,
    pub total_tensor_core_ns: u64,
}

impl OperatorCost {
    /// For the costs of one group in profiles that share no call.
    pub fn add(&mut self, other: Self) {
        self.add_own(other);
        self.add_total(other);
    }

    fn add_own(&mut self, other: Self) {
        add(&mut self.calls, other.calls);
        add(&mut self.self_host_ns, other.self_host_ns);
        add(&mut self.self_device_ns, other.self_device_ns);
        add(&mut self.self_charged_ns, other.self_charged_ns);
        add(&mut self.self_tensor_core_ns, other.self_tensor_core_ns);
        self.is_eligible |= other.is_eligible;
        self.may_use_tensor_cores |= other.may_use_tensor_cores;
    }

    fn add_total(&mut self, other: Self) {
        add(&mut self.total_tensor_core_ns, other.total_tensor_core_ns);
        add(&mut self.total_host_ns, other.total_host_ns);
        add(&mut self.total_device_ns, other.total_device_ns);
        add(&mut self.total_charged_ns, other.total_charged_ns);
    }
}

/// Most device time first.
pub fn by_name(profile: &Profile) -> Vec<(&str, OperatorCost)> {
    grouped(profile, |operator| &*operator.name)
}

pub fn by_name_and_inputs(profile: &Profile) -> Vec<((&str, Option<&Inputs>), OperatorCost)> {
    grouped(profile, |operator| (&*operator.name, operator.inputs.as_deref()))
}

/// Stacks that differ only in the frames of libraries are one, and one of them stands for all.
pub fn by_name_and_stack(profile: &Profile) -> Vec<((&str, StackId), OperatorCost)> {
    let (stacks, mut firsts) = (&profile.stacks, FxHashMap::default());
    let alike = stacks.fold(|caller: Option<&Option<StackId>>, stack| {
        let caller = caller.copied().flatten();
        let first = || *firsts.entry((caller, stacks.leaf_id(stack))).or_insert(stack);
        stacks.leaf(stack).is_users().then(first).or(caller)
    });
    grouped(profile, |operator| (&*operator.name, alike[operator.stack.index()].unwrap_or(operator.stack)))
}

fn grouped<'a, K: Ord>(profile: &'a Profile, group_of: impl Fn(&'a Operator) -> K) -> Vec<(K, OperatorCost)> {
    ranked(sums(profile, group_of))
}

/// With the groups that have no call of their own here, but call operators that do.
pub fn sums<'a, K: Ord>(profile: &'a Profile, group_of: impl Fn(&'a Operator) -> K) -> BTreeMap<K, OperatorCost> {
    let mut groups = BTreeMap::<K, OperatorCost>::new();
    let operators = profile.operators.iter().zip(costs(profile));
    for (operator, cost) in operators.filter(|&(_, cost)| cost != OperatorCost::default()) {
        let parent_of = |operator: &&Operator| Some(&profile.operators[operator.parent?]);
        let key = group_of(operator);
        let is_outermost = std::iter::successors(Some(operator), parent_of).skip(1).all(|outer| group_of(outer) != key);
        let group = groups.entry(key).or_default();
        group.add_own(cost);
        if is_outermost {
            group.add_total(cost);
        }
    }
    groups
}

/// Most device time first, and only those with calls.
pub fn ranked<K>(groups: impl IntoIterator<Item = (K, OperatorCost)>) -> Vec<(K, OperatorCost)> {
    let mut groups = Vec::from_iter(groups);
    groups.retain(|(_, cost)| cost.calls > 0);
    groups.sort_by_key(|(_, cost)| Reverse((cost.total_charged_ns, cost.total_host_ns)));
    groups
}

/// For each of the profile's operators.
pub fn costs(profile: &Profile) -> Vec<OperatorCost> {
    let tensor_cores = TensorCores::of(profile);
    let own = |(&Operator { calls, host_ns, delegated_ns, .. }, &is_eligible)| OperatorCost {
        calls,
        is_eligible,
        self_host_ns: host_ns.saturating_sub(delegated_ns),
        total_host_ns: host_ns,
        ..OperatorCost::default()
    };
    let mut costs: Vec<_> = profile.operators.iter().zip(&tensor_cores.is_eligible).map(own).collect();
    for launches in &profile.launches {
        if let Some(cost) = launches.operator.map(|operator| &mut costs[operator]) {
            add(&mut cost.self_device_ns, launches.device_ns);
            add(&mut cost.total_device_ns, launches.device_ns);
            add(&mut cost.self_charged_ns, launches.charged_ns());
            add(&mut cost.total_charged_ns, launches.charged_ns());
            cost.may_use_tensor_cores |= tensor_cores.verdict(launches.work.name()).is_none();
            if tensor_cores.are_used_by(launches.work.name()) {
                add(&mut cost.self_tensor_core_ns, launches.device_ns);
                add(&mut cost.total_tensor_core_ns, launches.device_ns);
            }
        }
    }
    for (index, operator) in profile.operators.iter().enumerate().rev() {
        let child = costs[index];
        if let Some(parent) = operator.parent.map(|parent| &mut costs[parent]) {
            parent.self_host_ns = parent.self_host_ns.saturating_sub(child.total_host_ns);
            add(&mut parent.total_device_ns, child.total_device_ns);
            add(&mut parent.total_charged_ns, child.total_charged_ns);
            parent.may_use_tensor_cores |= child.may_use_tensor_cores;
            add(&mut parent.total_tensor_core_ns, child.total_tensor_core_ns);
        }
    }
    costs
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}
