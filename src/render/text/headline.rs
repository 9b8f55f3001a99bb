//! Says in a few lines what ran, and for how long.

use super::time::{share, time};
use crate::common::units::{clipped, counted, grouped, quantity};
use crate::document::{Section, paragraphs};
use analysis::run::summary::RunSummary;
use analysis::study::Study;
use analysis::totals::host::HostTotals;
use analysis::totals::summary::Summary;
use analysis::views::Unit;
use profile::{MemoryPool, Operator, Quality};

const MAX_DEVICE_NAME_CHARACTERS: usize = 40;

pub fn of_study(study: &Study, work: &Summary, threads: &HostTotals) -> Section {
    let (profile, processes) = (&study.profile, study.profile.process_count());
    let sum = |figure: fn(&Operator) -> u64| profile.operators.iter().map(figure).fold(0, u64::saturating_add);
    let first = match (&profile.launches[..], profile.quality.launches_without_kernels) {
        _ if study.is_only_sampled => of_threads(threads),
        ([], count @ 1..) => {
            format!("The device time is unknown: the kernels of all {} launches are missing", grouped(count))
        }
        ([], _) if study.is_on_host() => {
            let outermost_ns = sum(|operator| if operator.parent.is_none() { operator.host_ns } else { 0 });
            on_host(outermost_ns, sum(|operator| operator.calls), processes)
        }
        _ => of_work(work, processes),
    };
    let is_narrowed = study.selection.kernel.is_some() || study.selection.range.is_some();
    let whole = is_narrowed.then(|| "Utilisation, steps and wall time count all work, selected or not".into());
    paragraphs(
        "",
        [Some(first), scaled(&profile.quality), overlapped(work), of_devices(study, work), whole].into_iter().flatten(),
    )
}

pub fn of_run(run: &RunSummary, work: &Summary, quality: &Quality) -> Section {
    let first = if run.host.all.is_empty() { of_work(work, run.processes) } else { of_threads(&run.host) };
    paragraphs("", [first].into_iter().chain(scaled(quality)).chain(overlapped(work)))
}

fn of_threads(totals: &HostTotals) -> String {
    format!(
        "{} elapsed and {} of CPU time, in {} of {}",
        time(Some(totals.elapsed_ns())),
        time(Some(totals.all.cpu_ns())),
        counted(totals.threads() as u64, "thread", "threads"),
        counted(totals.processes() as u64, "process", "processes"),
    )
}

fn of_work(&Summary { all_kernels, all_transfers, is_on_host, device_ns, .. }: &Summary, processes: u64) -> String {
    if is_on_host {
        return on_host(device_ns, all_kernels.calls, processes);
    }
    let launches = counted(all_kernels.calls, "kernel launch", "kernel launches");
    let transfers = counted(all_transfers.calls, "transfer", "transfers");
    let work = if all_transfers.calls > 0 { format!("{launches} and {transfers}") } else { launches };
    format!("{} of device time in {work}, from {}", time(Some(device_ns)), counted(processes, "process", "processes"))
}

fn on_host(ns: u64, calls: u64, processes: u64) -> String {
    let (calls, processes) = (counted(calls, "call", "calls"), counted(processes, "process", "processes"));
    format!("{} on the CPU in {calls} of operators, from {processes}", time(Some(ns)))
}

fn scaled(quality: &Quality) -> Option<String> {
    let scaling = quality.scaling?;
    let error =
        scaling.error().map_or("Its error is unknown".into(), |it| format!("It may be off by {}", share(Some(it))));
    let windows = counted(scaling.windows, "window", "windows");
    Some(format!("That is scaled from {windows}, in {} of the time. {error}", share(Some(scaling.recorded_share()))))
}

fn overlapped(work: &Summary) -> Option<String> {
    let ns = Some(work.all_kernels.overlapped_ns).filter(|&ns| ns > 0)?;
    Some(format!(
        "That leaves out {} in which a kernel had begun, but only waited for the one before it in its stream",
        time(Some(ns))
    ))
}

fn of_devices(study: &Study, work: &Summary) -> Option<String> {
    let accelerators = study.devices.iter().filter(|used| !used.is_host);
    let mut devices = Vec::from_iter(accelerators.filter_map(|used| Some((used.utilisation?, used.device))));
    devices.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (&(least, device), &(most, _)) = devices.first().zip(devices.last())?;
    let [least, most] = [least, most].map(|busy| if busy < 0.001 { "under 0.1%".into() } else { share(Some(busy)) });
    let shares = if least == most { least } else { format!("{least} to {most}") };
    let which = match (devices.len(), &*study.profile.devices[device].name) {
        (1, "unnamed") => "The device".into(),
        (1, name) => clipped(name, MAX_DEVICE_NAME_CHARACTERS),
        (count, _) => format!("{} devices", grouped(count as u64)),
    };
    let peaks = study.profile.memory_peaks.iter().filter(|peak| peak.pool != MemoryPool::HOST);
    let peak = peaks.map(|peak| peak.allocated_bytes).max().filter(|&bytes| bytes > 0);
    let peak = peak.map_or(String::new(), |bytes| format!(", with at most {} allocated", quantity(bytes, Unit::Bytes)));
    let what = if work.collectives.is_empty() { "kernels" } else { "kernels or collectives" };
    Some(format!("{which} ran {what} {shares} of the time{}{peak}", super::time::extent(study)))
}
