//! Prints where the device time went: call sites, kernels, operators, transfers and lines.

use super::table::{function, table, table_of_known};
use super::time::{percentiles, time};
use crate::common::units::{counted, grouped, measured, percent, quantity};
use analysis::kernels::launches::details;
use analysis::kernels::tensor_cores::TensorCores;
use analysis::totals::operators::OperatorCost;
use analysis::totals::summary::{Cost, Summary};
use analysis::views::Unit;
use profile::Profile;

pub struct WorkTables<'a> {
    pub summary: Summary<'a>,
    pub rows: usize,
}

impl WorkTables<'_> {
    pub fn headline(&self, processes: u64) -> Vec<String> {
        let Summary { all_kernels, all_transfers, is_on_host, .. } = self.summary;
        if is_on_host {
            return vec![headline_on_host(self.summary.device_ns, all_kernels.calls, processes)];
        }
        let headline = format!(
            "{} of device time in {} and {}, from {}",
            quantity(self.summary.device_ns, Unit::Ns),
            counted(all_kernels.calls, "kernel launch", "kernel launches"),
            counted(all_transfers.calls, "transfer", "transfers"),
            counted(processes, "process", "processes"),
        );
        let moved = (all_kernels.overlapped_ns > 0).then(|| {
            let overlapped = quantity(all_kernels.overlapped_ns, Unit::Ns);
            format!("For {overlapped} more, a kernel had begun but only waited for the one before it in its stream, which has that time.")
        });
        [headline].into_iter().chain(moved).collect()
    }

    /// Formats a reported time, or a dash if every kernel's reported time equals its charged time.
    fn reported(&self, ns: Option<u64>) -> String {
        time(ns.filter(|_| self.summary.all_kernels.overlapped_ns > 0))
    }

    /// Starts a row with the cost's time and its share.
    fn row(&self, cost: &Cost, rest: &[String]) -> Vec<String> {
        let share = cost.charged_ns.map_or("-".into(), |ns| percent(ns, self.summary.device_ns));
        [&[time(cost.charged_ns), share], rest].concat()
    }

    pub fn call_sites(&self) -> Vec<String> {
        let sites =
            self.summary.call_sites.iter().map(|(site, cost)| self.row(cost, &[grouped(cost.calls), site.clone()]));
        table("Call sites", &["time", "", "calls", "function < its callers"], sites, self.rows)
    }

    pub fn kernels(&self) -> Vec<String> {
        let kernels = self.summary.kernels.iter().map(|&(name, ref cost)| {
            self.row(cost, &[self.reported(cost.reported_ns()), grouped(cost.calls), function(name)])
        });
        let (heading, name) = self.words();
        table_of_known(heading, &["time", "", "reported", "calls", name], kernels, self.rows)
    }

    fn words(&self) -> (&'static str, &'static str) {
        if self.summary.is_on_host { ("Operators' own time", "operator") } else { ("Kernels", "kernel") }
    }

    /// `extent` is the heading's warning about a partial timeline, if there is one.
    pub fn kernels_in_detail(&self, profile: &Profile, extent: &str) -> Vec<String> {
        let (details, tensor_cores) = (details(profile), TensorCores::of(profile));
        let kernels = self.summary.kernels.iter().map(|&(name, ref cost)| {
            let detail = &details[name];
            let units = match tensor_cores.verdict(name) {
                Some(true) => Some(if self.summary.is_on_host { "AMX" } else { "TC" }),
                Some(false) => None,
                None => Some("TC?"),
            };
            let arithmetic: Vec<_> = detail.data_type.into_iter().chain(units).collect();
            let rest = [time(detail.latencies.map(|stats| stats.p50_ns)), arithmetic.join(" "), function(name)];
            let sums = [self.reported(cost.reported_ns()), grouped(cost.calls)];
            self.row(cost, &[&sums[..], &percentiles(detail.durations), &rest].concat())
        });
        let (heading, name) = self.words();
        let remarks = tensor_cores.shares(profile).into_iter().flat_map(|shares| {
            [
                (shares.share, "of their time on tensor cores (TC)"),
                (shares.unknown_share, "in products that may use tensor cores (TC?)"),
            ]
        });
        let remarks =
            remarks.filter(|&(share, _)| share > 0.0).map(|(share, what)| format!(", {:.1}% {what}", 100.0 * share));
        let extent = if extent.is_empty() { String::new() } else { format!("; percentiles{extent}") };
        let columns = ["time", "", "reported", "calls", "p50", "p99", "max", "latency", "", name];
        table_of_known(&format!("{heading}{}{extent}", String::from_iter(remarks)), &columns, kernels, self.rows)
    }

    pub fn operators(&self, operators: Vec<(&str, OperatorCost)>) -> Vec<String> {
        let has_device = self.summary.device_ns > 0 && !self.summary.is_on_host;
        let operators = operators.into_iter().map(|(name, cost)| {
            let device = [cost.total_charged_ns, cost.self_charged_ns].map(|ns| time(has_device.then_some(ns)));
            let host = [cost.total_host_ns, cost.self_host_ns].map(|ns| time(Some(ns)));
            let on_tensor_cores = match cost {
                _ if !cost.is_eligible || !has_device => String::new(),
                _ if cost.total_device_ns == 0 => "-".into(),
                _ if cost.may_use_tensor_cores => "unknown".into(),
                _ => percent(cost.total_tensor_core_ns, cost.total_device_ns),
            };
            let more = [self.reported(Some(cost.total_device_ns)), on_tensor_cores];
            [&device[..], &more, &host, &[grouped(cost.calls), name.into()]].concat()
        });
        let columns = ["device", "self", "reported", "on TC", "host", "self", "calls", "operator"];
        table_of_known("Operators", &columns, operators, self.rows)
    }

    pub fn stalls(&self) -> Vec<String> {
        let stalls = self.summary.kernels.iter().filter_map(|(name, cost)| {
            let reasons = self.summary.stalls.get(name)?.iter().take(2);
            let reasons: Vec<_> =
                reasons.map(|&(reason, count)| format!("{reason} {}", percent(count, cost.samples))).collect();
            Some(self.row(cost, &[grouped(cost.samples), format!("{} in {}", reasons.join(", "), function(name))]))
        });
        let stalls = Vec::from_iter(stalls).into_iter();
        table("Stalls, as shares of a kernel's samples", &["time", "", "samples", "reasons"], stalls, self.rows)
    }

    pub fn transfers(&self) -> Vec<String> {
        let transfers = self.summary.transfers.iter().map(|&(name, ref cost)| {
            self.row(cost, &[grouped(cost.calls), measured(cost.bytes, Unit::Bytes), name.into()])
        });
        table("Transfers", &["time", "", "calls", "size", "kind"], transfers, self.rows)
    }

    pub fn lines(&self) -> Vec<String> {
        let lines = self.summary.lines.iter().map(|((kernel, line), cost)| {
            let place = format!("{}:{} in {kernel}", line.file, line.number);
            let place = line.text.as_ref().map_or(place.clone(), |text| format!("{place}: {text}"));
            self.row(cost, &[grouped(cost.samples), place])
        });
        table("Kernel lines, estimated from samples", &["time", "", "samples", "line"], lines, self.rows)
    }
}

pub fn headline_on_host(ns: u64, calls: u64, processes: u64) -> String {
    let (calls, processes) = (counted(calls, "call", "calls"), counted(processes, "process", "processes"));
    format!("{} on the CPU in {calls} of operators, from {processes}", quantity(ns, Unit::Ns))
}
