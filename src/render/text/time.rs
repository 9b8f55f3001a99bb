//! Prints where the wall-clock time went: steps, devices, gaps, ranges and runtime calls.

use crate::common::units::{grouped, measured, percent};
use crate::document::{Section, table};
use analysis::common::{DurationStats, kernel_of, largest_first};
use analysis::idle::places::by_place;
use analysis::run::summary::{RunSummary, SlowStep};
use analysis::study::Study;
use analysis::timeline::period::Period;
use analysis::timeline::processes::name_of;
use analysis::timeline::steps::{Breakdown, Step};
use analysis::totals::{api_calls, ranges};
use analysis::views::Unit;
use profile::Process;

const PARTIAL: &str = " (only the end of the run)";
const IN_WINDOWS: &str = " (only in the windows)";
const MIN_SHARE_OF_A_MAIN_PART: f64 = 0.01;
const SLOWEST_STEPS: &str = "Slowest steps";

pub fn time(ns: Option<u64>) -> String {
    measured(ns, Unit::Ns)
}

/// Formats the p50, the p99 and the maximum.
pub fn percentiles(stats: Option<DurationStats>) -> [String; 3] {
    [stats.map(|of| of.p50_ns), stats.map(|of| of.p99_ns), stats.map(|of| of.max_ns)].map(time)
}

pub fn share(share: Option<f64>) -> String {
    share.map_or("-".into(), |share| format!("{:.1}%", 100.0 * share))
}

/// Returns the suffix that warns, in a table's heading, that the timeline holds only part of the run.
pub fn extent(study: &Study) -> &'static str {
    let is_partial = |(process, &is_helper): (&Process, &bool)| !is_helper && process.has_partial_timeline();
    let processes = &study.profile.processes;
    let is_scaled = processes.iter().any(|process| process.timeline.scaled_to_ns.is_some());
    extent_of(processes.iter().zip(&study.is_helper).any(is_partial), is_scaled)
}

fn extent_of(is_partial: bool, is_scaled: bool) -> &'static str {
    match (is_partial, is_scaled) {
        (false, _) => "",
        (true, false) => PARTIAL,
        (true, true) => IN_WINDOWS,
    }
}

/// Names a part of a step. The names differ in a run whose kernels are all operators on the CPU.
pub fn class_name(name: &str, is_on_host: bool) -> &str {
    match name {
        "kernels" if is_on_host => "operators",
        "operators and ranges on the host" if is_on_host => "ranges",
        name => name,
    }
}

/// Lists what the mean step was spent on, or the whole timeline if there are no steps.
pub fn breakdown(study: &Study) -> Section {
    parts(study, 0.0)
}

/// The same, without the parts that hardly count.
pub fn main_parts(study: &Study) -> Section {
    parts(study, MIN_SHARE_OF_A_MAIN_PART)
}

fn parts(study: &Study, min_share: f64) -> Section {
    let (heading, count, sum): (_, _, Breakdown) = match study.step_times().filter(|_| study.has_steps()) {
        Some(DurationStats { count: 1, max_ns, .. }) => {
            let step = &study.steps[0];
            (format!("Step {}: {}", step.mark.number, time(Some(max_ns))), 1, step.breakdown)
        }
        Some(times) => {
            let [p50, p99, max] = percentiles(Some(times));
            let (count, mean) = (grouped(times.count), time(Some(times.mean_ns)));
            let heading = format!("The mean of {count} steps: {mean} (p50 {p50}, p99 {p99}, max {max})");
            (heading, times.count, study.steps.iter().map(|step| step.breakdown).sum())
        }
        None => {
            let periods = study.periods.iter().map(|period| period.breakdown).filter(|period| period.total_ns > 0);
            let (count, sum) = (periods.clone().count() as u64, periods.sum::<Breakdown>());
            let whose = if count > 1 { " of the mean process" } else { "" };
            (format!("Wall time{whose}: {}", time(sum.total_ns.checked_div(count))), count, sum)
        }
    };
    let is_on_host = study.is_on_host() && !study.profile.launches.is_empty();
    let has_compiled = !study.profile.compilations.is_empty();
    let part_name = |name| match class_name(name, is_on_host) {
        "ranges" if has_compiled => "compiling and ranges".into(),
        name => name.to_owned(),
    };
    let parts = sum.classes().into_iter().filter_map(|(name, ns)| Some((name, ns.filter(|&ns| ns > 0)?)));
    let parts = largest_first(parts, |&(_, ns)| ns);
    let count_shown = parts.iter().filter(|&&(_, ns)| ns as f64 >= min_share * sum.total_ns as f64).count();
    let rows =
        parts.into_iter().map(|(name, ns)| vec![part_name(name), time(Some(ns / count)), percent(ns, sum.total_ns)]);
    let unseen = study.periods.iter().any(Period::lacks_work).then(|| {
        let sum_ns = |ns: fn(&Period) -> u64| study.periods.iter().map(ns).fold(0, u64::saturating_add);
        let share = percent(sum_ns(|period| period.unseen_ns), sum_ns(|period| period.breakdown.total_ns));
        format!("For {share} of the time it is unknown whether kernels ran: the input lacks some.")
    });
    table(&(heading + extent(study)), &["spent on", "time", "share"], rows.take(count_shown), usize::MAX)
        .with_remarks(unseen)
}

pub fn slowest_steps(study: &Study, rows: usize) -> Section {
    let steps = largest_first(study.steps.iter().filter(|_| study.has_steps()), |step| step.breakdown.total_ns);
    let row = |step: &Step| step_row(step.mark.number, step.breakdown, &of_process(study, step.process));
    let heading = format!("{SLOWEST_STEPS}{}", extent(study));
    table(&heading, &step_columns(study.is_on_host()), steps.into_iter().map(row), rows)
}

pub fn slowest_steps_of_run(run: &RunSummary, is_on_host: bool) -> Section {
    // `table` takes only the rows that it shows, so no index passes the end of the steps that were kept.
    let steps = (0..run.steps).map(|index| {
        let &SlowStep { number, breakdown, rank, pid } = &run.slowest_steps[index];
        let whose = name_of(rank, pid).map(|name| format!(" of {name}"));
        step_row(number, breakdown, &whose.filter(|_| run.processes > 1).unwrap_or_default())
    });
    let heading = format!("{SLOWEST_STEPS}{}", extent_of(run.has_partial_timeline || run.is_scaled, run.is_scaled));
    table(&heading, &step_columns(is_on_host), steps, run.rows)
}

fn step_columns(is_on_host: bool) -> [&'static str; 6] {
    ["step", "time", if is_on_host { "operators" } else { "kernels" }, "transfers", "communication", "loader"]
}

fn step_row(number: u64, breakdown: Breakdown, whose: &str) -> Vec<String> {
    let Breakdown { total_ns, kernel_ns, memcpy_ns, memset_ns, communication_ns, dataloader_ns, .. } = breakdown;
    let parts_ns = [Some(kernel_ns), Some(memcpy_ns + memset_ns), Some(communication_ns), dataloader_ns];
    let shares = parts_ns.map(|ns| ns.map_or("-".into(), |ns| percent(ns, total_ns)));
    [&[format!("step {number}{whose}"), time(Some(total_ns))][..], &shares].concat()
}

pub fn iterations(study: &Study, rows: usize) -> Section {
    let iterations = Vec::from_iter(largest_first(&study.iterations, |row| row.total_ns).into_iter().map(|row| {
        let of = |what, number: Option<u32>| number.map_or(String::new(), |number| format!(" {what} {number}"));
        let (model, device) = (of("of model", row.model), of("on device", row.device));
        let name = format!("{}{model}{device}{}", row.iteration, of_process(study, row.process));
        let times = [Some(row.total_ns), row.data_gap_ns, row.forward_backward_ns, row.refresh_ns].map(time);
        [&[name][..], &times].concat()
    }));
    let heading = format!("Iterations{}{}", if study.is_on_host() { "" } else { " on the device" }, extent(study));
    let heading = match &iterations[..] {
        [slowest, _, ..] => format!("{heading}: the slowest of {} is {}", grouped(iterations.len() as u64), slowest[0]),
        _ => heading,
    };
    table(&heading, &["iteration", "time", "data gap", "forward and backward", "refresh"], iterations.into_iter(), rows)
}

/// Prints nothing unless devices communicate or are NPUs, because the table would only repeat their utilisation.
pub fn overlap(study: &Study, rows: usize) -> Section {
    let is_wanted = |row| kernel_of(row).is_some_and(|kernel| kernel.is_communication() || kernel.core_type.is_some());
    if !study.profile.launches.iter().any(is_wanted) {
        return Section::default();
    }
    let overlaps = largest_first(&study.overlaps, |row| row.total_ns).into_iter().map(|row| {
        let step = row.step.map_or(String::new(), |step| format!("step {step} on "));
        let times = [row.total_ns, row.computing_ns, row.communication_ns, row.overlap_ns, row.free_ns]
            .map(|ns| time(Some(ns)));
        [&[format!("{step}device {}{}", row.device, of_process(study, row.process))][..], &times].concat()
    });
    let columns = ["where", "time", "computing", "communication", "both", "neither"];
    table(&format!("Computing and communication, from the first kernel on{}", extent(study)), &columns, overlaps, rows)
}

pub fn api_calls(study: &Study, rows: usize) -> Section {
    let calls = api_calls::by_name(&study.profile).into_iter().map(|(name, cost)| {
        let durations = [cost.shortest_ns, cost.mean_ns(), cost.longest_ns, cost.waited_ns].map(time);
        let sums = [name.into(), time(cost.host_ns), measured(cost.calls, Unit::Count)];
        [&sums[..], &durations, &[grouped(cost.launches)]].concat()
    });
    let columns = ["function", "host", "calls", "min", "mean", "max", "waited", "launches"];
    table("Calls of the runtime", &columns, calls, rows)
}

/// Prints the accelerators, with the least busy first.
pub fn devices(study: &Study, rows: usize) -> Section {
    let accelerators = study.devices.iter().filter(|used| !used.is_host);
    let mut devices: Vec<_> = accelerators.filter_map(|used| Some((used.utilisation?, used))).collect();
    devices.sort_by(|a, b| a.0.total_cmp(&b.0));
    let devices = devices.into_iter().map(|(_, used)| {
        let device = &study.profile.devices[used.device];
        let name = device_name(device.ordinal, &device.name) + &of_process(study, device.process);
        [&[name][..], &[used.utilisation, used.sm_efficiency, used.occupancy].map(share), &[time(used.idle_ns)]]
            .concat()
    });
    let columns = ["device", "utilisation", "SM efficiency", "occupancy", "idle"];
    table(&format!("Devices{}", extent(study)), &columns, devices, rows)
}

pub fn idle(study: &Study, rows: usize) -> Section {
    let total_ns = study.idle.iter().map(|idle| idle.ns).fold(0, u64::saturating_add);
    let places = by_place(&study.idle, &study.profile.stacks)
        .into_iter()
        .map(|(place, ns)| vec![place, time(Some(ns)), percent(ns, total_ns)]);
    let heading =
        if study.is_on_host() { "What ran outside operators" } else { "What the host did while a device had no work" };
    table(&format!("{heading}{}", extent(study)), &["function < its callers", "idle", "share"], places, rows)
}

pub fn ranges(study: &Study, rows: usize) -> Section {
    let ranges = ranges::by_name(&study.profile).into_iter().map(|range| {
        let sums =
            [range.name.into(), time(Some(range.host_ns)), time(range.charged_ns), grouped(range.durations.count)];
        [&sums[..], &percentiles(Some(range.durations))].concat()
    });
    let work = if study.is_on_host() { "operators" } else { "device" };
    table(&format!("Ranges{}", extent(study)), &["range", "host", work, "calls", "p50", "p99", "max"], ranges, rows)
}

pub fn device_name(ordinal: u32, name: &str) -> String {
    if name == "unnamed" { format!("device {ordinal}") } else { format!("device {ordinal} ({name})") }
}

/// Names a process, unless it is the only one that is no helper.
pub fn process_name(study: &Study, process: usize) -> Option<&str> {
    let has_peers = || study.is_helper.iter().filter(|&&is_helper| !is_helper).nth(1).is_some();
    (study.is_helper[process] || has_peers()).then(|| &*study.process_names[process])
}

fn of_process(study: &Study, process: usize) -> String {
    process_name(study, process).map_or(String::new(), |name| format!(" of {name}"))
}
