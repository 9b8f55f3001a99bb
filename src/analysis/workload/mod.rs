//! Counts the FLOPs and bytes of a profile's operators. A workload is an operator's row whose work is known.

mod executions;
mod formulas;
mod roles;
mod stopped;

use std::hash::Hash;

use regex_lite::Regex;
use rustc_hash::FxHashMap;

use self::executions::{Executions, executions};
pub use self::formulas::{Count, Kind};
use self::roles::{Role, Roles, roles};
use self::stopped::StoppedCalls;
use crate::common::{is_on_host, kernel_of};
use crate::kernels::precision::data_type;
use crate::kernels::tensor_cores::TensorCores;
use profile::{Launches, Operator, Profile, Transfer, Work};

pub struct Workload {
    /// This is an index into [`Profile::operators`].
    pub operator: usize,
    pub count: Count,
    /// The workload's time says nothing of its rates: it copies to or from another memory, `--kernel` drops a part, or it
    /// is unknown how often a graph replayed it.
    pub is_unrated: bool,
}

/// It is made before a selection drops any work, which leaves the operators' rows in place.
#[derive(Default)]
pub struct Workloads {
    pub all: Vec<Workload>,
    /// These two are indexed like the profile's operators, or are empty if none of those has inputs.
    roles: Vec<Role>,
    hides_products: Vec<bool>,
    pub(crate) executions: Executions,
    pub(crate) stopped: StoppedCalls,
}

impl Workloads {
    pub(crate) fn of(profile: &Profile, chosen_kernels: Option<&Regex>) -> Self {
        let Roles { roles, hides_products, owners } = roles(profile);
        let is_product = |role: &Role| matches!(*role, Role::Owner(workload) if owners[workload].1.kind.is_matrix());
        let stopped = StoppedCalls::of(profile, &Vec::from_iter(roles.iter().map(is_product)));
        let counts = executions(profile, &stopped);
        let executions = match profile.launches.iter().all(|row| is_on_host(&row.work)) {
            true => Executions::default(),
            false => Executions::of(profile, &roles, &Vec::from_iter(owners.iter().map(|it| it.0)), &counts),
        };
        let workload = |(operator, count)| Workload { operator, count, is_unrated: counts[operator].is_none() };
        let all = owners.into_iter().map(workload).collect();
        let mut workloads = Self { all, roles, hides_products, executions, stopped };
        workloads.learn_from_launches(profile, chosen_kernels);
        workloads
    }

    fn learn_from_launches(&mut self, profile: &Profile, chosen_kernels: Option<&Regex>) {
        let (tensor_cores, mut are_chosen) = (TensorCores::of(profile), FxHashMap::default());
        for row in &profile.launches {
            let Some(workload) = self.of_launches(row).map(|workload| &mut self.all[workload]) else { continue };
            let Some(kernel) = kernel_of(row) else {
                workload.is_unrated |= !is_computing(&row.work) && !workload.count.kind.is_matrix();
                continue;
            };
            let name = &*kernel.name;
            workload.is_unrated |=
                chosen_kernels.is_some_and(|it| !*are_chosen.entry(name).or_insert_with(|| it.is_match(name)));
            if workload.count.precision == Some("fp32") && tensor_cores.are_used_by(name) && !is_on_host(&row.work) {
                // NVIDIA's tensor cores cannot multiply in fp32, and AMD's can.
                let device = row.device.map_or("", |device| &profile.devices[device].name);
                if device.starts_with("NVIDIA") || data_type(name, None) == Some("tf32") {
                    workload.count.precision = Some("tf32");
                }
            }
        }
    }

    /// Counts how often each of the profile's operators had its work done, where that is known.
    pub(crate) fn executions_by_operator(&self, profile: &Profile) -> Vec<Option<u64>> {
        executions(profile, &self.stopped)
    }

    /// Returns the workload that this operator is, without those that it is inside.
    pub(crate) fn owned_by(&self, operator: usize) -> Option<usize> {
        if let Role::Owner(workload) = self.roles.get(operator)? { Some(*workload) } else { None }
    }

    pub(crate) fn of_launches(&self, row: &Launches) -> Option<usize> {
        self.roles.get(row.operator?)?.workload()
    }

    /// Tells whether the operator is, or is inside, what looks like a matrix operator whose FLOPs are unknown.
    pub(crate) fn hides_products(&self, operator: usize) -> bool {
        self.hides_products.get(operator) == Some(&true)
    }

    /// Adds up the operators' own FLOPs by group. A group is left out unless all of its are known.
    pub fn flops_by<'a, K: Hash + Eq>(
        &self,
        profile: &'a Profile,
        group_of: impl Fn(&'a Operator) -> K,
    ) -> FxHashMap<K, f64> {
        let mut sums = FxHashMap::<K, f64>::default();
        let rows = profile.operators.iter().zip(&self.roles).zip(self.executions_by_operator(profile));
        for ((operator, role), executions) in rows.filter(|&(_, executions)| executions != Some(0)) {
            let flops = match *role {
                Role::Owner(workload) => self.all[workload].count.flops * executions.map_or(f64::NAN, |it| it as f64),
                Role::Unknown => f64::NAN,
                Role::Inside(_) | Role::Empty => continue,
            };
            *sums.entry(group_of(operator)).or_default() += flops;
        }
        sums.retain(|_, flops| !flops.is_nan());
        sums
    }
}

/// Tells whether work computes, or moves data within a device's own memory.
pub(crate) fn is_computing(work: &Work) -> bool {
    match work {
        Work::Kernel(kernel) => !kernel.is_communication(),
        Work::Transfer(transfer) => matches!(transfer, Transfer::Fill | Transfer::DeviceToDevice),
        Work::Lost => false,
    }
}
