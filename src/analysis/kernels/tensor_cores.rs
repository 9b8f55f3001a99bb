//! Decides which kernels use tensor cores, and which operators could.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::precision::{
    data_type, is_eligible, is_matrix_instruction, is_narrow, is_unmarked_product, uses_tensor_cores,
};
use crate::common::{add_to, is_on_host, kernel_of};
use profile::{Device, Launches, Profile, Work};

pub(crate) const FIRST_MAJOR_WITH_TENSOR_CORES: u32 = 7;
/// A kernel with this many samples and no matrix instruction among them does not use tensor cores.
const SAMPLES_THAT_RULE_OUT: u64 = 10_000;

pub struct TensorCores<'a> {
    by_kernel: FxHashMap<&'a str, Option<bool>>,
    /// An operator is eligible by its name, by one of its own kernels, or by an operator that it called.
    pub is_eligible: Vec<bool>,
    /// This marks each innermost eligible operator, and the operators inside it.
    is_in_product: Vec<bool>,
}

#[derive(Serialize)]
pub struct Shares {
    /// This is the share of all kernel time that ran on tensor cores.
    pub share: f64,
    /// This is the share of all kernel time for which that is unknown.
    pub unknown_share: f64,
    /// This is the share of the operators' kernel time that could run on tensor cores.
    pub eligible_share: Option<f64>,
}

impl<'a> TensorCores<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut found = Self { by_kernel: by_kernel(profile), is_eligible: Vec::new(), is_in_product: Vec::new() };
        let mut eligible: Vec<_> = profile.operators.iter().map(|operator| is_eligible(&operator.name)).collect();
        for launches in profile.launches.iter().filter(|launches| found.are_used_by(launches.work.name())) {
            launches.operator.into_iter().for_each(|operator| eligible[operator] = true);
        }
        let mut is_in_product = eligible.clone();
        for (index, operator) in profile.operators.iter().enumerate().rev() {
            if let Some(parent) = operator.parent.filter(|_| eligible[index]) {
                (eligible[parent], is_in_product[parent]) = (true, false);
            }
        }
        for (index, operator) in profile.operators.iter().enumerate() {
            is_in_product[index] |= operator.parent.is_some_and(|parent| is_in_product[parent]);
        }
        (found.is_eligible, found.is_in_product) = (eligible, is_in_product);
        found
    }

    pub(crate) fn are_used_by(&self, kernel_name: &str) -> bool {
        self.verdict(kernel_name) == Some(true)
    }

    /// Tells whether the kernel uses tensor cores. Returns `None` for a matrix product whose units are unknown.
    pub fn verdict(&self, kernel_name: &str) -> Option<bool> {
        self.by_kernel.get(kernel_name).copied().unwrap_or(Some(false))
    }

    /// Tells whether the work is part of a matrix product, a convolution or a similar operator.
    pub(crate) fn could_be_used_by(&self, launches: &Launches) -> bool {
        launches.operator.is_some_and(|operator| self.is_in_product[operator])
    }

    /// Returns `None` if no kernel was timed on a device that may have tensor cores.
    pub fn shares(&self, profile: &Profile) -> Option<Shares> {
        let share = |is_counted: &dyn Fn(&Launches) -> bool, is_part: &dyn Fn(&Launches) -> bool| {
            let kernels = profile.launches.iter().filter(|row| matches!(row.work, Work::Kernel(_)));
            let rows = kernels.filter(|row| is_counted(row) && !is_on_host(&row.work));
            let whole_ns: f64 = rows.clone().map(|row| row.charged_ns() as f64).sum();
            let part_ns = rows.filter(|row| is_part(row)).fold(0.0, |sum, row| sum + row.charged_ns() as f64);
            (whole_ns > 0.0).then(|| part_ns / whole_ns)
        };
        let is_relevant = |row: &Launches| {
            row.timed > 0 && (may_have_matrix_units(row, profile) || self.are_used_by(row.work.name()))
        };
        profile.launches.iter().find(|row| is_relevant(row))?;
        Some(Shares {
            share: share(&|_| true, &|row| self.are_used_by(row.work.name()))?,
            unknown_share: share(&|_| true, &|row| self.verdict(row.work.name()).is_none())?,
            eligible_share: share(&|row| row.operator.is_some(), &|row| self.could_be_used_by(row)),
        })
    }
}

/// Returns false for a CPU, even one that runs OpenCL or SYCL kernels, and for NVIDIA's GPUs before Volta.
fn may_have_matrix_units(row: &Launches, profile: &Profile) -> bool {
    let is_processor = |name: &str| {
        ["cpu", "pthread", "basic"].iter().any(|driver| name.starts_with(driver))
            || (["Xeon", "Core(TM)", "EPYC", "Ryzen", "CPU"].iter().any(|mark| name.contains(mark))
                && !name.contains("Graphics"))
    };
    let may = |device: &Device| match device.capabilities {
        Some(has) => has.compute_capability[0] >= FIRST_MAJOR_WITH_TENSOR_CORES,
        None => !is_processor(&device.name),
    };
    !is_on_host(&row.work) && row.device.is_none_or(|device| may(&profile.devices[device]))
}

#[derive(Default)]
struct Evidence {
    has_matrix_instruction: bool,
    samples: u64,
    /// An eligible operator ran the kernel on operands of 16 bits or fewer.
    multiplies_narrow: bool,
    /// The kernel's data type, pipes or device rule out matrix units.
    is_ordinary: bool,
}

/// Decides for each kernel. Sampled instructions and measured pipes take precedence over its name.
fn by_kernel(profile: &Profile) -> FxHashMap<&str, Option<bool>> {
    // Where an NPU has no separate vector cores, its AI Cores do both kinds of work.
    let mut kernels = profile.launches.iter().filter_map(kernel_of);
    let has_vector_cores = kernels.any(|kernel| kernel.core_type.as_deref() == Some("AI_VECTOR_CORE"));
    let mut all = FxHashMap::<&str, (bool, Evidence)>::default();
    for launches in &profile.launches {
        let Work::Kernel(kernel) = &launches.work else { continue };
        let (is_product, evidence) =
            all.entry(&kernel.name).or_insert_with(|| (is_unmarked_product(&kernel.name), Evidence::default()));
        evidence.has_matrix_instruction |= match &launches.pipes[..] {
            [] => has_vector_cores && matches!(kernel.core_type.as_deref(), Some("AI_CORE" | "MIX_AIC")),
            pipes => pipes.iter().any(|pipe| pipe.name.ends_with("mac")),
        };
        for samples in &launches.samples {
            let Some(mnemonic) = &samples.instruction.mnemonic else { continue };
            evidence.has_matrix_instruction |= is_matrix_instruction(mnemonic);
            add_to(&mut evidence.samples, samples.count);
        }
        if *is_product {
            let operator = launches.operator.map(|operator| &profile.operators[operator]);
            let data_type = data_type(&kernel.name, operator.and_then(|operator| operator.inputs.as_deref()));
            evidence.multiplies_narrow |=
                data_type.is_some_and(is_narrow) && operator.is_some_and(|it| is_eligible(&it.name));
            evidence.is_ordinary |= !may_have_matrix_units(launches, profile)
                || !launches.pipes.is_empty()
                || (has_vector_cores && kernel.core_type.is_some())
                || matches!(data_type, Some("fp32" | "fp64"));
        }
    }
    let verdicts = all.into_iter().map(|(name, (is_product, evidence))| {
        let verdict = match evidence {
            Evidence { has_matrix_instruction: true, .. } => Some(true),
            Evidence { samples: SAMPLES_THAT_RULE_OUT.., .. } => Some(false),
            _ if uses_tensor_cores(name) => Some(true),
            _ if !is_product || evidence.is_ordinary => Some(false),
            _ => evidence.multiplies_narrow.then_some(true),
        };
        (name, verdict)
    });
    verdicts.collect()
}
