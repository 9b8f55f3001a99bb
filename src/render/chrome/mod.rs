//! Writes the timeline in Chrome's trace format, with the names and keys that PyTorch's profiler uses.

mod calls;
mod collectives;
mod device;
mod events;
mod host;
mod lanes;
mod memory;
mod samples;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::calls::Calls;
use self::collectives::Collectives;
use self::events::Events;
use analysis::timeline::devices::work_by_device;
use analysis::totals::parked::parked;
use profile::{Device, HostSample, Process, Profile, StepSource, WorkEvent};

pub struct Export<'a> {
    profile: &'a Profile,
    /// These are the processes that have events, as indexes into [`Profile::processes`].
    pub processes: Vec<usize>,
    /// All files share this base, because Holistic Trace Analysis aligns them by their events' times alone.
    base_unix_ns: u64,
    /// This lists, for each process, the devices that had work.
    devices: Vec<Vec<(&'a Device, Vec<&'a WorkEvent>)>>,
    call_names: Vec<Option<&'a str>>,
    /// This has each process's samples, without those of parked threads.
    samples: Vec<Vec<HostSample>>,
}

impl<'a> Export<'a> {
    /// Fails with an explanation if there is nothing to write.
    pub fn of(profile: &'a Profile) -> Result<Self> {
        ensure!(
            profile.processes.iter().any(|process| process.window.is_some() || !process.timeline.samples.is_empty()),
            "the chrome format needs a timeline, and the input has none. Record with `--timeline-mb` above 0"
        );
        let timeline = |process: usize| &profile.processes[process].timeline;
        let has_events = |&process: &usize| !(timeline(process).work.is_empty() && timeline(process).host.is_empty());
        let is_parked = parked(profile);
        let is_shown = |sample: &HostSample| !is_parked[sample.row as usize] && sample.unix_span.duration_ns() > 0;
        let samples = profile.processes.iter().map(|process| process.timeline.samples.iter().copied().filter(is_shown));
        let samples: Vec<Vec<_>> = samples.map(Iterator::collect).collect();
        let mut processes = Vec::from_iter((0..profile.processes.len()).filter(has_events));
        if processes.is_empty() {
            processes.extend(samples.iter().position(|samples| !samples.is_empty()));
        }
        let origins_ns = processes.iter().map(|&process| timeline(process).origin_unix_ns);
        let base_unix_ns = origins_ns.chain(samples.iter().flatten().map(|sample| sample.unix_span.start_ns)).min();
        let base_unix_ns = base_unix_ns.context("the timeline has no timed launch or host event in the selection")?;
        let mut devices = vec![Vec::new(); profile.processes.len()];
        for (device, work) in profile.devices.iter().zip(work_by_device(profile)).filter(|(_, work)| !work.is_empty()) {
            devices[device.process].push((device, work));
        }
        Ok(Self { profile, processes, base_unix_ns, devices, call_names: profile.stacks.runtime_calls(), samples })
    }

    /// Writes one file, with the given subset of [`Self::processes`].
    pub fn write(&self, processes: &[usize], output: &mut dyn Write) -> Result<()> {
        // The header is pretty-printed, because Holistic Trace Analysis looks for `"rank": N` with the space.
        let header = format!("{:#}", self.header(processes));
        write!(output, "{},\n  \"traceEvents\": [", header.strip_suffix("\n}").unwrap_or(&header))?;
        let (profile, mut events) = (self.profile, Events::new(output));
        for &index in processes.iter().filter(|&&index| !profile.processes[index].has_only_samples()) {
            let process = &profile.processes[index];
            events.offset_ns = process.timeline.origin_unix_ns - self.base_unix_ns;
            let mut calls = Calls::of(profile, &process.timeline, &self.call_names, &mut events);
            let collectives = Collectives::of(&process.timeline);
            host::write(profile, process, &mut calls, &collectives, &mut events)?;
            for (device, work) in &self.devices[index] {
                device::write(profile, device, work, &calls, &collectives, &mut events)?;
            }
        }
        for (index, own) in self.samples.iter().enumerate().filter(|(_, samples)| !samples.is_empty()) {
            // A process without events goes in the file of its nearest ancestor that has some, or else in the first.
            let owner = profile.lineage(index).find(|ancestor| self.processes.binary_search(ancestor).is_ok());
            if processes.contains(&owner.unwrap_or(self.processes[0])) {
                samples::write(profile, &profile.processes[index], own, self.base_unix_ns, &mut events)?;
            }
        }
        Ok(output.write_all(b"\n]}\n")?)
    }

    fn header(&self, indexes: &[usize]) -> Value {
        let mut header = json!({"schemaVersion": 1});
        let mut processes = indexes.iter().map(|&index| &self.profile.processes[index]);
        if let [index] = *indexes {
            let Process { rank, host, .. } = &self.profile.processes[index];
            rank.iter().for_each(|rank| header["distributedInfo"] = json!({"rank": rank}));
            host.iter().for_each(|host| header["host_name"] = json!(host));
            header["deviceProperties"] = self.devices[index].iter().map(|(device, _)| properties(device)).collect();
        } else {
            // This key is aiflame's own. Without it, a reader would take the processes for the threads of one.
            header["processCount"] = indexes.len().into();
        }
        // This key is aiflame's own. It tells a reader that the last step was not cut short.
        if processes.all(|process| process.timeline.step_source == StepSource::Program) {
            header["stepsAreWhole"] = true.into();
        }
        if self.profile.quality.scaling.is_some() {
            header["otherData"] =
                json!({"note": "`--overhead` recorded in windows. The events are theirs, and are not scaled"});
        }
        (header["displayTimeUnit"], header["baseTimeNanoseconds"]) = ("ms".into(), self.base_unix_ns.into());
        header
    }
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
        "maxBlocksPerMultiProcessor": has.blocks_per_multiprocessor,
        "regsPerMultiprocessor": has.registers_per_multiprocessor,
        "sharedMemPerMultiprocessor": has.shared_memory_bytes_per_multiprocessor,
    })
}
