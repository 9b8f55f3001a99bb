//! Totals device time by call site, by kernel, by kind of transfer and by source line.

use std::collections::{BTreeMap, BTreeSet};

use crate::common::{add_measured, add_to, instruction_times_ns, is_on_host, largest_first, most_first};
use profile::{Frame, FrameKind, Kernel, Launches, Profile, SourceLine, Work};

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub calls: u64,
    /// This is `None` if no call was timed.
    pub charged_ns: Option<u64>,
    /// The runtime reported this much more, which is charged to earlier kernels of the same streams.
    pub overlapped_ns: u64,
    /// This bounds what chance has done to a time that was scaled from windows.
    pub error_ns: u64,
    pub bytes: Option<u64>,
    pub samples: u64,
}

impl Cost {
    pub fn reported_ns(&self) -> Option<u64> {
        self.charged_ns.map(|ns| ns.saturating_add(self.overlapped_ns))
    }

    fn add(&mut self, launches: &Launches) {
        add_to(&mut self.calls, launches.count);
        add_to(&mut self.error_ns, launches.error_ns);
        // ROCm's traces give fills no size.
        add_measured(&mut self.bytes, (launches.bytes > 0).then_some(launches.bytes));
        launches.samples.iter().for_each(|samples| add_to(&mut self.samples, samples.count));
        if launches.timed > 0 || launches.device_ns > 0 {
            add_measured(&mut self.charged_ns, Some(launches.charged_ns()));
            add_to(&mut self.overlapped_ns, launches.device_ns - launches.charged_ns());
        }
    }
}

/// Each list has the most device time first.
pub struct Summary<'a> {
    pub all_kernels: Cost,
    pub all_transfers: Cost,
    /// This covers kernels, transfers, and work whose description was in a damaged part of a file.
    pub device_ns: u64,
    /// There is work, and all of it is operators on the CPU.
    pub is_on_host: bool,
    pub call_sites: Vec<(String, Cost)>,
    pub kernels: Vec<(&'a str, Cost)>,
    /// These are the names of the kernels that communicate.
    pub collectives: BTreeSet<&'a str>,
    /// This maps a kernel to its stall samples by reason, with the most first.
    pub stalls: BTreeMap<&'a str, Vec<(&'a str, u64)>>,
    pub transfers: Vec<(&'static str, Cost)>,
    /// The key is a kernel and one of its lines.
    pub lines: Vec<((&'a str, &'a SourceLine), Cost)>,
}

impl Summary<'_> {
    /// Returns the cost's share of all device time, including transfers.
    pub fn share(&self, cost: &Cost) -> Option<f64> {
        Some(cost.charged_ns? as f64 / self.device_ns.max(1) as f64)
    }
}

/// Adds up the launches of one profile, or of a run's batches one after another.
#[derive(Default)]
pub struct WorkTotals {
    all_kernels: Cost,
    all_transfers: Cost,
    device_ns: u64,
    has_accelerator: bool,
    call_sites: BTreeMap<String, Cost>,
    kernels: BTreeMap<String, KernelTotals>,
    transfers: BTreeMap<&'static str, Cost>,
}

#[derive(Default)]
struct KernelTotals {
    cost: Cost,
    communicates: bool,
    stalls: BTreeMap<String, u64>,
    lines: BTreeMap<SourceLine, Cost>,
}

impl KernelTotals {
    fn add(&mut self, kernel: &Kernel, launches: &Launches) {
        self.cost.add(launches);
        self.communicates |= kernel.is_communication();
        for (samples, ns) in instruction_times_ns(launches, launches.charged_ns()) {
            for (reason, count) in samples.stalls.iter().flatten() {
                add_to(self.stalls.entry(reason.clone()).or_default(), *count);
            }
            if let Some(line) = &samples.instruction.line {
                let cost = self.lines.entry(line.clone()).or_default();
                add_measured(&mut cost.charged_ns, Some(ns));
                add_to(&mut cost.samples, samples.count);
            }
        }
    }
}

impl WorkTotals {
    pub fn of(profile: &Profile) -> Self {
        let mut totals = Self::default();
        totals.add(profile);
        totals
    }

    pub fn add(&mut self, profile: &Profile) {
        for launches in &profile.launches {
            add_to(&mut self.device_ns, launches.charged_ns());
            self.has_accelerator |= !is_on_host(&launches.work);
            self.call_sites.entry(call_site(profile.stacks.leaf_to_root(launches.stack))).or_default().add(launches);
            match &launches.work {
                Work::Lost => {}
                Work::Transfer(transfer) => {
                    self.all_transfers.add(launches);
                    self.transfers.entry(transfer.name()).or_default().add(launches);
                }
                Work::Kernel(kernel) => {
                    self.all_kernels.add(launches);
                    self.kernels.entry(kernel.name.clone()).or_default().add(kernel, launches);
                }
            }
        }
    }

    pub fn summary(&self) -> Summary<'_> {
        let kernels = || self.kernels.iter().map(|(name, kernel)| (&**name, kernel));
        let stalls = kernels()
            .filter(|(_, kernel)| !kernel.stalls.is_empty())
            .map(|(name, kernel)| (name, most_first(kernel.stalls.iter().map(|(reason, &count)| (&**reason, count)))));
        let lines = kernels().flat_map(|(name, it)| it.lines.iter().map(move |(line, &cost)| ((name, line), cost)));
        Summary {
            all_kernels: self.all_kernels,
            all_transfers: self.all_transfers,
            device_ns: self.device_ns,
            is_on_host: !self.has_accelerator && !self.kernels.is_empty(),
            call_sites: ranked(self.call_sites.clone()),
            kernels: ranked(kernels().map(|(name, kernel)| (name, kernel.cost))),
            collectives: kernels().filter(|(_, kernel)| kernel.communicates).map(|(name, _)| name).collect(),
            stalls: stalls.collect(),
            transfers: ranked(self.transfers.clone()),
            lines: ranked(lines),
        }
    }
}

fn ranked<K>(costs: impl IntoIterator<Item = (K, Cost)>) -> Vec<(K, Cost)> {
    largest_first(costs, |(_, cost)| (cost.charged_ns, cost.calls))
}

/// Names the innermost frame of the program's own code, or else the caller of the runtime. Two more callers follow,
/// because launches often go through one helper.
pub fn call_site<'a>(leaf_to_root: impl Iterator<Item = &'a Frame>) -> String {
    let frames = leaf_to_root.take_while(|frame| frame.kind != FrameKind::Origin);
    let frames: Vec<_> = frames.filter(|frame| frame.kind != FrameKind::RuntimeCall).collect();
    // The callers of `main` are the same in every program.
    let frames = &frames[..frames.iter().position(|frame| frame.name == "main").map_or(frames.len(), |main| main + 1)];
    let own = frames.iter().position(|frame| frame.in_program && frame.is_users());
    // Deferred work is labelled, so that the line that released it is not mistaken for the line that submitted it.
    let deferred = frames.iter().any(|frame| frame.name == Frame::DEFERRED).then(|| Frame::DEFERRED.to_owned());
    if let (Some(deferred), None) = (&deferred, own) {
        return deferred.clone();
    }
    let own = own.unwrap_or(0);
    let is_python = frames.get(own).is_some_and(|frame| frame.in_program && frame.kind == FrameKind::Python);
    let names =
        frames[own..].iter().filter(|frame| frame.in_program || !is_python).take(3).map(|frame| match &frame.line {
            Some(line) if frame.kind != FrameKind::Python => format!("{} ({}:{})", frame.name, line.file, line.number),
            _ => frame.name.clone(),
        });
    deferred.into_iter().chain(names).collect::<Vec<_>>().join(" < ")
}
