//! Totals host and device time by operator.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::replays::runs;
use crate::common::{add_to, largest_first};
use crate::kernels::tensor_cores::TensorCores;
use profile::{Input, Operator, Profile, StackId};

/// Where operators of one group nest, the totals count only the outermost.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct OperatorCost {
    pub calls: u64,
    /// Graphs ran the work of captured calls this many times, unless `has_uncounted_replays`.
    pub replays: u64,
    pub has_uncounted_replays: bool,
    pub self_host_ns: u64,
    pub total_host_ns: u64,
    pub self_device_ns: u64,
    pub total_device_ns: u64,
    /// These repeat the device times, less the time that kernels waited for earlier kernels of their streams.
    pub self_charged_ns: u64,
    pub total_charged_ns: u64,
    /// This part of `self_charged_ns` is in replays that are only inferred to be the operator's.
    pub self_inferred_ns: u64,
    /// At least one call could use tensor cores.
    pub is_eligible: bool,
    /// The operator or one of its callees launched a matrix kernel whose use of tensor cores is unknown.
    pub may_use_tensor_cores: bool,
    /// These are the parts of the device times in kernels that use tensor cores.
    pub self_tensor_core_ns: u64,
    pub total_tensor_core_ns: u64,
}

impl OperatorCost {
    pub fn is_replayed(&self) -> bool {
        self.replays > 0 || self.has_uncounted_replays
    }

    /// Adds the cost of the same group in another profile. The two profiles must share no call.
    pub(crate) fn add(&mut self, other: Self) {
        self.add_own(other);
        self.add_total(other);
    }

    fn add_own(&mut self, other: Self) {
        add_to(&mut self.calls, other.calls);
        add_to(&mut self.self_host_ns, other.self_host_ns);
        add_to(&mut self.self_device_ns, other.self_device_ns);
        add_to(&mut self.self_charged_ns, other.self_charged_ns);
        add_to(&mut self.self_inferred_ns, other.self_inferred_ns);
        add_to(&mut self.self_tensor_core_ns, other.self_tensor_core_ns);
        self.is_eligible |= other.is_eligible;
        self.may_use_tensor_cores |= other.may_use_tensor_cores;
    }

    fn add_total(&mut self, other: Self) {
        add_to(&mut self.replays, other.replays);
        self.has_uncounted_replays |= other.has_uncounted_replays;
        add_to(&mut self.total_tensor_core_ns, other.total_tensor_core_ns);
        add_to(&mut self.total_host_ns, other.total_host_ns);
        add_to(&mut self.total_device_ns, other.total_device_ns);
        add_to(&mut self.total_charged_ns, other.total_charged_ns);
    }
}

/// Says how much of the device time the table of operators explains.
#[derive(Serialize)]
pub struct Coverage {
    pub share: f64,
    /// This is a part of `share`.
    pub inferred_share: f64,
}

impl Coverage {
    /// Returns `None` without operators or device time.
    pub fn of(operators: &[(&str, OperatorCost)], charged_ns: u64) -> Option<Self> {
        let share = |part_ns: fn(&OperatorCost) -> u64| {
            operators.iter().map(|(_, cost)| part_ns(cost)).fold(0, u64::saturating_add) as f64 / charged_ns as f64
        };
        (charged_ns > 0 && !operators.is_empty()).then(|| Self {
            share: share(|cost| cost.self_charged_ns),
            inferred_share: share(|cost| cost.self_inferred_ns),
        })
    }
}

/// Returns the cost of each operator, with the most device time first.
pub fn by_name(profile: &Profile) -> Vec<(&str, OperatorCost)> {
    ranked(sums(profile, |operator| &*operator.name))
}

pub fn by_name_and_inputs(profile: &Profile) -> Vec<((&str, Option<Shapes<'_>>), OperatorCost)> {
    ranked(sums(profile, |operator| (&*operator.name, Shapes::of(operator))))
}

/// An operator's inputs, which compare by their types and shapes alone.
#[derive(Clone, Copy)]
pub struct Shapes<'a>(pub &'a [Input]);

impl<'a> Shapes<'a> {
    pub fn of(operator: &'a Operator) -> Option<Self> {
        operator.inputs.as_deref().map(|inputs| Self(&inputs.0))
    }
}

impl Ord for Shapes<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let [own, other] = [self, other].map(|it| it.0.iter().map(|input| (&input.type_name, &input.shape)));
        own.cmp(other)
    }
}

impl PartialOrd for Shapes<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Shapes<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|input| input.shape.hash(hasher));
    }
}

impl PartialEq for Shapes<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0) || self.cmp(other).is_eq()
    }
}

impl Eq for Shapes<'_> {}

/// Merges stacks that differ only in library frames. The first such stack represents them all.
pub fn by_name_and_stack(profile: &Profile) -> Vec<((&str, StackId), OperatorCost)> {
    if profile.operators.is_empty() {
        return Vec::new();
    }
    let (stacks, mut firsts) = (&profile.stacks, FxHashMap::default());
    let alike = stacks.fold(|caller: Option<&Option<StackId>>, stack| {
        let caller = caller.copied().flatten();
        // The modules of one class have frames of their own, but read the same.
        let frame = stacks.leaf(stack).module_name().ok_or(stacks.leaf_id(stack));
        let first = || *firsts.entry((caller, frame)).or_insert(stack);
        stacks.leaf(stack).is_users().then(first).or(caller)
    });
    ranked(sums(profile, |operator| (&*operator.name, alike[operator.stack.index()].unwrap_or(operator.stack))))
}

/// Sums costs by group. A group may have no calls in this profile, when only its callees do.
pub(crate) fn sums<'a, K: Ord + Hash>(
    profile: &'a Profile,
    group_of: impl Fn(&'a Operator) -> K,
) -> BTreeMap<K, OperatorCost> {
    let mut groups = FxHashMap::<K, OperatorCost>::default();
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
    BTreeMap::from_iter(groups)
}

/// Drops the groups without calls or replays, and puts the most device time first.
pub(crate) fn ranked<K>(groups: impl IntoIterator<Item = (K, OperatorCost)>) -> Vec<(K, OperatorCost)> {
    let called = groups.into_iter().filter(|(_, cost)| cost.calls > 0 || cost.is_replayed());
    largest_first(called, |(_, cost)| (cost.total_charged_ns, cost.total_host_ns))
}

/// Returns the cost of each of the profile's operators.
fn costs(profile: &Profile) -> Vec<OperatorCost> {
    let tensor_cores = TensorCores::of(profile);
    let own = |(&Operator { calls, host_ns, delegated_ns, .. }, &is_eligible)| OperatorCost {
        calls,
        is_eligible,
        self_host_ns: host_ns.saturating_sub(delegated_ns),
        total_host_ns: host_ns,
        ..OperatorCost::default()
    };
    let mut costs: Vec<_> = profile.operators.iter().zip(&tensor_cores.is_eligible).map(own).collect();
    for (cost, runs) in costs.iter_mut().zip(runs(profile)) {
        (cost.replays, cost.has_uncounted_replays) = (runs.replays().unwrap_or(0), runs.replays().is_none());
    }
    for launches in &profile.launches {
        if let Some(cost) = launches.operator.map(|operator| &mut costs[operator]) {
            add_to(&mut cost.self_device_ns, launches.device_ns);
            add_to(&mut cost.total_device_ns, launches.device_ns);
            add_to(&mut cost.self_charged_ns, launches.charged_ns());
            add_to(&mut cost.total_charged_ns, launches.charged_ns());
            if launches.replay.is_some_and(|replay| replay.is_inferred) {
                add_to(&mut cost.self_inferred_ns, launches.charged_ns());
            }
            cost.may_use_tensor_cores |= tensor_cores.verdict(launches.work.name()).is_none();
            if tensor_cores.are_used_by(launches.work.name()) {
                add_to(&mut cost.self_tensor_core_ns, launches.device_ns);
                add_to(&mut cost.total_tensor_core_ns, launches.device_ns);
            }
        }
    }
    for (index, operator) in profile.operators.iter().enumerate().rev() {
        let child = costs[index];
        if let Some(parent) = operator.parent.map(|parent| &mut costs[parent]) {
            parent.self_host_ns = parent.self_host_ns.saturating_sub(child.total_host_ns);
            add_to(&mut parent.total_device_ns, child.total_device_ns);
            add_to(&mut parent.total_charged_ns, child.total_charged_ns);
            parent.may_use_tensor_cores |= child.may_use_tensor_cores;
            add_to(&mut parent.total_tensor_core_ns, child.total_tensor_core_ns);
        }
    }
    costs
}
