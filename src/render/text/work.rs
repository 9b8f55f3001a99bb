//! Where the devices' time went: call sites, kernels, operators, transfers and lines.

use super::table::table;
use super::time::{percentiles, time};
use crate::analysis::kernels::details;
use crate::analysis::operators::OperatorCost;
use crate::analysis::summary::{Cost, Summary};
use crate::analysis::tensor_cores::TensorCores;
use crate::analysis::views::Unit;
use crate::profile::Profile;
use crate::render::units::{grouped, measured, percent, quantity};

pub struct WorkTables<'a> {
    pub summary: Summary<'a>,
    pub rows: usize,
}

impl WorkTables<'_> {
    pub fn headline(&self, processes: u64) -> String {
        let plural =
            |count: u64, one: &str, many: &str| format!("{} {}", grouped(count), if count == 1 { one } else { many });
        format!(
            "{} of device time in {} and {}, from {}",
            quantity(self.summary.device_ns(), Unit::Ns),
            plural(self.summary.all_kernels.calls, "kernel launch", "kernel launches"),
            plural(self.summary.all_transfers.calls, "transfer", "transfers"),
            plural(processes, "process", "processes"),
        )
    }

    /// The time and its share, then the rest.
    fn row(&self, cost: &Cost, rest: &[String]) -> Vec<String> {
        let share = cost.device_ns.map_or("-".into(), |ns| percent(ns, self.summary.device_ns()));
        [&[time(cost.device_ns), share], rest].concat()
    }

    pub fn call_sites(&self) -> Vec<String> {
        let sites =
            self.summary.call_sites.iter().map(|(site, cost)| self.row(cost, &[grouped(cost.calls), site.clone()]));
        table("Call sites", &["time", "", "calls", "function < its callers"], sites, self.rows)
    }

    pub fn kernels(&self) -> Vec<String> {
        let kernels =
            self.summary.kernels.iter().map(|&(name, ref cost)| self.row(cost, &[grouped(cost.calls), name.into()]));
        table("Kernels", &["time", "", "calls", "kernel"], kernels, self.rows)
    }

    pub fn kernels_in_detail(&self, profile: &Profile) -> Vec<String> {
        let (details, tensor_cores) = (details(profile), TensorCores::of(profile));
        let kernels = self.summary.kernels.iter().map(|&(name, ref cost)| {
            let detail = &details[name];
            let arithmetic: Vec<_> =
                detail.data_type.into_iter().chain(tensor_cores.are_used_by(name).then_some("TC")).collect();
            let rest = [time(detail.latencies.map(|spread| spread.p50_ns)), arithmetic.join(" "), name.into()];
            self.row(cost, &[&[grouped(cost.calls)][..], &percentiles(detail.durations), &rest].concat())
        });
        let share = tensor_cores.shares(profile).map(|shares| shares.share).filter(|&share| share > 0.0);
        let heading = share.map_or("Kernels".into(), |share| {
            format!("Kernels, {:.1}% of their time on tensor cores (TC)", 100.0 * share)
        });
        table(&heading, &["time", "", "calls", "p50", "p99", "max", "latency", "", "kernel"], kernels, self.rows)
    }

    pub fn operators(&self, operators: Vec<(&str, OperatorCost)>) -> Vec<String> {
        let has_times = self.summary.device_ns() > 0;
        let operators = operators.into_iter().map(|(name, cost)| {
            let device = [cost.total_device_ns, cost.self_device_ns].map(|ns| time(has_times.then_some(ns)));
            let host = [cost.total_host_ns, cost.self_host_ns].map(|ns| time(Some(ns)));
            let on_tensor_cores = match cost {
                _ if !cost.is_eligible => String::new(),
                _ if cost.total_device_ns == 0 => "-".into(),
                _ => percent(cost.total_tensor_core_ns, cost.total_device_ns),
            };
            [&device[..], &[on_tensor_cores], &host, &[grouped(cost.calls), name.into()]].concat()
        });
        table("Operators", &["device", "self", "on TC", "host", "self", "calls", "operator"], operators, self.rows)
    }

    pub fn stalls(&self) -> Vec<String> {
        let stalls = self.summary.kernels.iter().filter_map(|(name, cost)| {
            let reasons = self.summary.stalls.get(name)?.iter().take(2);
            let reasons: Vec<_> =
                reasons.map(|&(reason, count)| format!("{reason} {}", percent(count, cost.samples))).collect();
            Some(self.row(cost, &[grouped(cost.samples), format!("{} in {name}", reasons.join(", "))]))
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
