//! Device time by call site, by kernel, by kind of transfer and by source line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::common::{instruction_times_ns, is_on_host};
use profile::{Frame, FrameKind, Launches, Profile, SourceLine, Work};

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub calls: u64,
    /// `None` if none of the calls was timed.
    pub charged_ns: Option<u64>,
    /// What the runtime reported beyond that, and was charged to earlier kernels of the same streams.
    pub overlapped_ns: u64,
    pub bytes: Option<u64>,
    pub samples: u64,
}

impl Cost {
    pub fn reported_ns(&self) -> Option<u64> {
        self.charged_ns.map(|ns| ns.saturating_add(self.overlapped_ns))
    }

    fn add(&mut self, launches: &Launches) {
        self.calls = self.calls.saturating_add(launches.count);
        // ROCm's traces give fills no size.
        if launches.bytes > 0 {
            self.bytes = Some(self.bytes.unwrap_or(0).saturating_add(launches.bytes));
        }
        if launches.timed > 0 || launches.device_ns > 0 {
            self.add_time(launches.charged_ns(), launches.samples.iter().map(|samples| samples.count).sum());
            self.overlapped_ns = self.overlapped_ns.saturating_add(launches.device_ns - launches.charged_ns());
        }
    }

    fn add_cost(&mut self, other: Self) {
        let measured = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        (self.charged_ns, self.bytes) =
            (measured(self.charged_ns, other.charged_ns), measured(self.bytes, other.bytes));
        self.overlapped_ns = self.overlapped_ns.saturating_add(other.overlapped_ns);
        (self.calls, self.samples) =
            (self.calls.saturating_add(other.calls), self.samples.saturating_add(other.samples));
    }

    fn add_time(&mut self, ns: u64, samples: u64) {
        self.charged_ns = Some(self.charged_ns.unwrap_or(0).saturating_add(ns));
        self.samples = self.samples.saturating_add(samples);
    }
}

/// Each list has the most device time first.
pub struct Summary<'a> {
    pub all_kernels: Cost,
    pub all_transfers: Cost,
    /// The work of which a damaged file no longer says what it was.
    all_lost: Cost,
    /// Whether there are kernels, and all the work is operators on the processor.
    pub is_on_host: bool,
    pub call_sites: Vec<(String, Cost)>,
    pub kernels: Vec<(&'a str, Cost)>,
    /// The names of those that are communication.
    pub collectives: BTreeSet<&'a str>,
    /// By kernel: stall samples by reason, most first.
    pub stalls: BTreeMap<&'a str, Vec<(&'a str, u64)>>,
    pub transfers: Vec<(&'static str, Cost)>,
    /// By kernel and line.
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
                            let sum = stalls.entry(&*kernel.name).or_default().entry(&**reason).or_default();
                            *sum = sum.saturating_add(*count);
                        }
                        if let Some(line) = &samples.instruction.line {
                            cost_of(&mut lines, (&*kernel.name, line)).add_time(ns, samples.count);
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

    /// Of all device time, that of transfers included.
    pub fn share(&self, cost: &Cost) -> Option<f64> {
        Some(cost.charged_ns? as f64 / self.device_ns().max(1) as f64)
    }

    pub fn device_ns(&self) -> u64 {
        let costs = [self.all_kernels, self.all_transfers, self.all_lost];
        costs.iter().filter_map(|cost| cost.charged_ns).fold(0, u64::saturating_add)
    }
}

/// The summaries of several profiles, added up.
#[derive(Default)]
pub struct SummarySums {
    /// Kernels, transfers and lost work.
    all: [Cost; 3],
    /// `None` until there is work.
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
                let sum = sums.entry(reason.into()).or_default();
                *sum = sum.saturating_add(count);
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

fn most_first<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> Vec<(&'a str, u64)> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts
}

fn cost_of<K: Ord>(costs: &mut BTreeMap<K, Cost>, key: K) -> &mut Cost {
    costs.entry(key).or_default()
}

fn ranked<K>(costs: BTreeMap<K, Cost>) -> Vec<(K, Cost)> {
    let mut costs: Vec<_> = costs.into_iter().collect();
    costs.sort_by_key(|(_, cost)| Reverse((cost.charged_ns, cost.calls)));
    costs
}

/// Where the program's own code last was, else the caller of the runtime. Two callers follow,
/// because launches tend to go through one helper.
pub fn call_site<'a>(leaf_to_root: impl Iterator<Item = &'a Frame>) -> String {
    let frames = leaf_to_root.take_while(|frame| frame.kind != FrameKind::Origin);
    let frames: Vec<_> = frames.filter(|frame| frame.kind != FrameKind::RuntimeCall).collect();
    // What lies below `main` is the same in every program.
    let frames = &frames[..frames.iter().position(|frame| frame.name == "main").map_or(frames.len(), |main| main + 1)];
    let own = frames.iter().position(|frame| frame.in_program && frame.is_users());
    // The line that let deferred work go must not be taken for the one that submitted it.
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
