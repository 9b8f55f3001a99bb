//! Prints where the device time went: call sites, kernels, operators, transfers and lines.

use super::time::{percentiles, time};
use crate::common::units::{grouped, measured, percent};
use crate::document::{Section, table};
use analysis::common::largest_first;
use analysis::kernels::launches::details;
use analysis::kernels::tensor_cores::TensorCores;
use analysis::totals::operators::{Coverage, OperatorCost};
use analysis::totals::summary::{Cost, Summary};
use analysis::views::Unit;
use profile::Profile;

const NEARLY_ALL: f64 = 0.99;

pub struct WorkTables<'a> {
    pub summary: Summary<'a>,
    pub rows: usize,
}

impl WorkTables<'_> {
    /// Formats a reported time, or a dash if every kernel's reported time equals its charged time.
    fn reported(&self, ns: Option<u64>) -> String {
        time(ns.filter(|_| self.summary.all_kernels.overlapped_ns > 0))
    }

    /// Starts a row with the name, the cost's time and its share.
    fn row(&self, name: &str, cost: &Cost, rest: &[String]) -> Vec<String> {
        let share = cost.charged_ns.map_or("-".into(), |ns| percent(ns, self.summary.device_ns));
        [&[name.into(), time(cost.charged_ns), share], rest].concat()
    }

    pub fn call_sites(&self) -> Section {
        let sites = self.summary.call_sites.iter().map(|(site, cost)| self.row(site, cost, &[grouped(cost.calls)]));
        table("Call sites", &["function < its callers", "time", "share", "calls"], sites, self.rows)
    }

    pub fn kernels(&self) -> Section {
        let kernels = self.summary.kernels.iter().map(|(name, cost)| self.row(name, cost, &[grouped(cost.calls)]));
        let (heading, name) = self.words();
        table(heading, &[name, "time", "share", "calls"], kernels, self.rows)
    }

    fn words(&self) -> (&'static str, &'static str) {
        if self.summary.is_on_host { ("Operators' own time", "operator") } else { ("Kernels", "kernel") }
    }

    /// `extent` is the heading's warning about a partial timeline, if there is one.
    pub fn kernels_in_detail(&self, profile: &Profile, extent: &str) -> Section {
        let (details, tensor_cores) = (details(profile), TensorCores::of(profile));
        let kernels = self.summary.kernels.iter().map(|&(name, ref cost)| {
            let detail = &details[name];
            let units = match tensor_cores.verdict(name) {
                Some(true) => Some(if self.summary.is_on_host { "AMX" } else { "TC" }),
                Some(false) => None,
                None => Some("TC?"),
            };
            let arithmetic: Vec<_> = detail.data_type.into_iter().chain(units).collect();
            let rest = [time(detail.latencies.map(|stats| stats.p50_ns)), arithmetic.join(" ")];
            let error = time(profile.quality.scaling.map(|_| cost.error_ns));
            let sums = [error, self.reported(cost.reported_ns()), grouped(cost.calls)];
            self.row(name, cost, &[&sums[..], &percentiles(detail.durations), &rest].concat())
        });
        let (heading, name) = self.words();
        let remarks = tensor_cores.shares(profile).into_iter().flat_map(|shares| {
            [
                (shares.share, "of their time on tensor cores (TC)"),
                (shares.unknown_share, "in products that may use tensor cores (TC?)"),
            ]
        });
        let remarks =
            remarks.filter(|&(share, _)| share > 0.0).map(|(share, what)| format!("{:.1}% {what}", 100.0 * share));
        let shares = Some(Vec::from_iter(remarks).join(", and ")).filter(|shares| !shares.is_empty());
        let remarks = [
            shares.map(|shares| format!("They spend {shares}.")),
            (!extent.is_empty()).then(|| format!("The percentiles are of the timeline{extent}.")),
        ];
        let columns = [name, "time", "share", "error", "reported", "calls", "p50", "p99", "max", "latency", "type"];
        table(heading, &columns, kernels, self.rows).with_remarks(remarks.into_iter().flatten())
    }

    /// Lists operators by the time of the work that each launched itself, or else by their own time on the host.
    pub fn own_time_of_operators(&self, operators: Vec<(&str, OperatorCost)>) -> Section {
        if self.summary.is_on_host {
            return Section::default();
        }
        let (has_device, coverage) = (self.summary.device_ns > 0, self.coverage(&operators));
        let own_ns = |cost: &OperatorCost| if has_device { cost.self_charged_ns } else { cost.self_host_ns };
        let host_ns = operators.iter().map(|(_, cost)| cost.self_host_ns).fold(0, u64::saturating_add);
        let all_ns = if has_device { self.summary.device_ns } else { host_ns };
        let operators = largest_first(operators.iter().filter(|(_, cost)| own_ns(cost) > 0), |(_, cost)| own_ns(cost));
        let rows = operators.into_iter().map(|&(name, ref cost)| {
            vec![
                name.into(),
                time(Some(own_ns(cost))),
                percent(own_ns(cost), all_ns),
                grouped(cost.calls),
                replays(cost),
            ]
        });
        let heading =
            if has_device { "Operators, by the device time that each launched" } else { "Operators' own time" };
        table(heading, &["operator", "time", "share", "calls", "replays"], rows, self.rows).with_remarks(coverage)
    }

    /// Says how much of the device time has an operator, unless that is nearly all and none is inferred.
    fn coverage(&self, operators: &[(&str, OperatorCost)]) -> Option<String> {
        let Coverage { share, inferred_share } = Coverage::of(operators, self.summary.device_ns)?;
        let covered = format!("Operators cover {:.1}% of the device time", 100.0 * share);
        match inferred_share > 0.0 {
            true => {
                Some(format!("{covered}. For {:.1}%, in graph replays, they are inferred.", 100.0 * inferred_share))
            }
            false => (share < NEARLY_ALL).then(|| format!("{covered}.")),
        }
    }

    pub fn operators(&self, operators: Vec<(&str, OperatorCost)>) -> Section {
        let has_device = self.summary.device_ns > 0 && !self.summary.is_on_host;
        let coverage = self.coverage(&operators);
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
            [&[name.into()][..], &device, &more, &host, &[grouped(cost.calls), replays(&cost)]].concat()
        });
        let columns = ["operator", "device", "self", "reported", "on TC", "host", "self", "calls", "replays"];
        table("Operators", &columns, operators, self.rows).with_remarks(coverage)
    }

    pub fn stalls(&self) -> Section {
        let stalls = self.summary.kernels.iter().filter_map(|(name, cost)| {
            let reasons = self.summary.stalls.get(name)?.iter().take(2);
            let reasons: Vec<_> =
                reasons.map(|&(reason, count)| format!("{reason} {}", percent(count, cost.samples))).collect();
            Some(self.row(name, cost, &[grouped(cost.samples), reasons.join(", ")]))
        });
        let stalls = Vec::from_iter(stalls).into_iter();
        table("Stalls", &["kernel", "time", "share", "samples", "reasons"], stalls, self.rows)
    }

    pub fn transfers(&self) -> Section {
        let transfers =
            self.summary.transfers.iter().map(|&(name, ref cost)| {
                self.row(name, cost, &[grouped(cost.calls), measured(cost.bytes, Unit::Bytes)])
            });
        table("Transfers", &["kind", "time", "share", "calls", "size"], transfers, self.rows)
    }

    pub fn lines(&self) -> Section {
        let lines = self.summary.lines.iter().map(|((kernel, line), cost)| {
            let place = format!("{}:{} in {kernel}", line.file, line.number);
            self.row(&place, cost, &[grouped(cost.samples), line.text.clone().unwrap_or_default()])
        });
        table("Kernel lines, estimated from samples", &["line", "time", "share", "samples", "source"], lines, self.rows)
    }
}

fn replays(cost: &OperatorCost) -> String {
    match cost.replays {
        _ if cost.has_uncounted_replays => "unknown".into(),
        0 => "-".into(),
        replays => grouped(replays),
    }
}
