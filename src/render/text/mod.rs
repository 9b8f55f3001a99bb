//! Tables for a terminal.

mod distributed;
pub mod table;

use self::table::table;
use super::Report;
use super::units::{grouped, percent, quantity};
use crate::analysis::operators;
use crate::analysis::study::Study;
use crate::analysis::summary::{Cost, Summary};
use crate::analysis::views::Unit;
use crate::text::printable;

const REPORT_ROWS: usize = 15;
const FRAME_ROWS: usize = 50;

pub fn render(Report { study, view, graph }: Report) -> String {
    let mut lines = summary(study, REPORT_ROWS);
    lines.extend(distributed::section(study, REPORT_ROWS));
    let (unit, total) = (view.unit(), graph.total());
    let mut frames = graph.frame_totals();
    // A deep stack fills the table with callers, so the frames heaviest on their own follow those.
    let by_total = frames.len().min(FRAME_ROWS);
    frames[by_total..].sort_by_key(|frame| std::cmp::Reverse(frame.own));
    let by_own = frames[by_total..].iter().take(REPORT_ROWS).filter(|frame| frame.own > 0).count();
    let frames = frames.into_iter().map(|frame| {
        let (own, all) = (frame.own, frame.total);
        vec![quantity(own, unit), percent(own, total), quantity(all, unit), percent(all, total), frame.name.into()]
    });
    let heading = format!("Frames by {} ({})", view.measure(), quantity(total, unit));
    lines.extend(table(&heading, &["self", "", "total", "", "frame"], frames, by_total + by_own));

    let quality = &study.profile.quality;
    let losses = quality.losses().map(|(count, what)| format!("  {what}: {}", grouped(count)));
    let remarks: Vec<_> =
        losses.chain(quality.notes.iter().map(|note| format!("  note: {}", printable(note)))).collect();
    if !remarks.is_empty() {
        lines.extend([String::new(), "Quality".into()].into_iter().chain(remarks));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// The totals, and the hottest call sites, kernels, transfers and lines.
pub fn summary(study: &Study, rows: usize) -> Vec<String> {
    let profile = &study.profile;
    let summary = Summary::of(profile);
    let total_ns = summary.device_ns();
    let row = |cost: &Cost, rest: &[String]| {
        let time =
            cost.device_ns.map_or(["-".into(), "-".into()], |ns| [quantity(ns, Unit::Ns), percent(ns, total_ns)]);
        [&time, rest].concat()
    };
    let plural =
        |count: u64, one: &str, many: &str| format!("{} {}", grouped(count), if count == 1 { one } else { many });
    let mut lines = vec![format!(
        "{} of device time in {} and {}, from {}",
        quantity(total_ns, Unit::Ns),
        plural(summary.all_kernels.calls, "kernel launch", "kernel launches"),
        plural(summary.all_transfers.calls, "transfer", "transfers"),
        plural(profile.processes.len() as u64, "process", "processes"),
    )];

    let sites = summary.call_sites.iter().map(|(site, cost)| row(cost, &[grouped(cost.calls), site.clone()]));
    lines.extend(table("Call sites", &["time", "", "calls", "function < its callers"], sites, rows));
    let kernels = summary.kernels.iter().map(|&(name, ref cost)| row(cost, &[grouped(cost.calls), name.into()]));
    lines.extend(table("Kernels", &["time", "", "calls", "kernel"], kernels, rows));
    let operators = operators::by_name(profile).into_iter().map(|(name, cost)| {
        let times = [cost.total_device_ns, cost.self_device_ns, cost.total_host_ns, cost.self_host_ns];
        times.map(|ns| quantity(ns, Unit::Ns)).into_iter().chain([grouped(cost.calls), name.into()]).collect()
    });
    lines.extend(table("Operators", &["device", "self", "host", "self", "calls", "operator"], operators, rows));
    let stalls = summary.kernels.iter().filter_map(|(name, cost)| {
        let reasons = summary.stalls.get(name)?.iter().take(2);
        let reasons: Vec<_> =
            reasons.map(|&(reason, count)| format!("{reason} {}", percent(count, cost.samples))).collect();
        Some(row(cost, &[grouped(cost.samples), format!("{} in {name}", reasons.join(", "))]))
    });
    let stalls: Vec<_> = stalls.collect();
    lines.extend(table(
        "Stalls, as shares of a kernel's samples",
        &["time", "", "samples", "reasons"],
        stalls.into_iter(),
        rows,
    ));
    let transfers = summary
        .transfers
        .iter()
        .map(|&(name, ref cost)| row(cost, &[grouped(cost.calls), quantity(cost.bytes, Unit::Bytes), name.into()]));
    lines.extend(table("Transfers", &["time", "", "calls", "size", "kind"], transfers, rows));
    let source_lines = summary.lines.iter().map(|((kernel, line), cost)| {
        let place = format!("{}:{} in {kernel}", line.file, line.number);
        row(cost, &[grouped(cost.samples), line.text.as_ref().map_or(place.clone(), |text| format!("{place}: {text}"))])
    });
    lines.extend(table("Kernel lines, estimated from samples", &["time", "", "samples", "line"], source_lines, rows));
    let mut steps: Vec<_> = study.steps.iter().map(|step| (step.mark.number, step.breakdown)).collect();
    steps.sort_by_key(|(_, step)| std::cmp::Reverse(step.total_ns));
    let steps = steps.into_iter().map(|(number, step)| {
        let shares = [step.kernel_ns, step.memcpy_ns + step.memset_ns, step.communication_ns]
            .map(|ns| percent(ns, step.total_ns));
        [&[quantity(step.total_ns, Unit::Ns)][..], &shares, &[number.to_string()]].concat()
    });
    lines.extend(table("Slowest steps", &["time", "kernels", "transfers", "communication", "step"], steps, rows));
    lines
}
