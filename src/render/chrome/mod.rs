//! The timeline in Chrome's trace format, spelled as PyTorch's profiler spells it.

mod calls;
mod device;
mod events;
mod host;
mod lanes;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use self::calls::Calls;
use self::events::Events;
use crate::analysis::devices::work_by_device;
use crate::analysis::study::Study;
use crate::profile::{Device, Process, Profile, StepSource};

/// Says why, if there is nothing to write.
pub fn check(study: &Study) -> Result<()> {
    let processes = &study.profile.processes;
    ensure!(
        processes.iter().any(|process| process.window.is_some()),
        "the chrome format needs a timeline, and the input has none. Record with `--timeline-mb` above 0"
    );
    ensure!(processes.iter().any(has_events), "the timeline has no timed launch or host event in the selection");
    Ok(())
}

fn has_events(process: &Process) -> bool {
    !(process.timeline.work.is_empty() && process.timeline.host.is_empty())
}

pub fn write(study: &Study, output: &mut dyn Write) -> Result<()> {
    check(study)?;
    let profile = &study.profile;
    let processes = profile.processes.iter().enumerate().filter(|(_, process)| has_events(process));
    let base_ns = processes.clone().map(|(_, process)| process.timeline.origin_unix_ns).min().unwrap_or(0);
    // Holistic Trace Analysis looks for `"rank": N`, with the space.
    let header = format!("{:#}", header(profile, base_ns));
    write!(output, "{},\n  \"traceEvents\": [", header.strip_suffix("\n}").unwrap_or(&header))?;

    let mut devices = vec![Vec::new(); profile.processes.len()];
    for (device, work) in profile.devices.iter().zip(work_by_device(profile)).filter(|(_, work)| !work.is_empty()) {
        devices[device.process].push((device, work));
    }
    let mut events = Events::new(output);
    for (index, process) in processes {
        events.offset_ns = process.timeline.origin_unix_ns - base_ns;
        let mut calls = Calls::of(profile, &process.timeline, &mut events);
        host::write(profile, process, &mut calls, &mut events)?;
        for (device, work) in &devices[index] {
            device::write(profile, device, work, &calls, &mut events)?;
        }
    }
    Ok(output.write_all(b"\n]}\n")?)
}

fn header(profile: &Profile, base_ns: u64) -> Value {
    let mut header = json!({"schemaVersion": 1});
    let ranks = BTreeSet::from_iter(profile.processes.iter().map(|process| process.rank));
    if let (1, Some(Some(rank))) = (ranks.len(), ranks.first()) {
        header["distributedInfo"] = json!({"rank": rank});
    }
    let hosts = BTreeSet::from_iter(profile.processes.iter().map(|process| process.host.as_deref()));
    if let (1, Some(Some(host))) = (hosts.len(), hosts.first()) {
        header["host_name"] = json!(host);
    }
    let devices = BTreeMap::from_iter(profile.devices.iter().map(|device| (device.ordinal, device)));
    header["deviceProperties"] = devices.into_values().map(properties).collect();
    // A reader need not suspect that the last step was cut short.
    if profile.processes.iter().all(|process| process.timeline.step_source == StepSource::Program) {
        header["stepsAreWhole"] = true.into();
    }
    (header["displayTimeUnit"], header["baseTimeNanoseconds"]) = ("ms".into(), base_ns.into());
    header
}

fn properties(device: &Device) -> Value {
    let Some(has) = device.capabilities else { return json!({"id": device.ordinal, "name": device.name}) };
    json!({
        "id": device.ordinal,
        "name": device.name,
        "totalGlobalMem": has.memory_bytes,
        "computeMajor": has.compute_capability[0],
        "computeMinor": has.compute_capability[1],
        "numSms": has.multiprocessors,
        "warpSize": has.warp_threads,
        "maxThreadsPerMultiprocessor": has.threads_per_multiprocessor,
        "regsPerMultiprocessor": has.registers_per_multiprocessor,
        "sharedMemPerMultiprocessor": has.shared_memory_bytes_per_multiprocessor,
    })
}

/// What tells a process's groups of tracks from another's.
fn labels(process: &Process) -> String {
    let (rank, pid) = (process.rank.map(|rank| format!("rank {rank}")), process.pid.map(|pid| format!("pid {pid}")));
    Vec::from_iter([rank, process.host.clone(), pid].into_iter().flatten()).join(", ")
}
