//! Totals device time by call site, by kernel, by kind of transfer and by source line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::common::{add_measured, add_to, instruction_times_ns, is_on_host, most_first};
use profile::{Frame, FrameKind, Launches, Profile, SourceLine, Work};

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub calls: u64,
    /// This is `None` if no call was timed.
    pub charged_ns: Option<u64>,
    /// The runtime reported this much more, which is charged to earlier kernels of the same streams.
    pub overlapped_ns: u64,
    pub bytes: Option<u64>,
    pub samples: u64,
}

impl Cost {
    pub fn reported_ns(&self) -> Option<u64> {
        self.charged_ns.map(|ns| ns.saturating_add(self.overlapped_ns))
    }

    fn add(&mut self, launches: &Launches) {
        add_to(&mut self.calls, launches.count);
        // ROCm's traces give fills no size.
        add_measured(&mut self.bytes, (launches.bytes > 0).then_some(launches.bytes));
        add_to(&mut self.samples, launches.samples.iter().map(|samples| samples.count).sum());
        if launches.timed > 0 || launches.device_ns > 0 {
            add_measured(&mut self.charged_ns, Some(launches.charged_ns()));
            add_to(&mut self.overlapped_ns, launches.device_ns - launches.charged_ns());
        }
    }

    fn add_cost(&mut self, other: Self) {
        add_to(&mut self.calls, other.calls);
        add_measured(&mut self.charged_ns, other.charged_ns);
        add_to(&mut self.overlapped_ns, other.overlapped_ns);
        add_measured(&mut self.bytes, other.bytes);
        add_to(&mut self.samples, other.samples);
    }
}

/// Each list has the most device time first.
pub struct Summary<'a> {
    pub all_kernels: Cost,
    pub all_transfers: Cost,
    /// This is work whose description was in a damaged part of a file.
    all_lost: Cost,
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

impl<'a> Summary<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let [mut all_kernels, mut all_transfers, mut all_lost] = [Cost::default(); 3];
        let (mut call_sites, mut kernels, mut transfers, mut lines) = Default::default();
        let (mut collectives, mut stalls) = (BTreeSet::new(), BTreeMap::<_, BTreeMap<_, u64>>::new());
        for launches in &profile.launches {
            cost_of(&mut call_sites, call_site(profile.stacks.leaf_to_root(launches.stack))).add(launches);
            match &launches.work {
                Work::Lost => all_lost.add(launches),
                Work::Transfer(transfer) => {
                    all_transfers.add(launches);
                    cost_of(&mut transfers, transfer.name()).add(launches);
                }
                Work::Kernel(kernel) => {
                    all_kernels.add(launches);
                    cost_of(&mut kernels, &*kernel.name).add(launches);
                    collectives.extend(kernel.is_communication().then_some(&*kernel.name));
                    for (samples, ns) in instruction_times_ns(launches, launches.charged_ns()) {
                        for (reason, count) in samples.stalls.iter().flatten() {
                            add_to(stalls.entry(&*kernel.name).or_default().entry(&**reason).or_default(), *count);
                        }
                        if let Some(line) = &samples.instruction.line {
                            let cost = Cost { charged_ns: Some(ns), samples: samples.count, ..Cost::default() };
                            cost_of(&mut lines, (&*kernel.name, line)).add_cost(cost);
                        }
                    }
                }
            }
        }
        Self {
            is_on_host: !profile.launches.is_empty() && profile.launches.iter().all(|row| is_on_host(&row.work)),
            collectives,
            stalls: stalls.into_iter().map(|(kernel, counts)| (kernel, most_first(counts))).collect(),
            all_kernels,
            all_transfers,
            all_lost,
            call_sites: ranked(call_sites),
            kernels: ranked(kernels),
            transfers: ranked(transfers),
            lines: ranked(lines),
        }
    }

    /// Returns the cost's share of all device time, including transfers.
    pub fn share(&self, cost: &Cost) -> Option<f64> {
        Some(cost.charged_ns? as f64 / self.device_ns().max(1) as f64)
    }

    pub fn device_ns(&self) -> u64 {
        let costs = [self.all_kernels, self.all_transfers, self.all_lost];
        costs.iter().filter_map(|cost| cost.charged_ns).fold(0, u64::saturating_add)
    }
}

/// Adds up the summaries of several profiles.
#[derive(Default)]
pub struct SummarySums {
    /// The three costs are those of kernels, transfers and lost work.
    all: [Cost; 3],
    /// This is `None` until a profile has work.
    is_on_host: Option<bool>,
    call_sites: BTreeMap<String, Cost>,
    kernels: BTreeMap<String, Cost>,
    collectives: BTreeSet<String>,
    stalls: BTreeMap<String, BTreeMap<String, u64>>,
    transfers: BTreeMap<&'static str, Cost>,
    lines: BTreeMap<(String, SourceLine), Cost>,
}

impl SummarySums {
    pub fn add(&mut self, summary: Summary) {
        let all = [summary.all_kernels, summary.all_transfers, summary.all_lost];
        if !summary.call_sites.is_empty() {
            self.is_on_host = Some(self.is_on_host.unwrap_or(true) && summary.is_on_host);
        }
        self.all.iter_mut().zip(all).for_each(|(sum, cost)| sum.add_cost(cost));
        summary.call_sites.into_iter().for_each(|(site, cost)| cost_of(&mut self.call_sites, site).add_cost(cost));
        summary.kernels.into_iter().for_each(|(name, cost)| cost_of(&mut self.kernels, name.into()).add_cost(cost));
        summary.transfers.into_iter().for_each(|(name, cost)| cost_of(&mut self.transfers, name).add_cost(cost));
        self.collectives.extend(summary.collectives.into_iter().map(String::from));
        for ((kernel, line), cost) in summary.lines {
            cost_of(&mut self.lines, (kernel.into(), line.clone())).add_cost(cost);
        }
        for (kernel, reasons) in summary.stalls {
            let sums = self.stalls.entry(kernel.into()).or_default();
            for (reason, count) in reasons {
                add_to(sums.entry(reason.into()).or_default(), count);
            }
        }
    }

    pub fn summary(&self) -> Summary<'_> {
        let [all_kernels, all_transfers, all_lost] = self.all;
        let stalls = self
            .stalls
            .iter()
            .map(|(kernel, counts)| (&**kernel, most_first(counts.iter().map(|(reason, &count)| (&**reason, count)))));
        Summary {
            all_kernels,
            all_transfers,
            all_lost,
            is_on_host: self.is_on_host == Some(true),
            call_sites: ranked(self.call_sites.clone()),
            kernels: ranked(self.kernels.iter().map(|(name, &cost)| (&**name, cost)).collect()),
            collectives: self.collectives.iter().map(String::as_str).collect(),
            stalls: stalls.collect(),
            transfers: ranked(self.transfers.clone()),
            lines: ranked(self.lines.iter().map(|((kernel, line), &cost)| ((&**kernel, line), cost)).collect()),
        }
    }
}

fn cost_of<K: Ord>(costs: &mut BTreeMap<K, Cost>, key: K) -> &mut Cost {
    costs.entry(key).or_default()
}

fn ranked<K>(costs: BTreeMap<K, Cost>) -> Vec<(K, Cost)> {
    let mut costs: Vec<_> = costs.into_iter().collect();
    costs.sort_by_key(|(_, cost)| Reverse((cost.charged_ns, cost.calls)));
    costs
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
