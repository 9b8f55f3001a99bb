//! Writes a comparison as tables for a terminal.

use super::words::{amount, from_to, growth, measure, per, relative};
use crate::common::units::{counted, quantity};
use crate::text::table::{function, table};
use crate::text::time::class_name;
use analysis::diff::{Basis, Change, Diff, Run, SIDES};
use analysis::views::Unit;
use text::printable;

const ROWS: usize = 15;
const FIGURES: [&str; 4] = ["before", "after", "change", ""];

pub fn render(diff: &Diff) -> String {
    let (unit, per) = (diff.view.unit(), per(diff.basis));
    let mut lines =
        Vec::from_iter(diff.waits_ns().into_iter().map(|(what, ns)| format!("{what}: {}", from_to(ns, Unit::Ns))));
    lines.push(format!("{}: {}", measure(diff), from_to(diff.total, unit)));
    lines.push(String::new());
    lines.push(match diff.basis {
        Basis::Step => "Means over steps".into(),
        Basis::Run => "Sums over whole runs".into(),
    });
    let (work, time) =
        if diff.is_on_host { ("Computing", "time in operators") } else { ("Kernels and transfers", "device time") };
    lines.extend(SIDES.iter().zip(&diff.runs).map(|(side, run)| format!("  {side}: {}", extent(run, time))));

    let mut add = |heading: &str, columns: &[&str], rows: Vec<(Option<Change>, Unit, Vec<String>)>| {
        let rows = rows.into_iter().map(|(change, unit, rest)| [figures(change, unit), rest].concat());
        lines.extend(table(heading, &[&FIGURES, columns].concat(), rows, ROWS));
    };
    if let Some(step) = &diff.step {
        let is_computing_on_host = diff.is_on_host && !diff.kernels.is_empty();
        let parts = step.parts_ns.iter().filter(|(_, ns)| ns.is_some_and(|ns| ns.larger() > 0.0));
        let whole = ("whole step", Some(step.mean_ns));
        let row = |&(name, ns)| (ns, Unit::Ns, vec![class_name(name, is_computing_on_host).into()]);
        add("The mean step", &["part"], [&whole].into_iter().chain(parts).map(row).collect());
    }
    let kernels = diff.kernels.iter().map(|row| (row.device_ns, Unit::Ns, vec![calls(row.calls), function(&row.name)]));
    add(&format!("{work}, by change in {time}{per}"), &["calls", "name"], kernels.collect());

    let has_device = diff.operators.iter().any(|row| row.self_device_ns.is_some());
    let operators = diff.operators.iter().map(|row| {
        let host = has_device.then(|| growth(row.self_host_ns, Unit::Ns));
        let rest = host.into_iter().chain([calls(row.calls), row.name.clone()]).collect();
        (row.self_device_ns.or(Some(row.self_host_ns)), Unit::Ns, rest)
    });
    let (place, columns) = if has_device {
        (if diff.is_on_host { "computing" } else { "device" }, &["self host", "calls", "operator"][..])
    } else {
        ("host", &["calls", "operator"][..])
    };
    add(&format!("Operators, by change in self {place} time{per}"), columns, operators.collect());

    let frames = diff.frames.iter().map(|row| (Some(row.total), unit, vec![growth(row.own, unit), row.name.clone()]));
    add(&format!("Your frames, by change in their own {}", measure(diff)), &["own", "frame"], frames.collect());

    if !diff.notes.is_empty() {
        lines.extend([String::new(), "Notes".into()]);
        lines.extend(diff.notes.iter().map(|note| format!("  {}", printable(note))));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

fn figures(change: Option<Change>, unit: Unit) -> Vec<String> {
    let Some(change) = change else { return vec!["-".into(); FIGURES.len()] };
    vec![amount(change.before, unit), amount(change.after, unit), growth(change, unit), relative(change)]
}

fn calls(calls: Change) -> String {
    let [before, after] = [calls.before, calls.after].map(|calls| amount(calls, Unit::Count));
    if before == after { after } else { format!("{before} to {after}") }
}

fn extent(run: &Run, time: &str) -> String {
    let steps = run.steps.map_or(String::new(), |steps| counted(steps, "step of ", "steps of "));
    let left_out = match run.left_out_ns {
        0 => String::new(),
        ns => format!(", without {} of {time} outside what is compared", quantity(ns, Unit::Ns)),
    };
    format!("{steps}{}{left_out}", counted(run.processes as u64, "process", "processes"))
}
