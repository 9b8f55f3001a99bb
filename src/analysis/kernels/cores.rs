//! Divides kernel time by core type, operator type and pipe, on a device with several kinds of core.

use std::collections::BTreeMap;

use crate::common::{DurationStats, add_to, apportion, kernel_of, largest_first};
use profile::{Kernel, Launches, Profile};

/// Busy shares are scaled by this into integer weights, which keeps the precision of their means.
const SHARE_UNITS: f64 = 1e9;

#[derive(Default)]
pub struct TypeCost {
    pub calls: u64,
    pub device_ns: u64,
    /// This is the share of all computing time. It is `None` for communication.
    pub share: Option<f64>,
    /// These cover only the launches in the timeline.
    pub durations: Option<DurationStats>,
}

pub fn by_core_type(profile: &Profile) -> Vec<(&str, TypeCost)> {
    grouped(profile, |kernel| kernel.core_type.as_deref())
}

/// Groups kernels by operator type and core type.
pub fn by_operator_type(profile: &Profile) -> Vec<((&str, Option<&str>), TypeCost)> {
    grouped(profile, |kernel| Some((kernel.operator_type.as_deref()?, kernel.core_type.as_deref())))
}

/// Sums the kernels by key, with the most time first.
fn grouped<'a, K: Ord>(profile: &'a Profile, key_of: impl Fn(&'a Kernel) -> Option<K>) -> Vec<(K, TypeCost)> {
    let (mut groups, mut computing_ns) = (BTreeMap::<K, (TypeCost, bool, Vec<u64>)>::new(), 0.0);
    for (row, kernel) in profile.launches.iter().filter_map(|row| Some((row, kernel_of(row)?))) {
        computing_ns += if kernel.is_communication() { 0.0 } else { row.device_ns as f64 };
        let Some((cost, computes, _)) = key_of(kernel).map(|key| groups.entry(key).or_default()) else { continue };
        add_to(&mut cost.calls, row.count);
        add_to(&mut cost.device_ns, row.device_ns);
        *computes |= !kernel.is_communication();
    }
    for event in profile.processes.iter().flat_map(|process| &process.timeline.work) {
        let key = kernel_of(&profile.launches[event.launches as usize]).and_then(&key_of);
        key.and_then(|key| groups.get_mut(&key)).into_iter().for_each(|group| group.2.push(event.device_ns()));
    }
    let costs = groups.into_iter().map(|(key, (cost, computes, durations_ns))| {
        let share = (computes && computing_ns > 0.0).then(|| (cost.device_ns as f64 / computing_ns).min(1.0));
        (key, TypeCost { share, durations: DurationStats::of(durations_ns), ..cost })
    });
    largest_first(costs, |(_, cost)| cost.device_ns)
}

/// Splits `total_ns` among the pipes in proportion to their busy shares. It is empty if no pipe was measured.
pub(crate) fn pipe_times_ns(row: &Launches, total_ns: u64) -> impl Iterator<Item = (&str, u64)> {
    let weights = row.pipes.iter().map(|pipe| (pipe.busy_share * SHARE_UNITS).round() as u64);
    row.pipes.iter().map(|pipe| &*pipe.name).zip(apportion(total_ns, weights))
}

pub struct Pipe<'a> {
    pub name: &'a str,
    /// This is the mean over the measured launches, weighted by their time.
    pub busy_share: f64,
    /// This is the pipe's part of the kernel's time, as in the flame graph.
    pub device_ns: u64,
}

#[derive(Default)]
pub struct CoreUse<'a> {
    /// Both types come from the kernel's row with the most time.
    pub core_type: Option<&'a str>,
    pub operator_type: Option<&'a str>,
    /// The first pipe is the busiest, and limits the kernel's speed.
    pub pipes: Vec<Pipe<'a>>,
}

impl CoreUse<'_> {
    pub fn pipes_ns(&self) -> u64 {
        self.pipes.iter().map(|pipe| pipe.device_ns).fold(0, u64::saturating_add)
    }
}

/// Groups rows by kernel name. Kernels with no core type, operator type or pipe are left out.
pub fn by_kernel<'a>(rows: impl Iterator<Item = &'a Launches>) -> BTreeMap<&'a str, CoreUse<'a>> {
    let mut by_name = BTreeMap::<&str, Vec<(&Launches, &Kernel)>>::new();
    for (row, kernel) in rows.filter_map(|row| Some((row, kernel_of(row)?))) {
        if kernel.core_type.is_some() || kernel.operator_type.is_some() || !row.pipes.is_empty() {
            by_name.entry(&kernel.name).or_default().push((row, kernel));
        }
    }
    let core_use = |rows: Vec<(&'a Launches, &'a Kernel)>| {
        let counted = rows.iter().map(|&(row, _)| row).filter(|row| !row.pipes.is_empty());
        let counted_ns = counted.clone().map(|row| row.device_ns as f64).sum::<f64>().max(1.0);
        let mut pipes = BTreeMap::<&str, Pipe>::new();
        for row in counted {
            for (used, (name, ns)) in row.pipes.iter().zip(pipe_times_ns(row, row.device_ns)) {
                let pipe = pipes.entry(name).or_insert(Pipe { name, busy_share: 0.0, device_ns: 0 });
                pipe.busy_share = (pipe.busy_share + used.busy_share * row.device_ns as f64 / counted_ns).min(1.0);
                add_to(&mut pipe.device_ns, ns);
            }
        }
        let mut pipes = Vec::from_iter(pipes.into_values());
        pipes.sort_by(|a, b| b.busy_share.total_cmp(&a.busy_share));
        let main = rows.iter().max_by_key(|(row, _)| row.device_ns).map(|&(_, kernel)| kernel);
        CoreUse {
            core_type: main.and_then(|kernel| kernel.core_type.as_deref()),
            operator_type: main.and_then(|kernel| kernel.operator_type.as_deref()),
            pipes,
        }
    };
    by_name.into_iter().map(|(name, rows)| (name, core_use(rows))).collect()
}

/// Returns what a pipe of an Ascend core does, and the remedy for a kernel that the pipe limits.
pub fn explain(pipe: &str) -> Option<(&'static str, &'static str)> {
    const MOVE_LESS: &str = "Move fewer bytes: use 16-bit types, or fuse the operator with its neighbours so that \
        what lies between them stays in the core.";
    // Advice prints the name, which comes from untrusted input, so only an identifier is accepted.
    pipe.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_').then_some(())?;
    Some(match pipe.rsplit('_').next()? {
        "mac" => ("multiplying matrices", "The matrix unit is at its limit. Use a narrower type, or multiply less."),
        "vec" => ("vector arithmetic", "Use 16-bit types, or a fused operator that makes fewer passes over the data."),
        "scalar" => (
            "scalar instructions",
            "Addressing and control outweigh the arithmetic. Give it larger, contiguous tensors whose last length is a \
             multiple of 32 bytes.",
        ),
        "mte1" => ("feeding the matrix unit", "Use matrices whose sides are multiples of 16, and larger ones."),
        "mte2" => ("loading from memory", MOVE_LESS),
        "mte3" => ("storing to memory", MOVE_LESS),
        "fixpipe" => ("writing out products", "Make the result's rows multiples of 512 bytes, or its type narrower."),
        _ => return None,
    })
}
