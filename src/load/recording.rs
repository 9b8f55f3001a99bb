//! Adds one of our own recordings to a profile.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::estimates::estimate_untimed;
use super::host_stacks::{MERGED, add_stacks};
use super::kernel_code::{KernelCode, SiteSamples};
use super::operators::{OperatorNames, add_memory, add_operators, operator_of};
use crate::profile::{Device, Frame, FrameKind, Launches, Process, Profile, ShapedLaunches, TimelineWindow, Waits};
use crate::recording::reader::Recording;
use crate::recording::records::{self, DeviceCapabilities, DeviceId, Key, Loss, ModuleId, NameId, Note, Site};
use crate::symbols::store::Symbols;
use crate::text::base_name;

/// Stands for a definition that was in a damaged part of the file.
pub const LOST: &str = "[lost]";
pub const UNFINISHED: &str =
    "a process is still running, or ended without exit handlers: up to its last second is missing";

pub fn add(profile: &mut Profile, recording: &Recording, symbols: &Symbols) -> Result<()> {
    let names = OperatorNames::of(recording);
    let (stacks, operator_stacks) = add_stacks(profile, recording, symbols, &names)?;
    let lost_stack = profile.stacks.push(None, Frame::named(LOST, FrameKind::Gap))?;
    let stack_of = |id| stacks.get(&id).copied().unwrap_or(lost_stack);

    let process = profile.processes.len();
    profile.processes.push(describe_process(recording));
    if !recording.finished && recording.damage.is_none() {
        profile.quality.note(UNFINISHED);
    }
    for (_, Note(note)) in recording.all::<Note>() {
        profile.quality.note(note);
    }

    let operators = add_operators(profile, recording, process, &names, |id| {
        operator_stacks.get(&id).copied().unwrap_or(lost_stack)
    });
    add_memory(profile, recording, process, &operators);

    let mut samples: FxHashMap<Site, SiteSamples> = FxHashMap::default();
    let mut sampled_untimed = FxHashSet::default();
    for &(key, sums) in &recording.totals {
        let quality = &mut profile.quality;
        match key {
            Key::Samples { site, location, kind } => {
                samples.entry(site).or_default().entry(location).or_default().push((kind, sums.count))
            }
            Key::SampledUntimed(site) => _ = sampled_untimed.insert(site),
            Key::Waits(caller) => {
                profile.waits.push(Waits { process, thread: None, stack: stack_of(caller.stack), host_ns: sums.ns })
            }
            Key::Loss(Loss::DroppedRecords) => quality.dropped_records += sums.count,
            Key::Loss(Loss::DroppedSamples) => quality.dropped_samples += sums.count,
            Key::Loss(Loss::UnmatchedSamples) => quality.unmatched_samples += sums.count,
            Key::Loss(Loss::AmbiguousSamples) => quality.ambiguous_samples += sums.count,
            Key::Loss(Loss::ApportionedSamples) => quality.apportioned_samples += sums.count,
            _ => {}
        }
    }

    let mut code = KernelCode::new(recording, symbols, &names);
    let mut devices = BTreeMap::new();
    let mut device_index = |profile: &mut Profile, id: DeviceId| {
        *devices.entry(id).or_insert_with(|| {
            let name = recording.get(id).map_or(LOST, |device| &device.name).into();
            let described = recording.all::<DeviceCapabilities>().find(|(_, described)| described.0 == id);
            profile.devices.push(Device {
                process,
                ordinal: recording.get(id).map_or(0, |device| device.ordinal),
                name,
                capabilities: described.map(|(_, described)| described.1),
            });
            profile.devices.len() - 1
        })
    };
    let (first, mut to_estimate) = (profile.launches.len(), Vec::new());
    for &(key, sums) in &recording.totals {
        let (caller, work, device, samples) = match key {
            Key::Launches(site) => {
                let device = recording.get(site.stream).map(|stream| device_index(profile, stream.device));
                to_estimate.extend(sampled_untimed.contains(&site).then(|| profile.launches.len() - first));
                (site.caller, site.work, device, samples.remove(&site))
            }
            Key::Unreported { caller, work } if sums.count > 0 => (caller, work, None, None),
            Key::Shapes { device, work, shape } => {
                let Some(&shape) = recording.get(shape) else { continue };
                let (device, work) = (device_index(profile, device), code.work(work));
                profile.shapes.push(ShapedLaunches {
                    device,
                    work,
                    shape,
                    blocks_per_multiprocessor: None,
                    occupancy: None,
                    count: sums.count,
                    device_ns: sums.ns,
                });
                continue;
            }
            _ => continue,
        };
        let stack = stack_of(caller.stack);
        match profile
            .stacks
            .leaf_to_root(stack)
            .last()
            .filter(|root| root.kind == FrameKind::Gap)
            .map(|root| &*root.name)
        {
            Some(MERGED) => profile.quality.merged_stacks += sums.count,
            Some(_) => profile.quality.truncated_stacks += sums.count,
            None => {}
        }
        profile.quality.untimed_launches += sums.count.saturating_sub(sums.timed);
        let samples = code.samples(work, samples.unwrap_or_default(), &mut profile.quality);
        let records::Sums { count, timed, ns: device_ns, bytes } = sums;
        profile.launches.push(Launches {
            process,
            thread: None,
            device,
            stream: None,
            stack,
            operator: operator_of(recording, caller.stack).and_then(|operator| operators.get(&operator).copied()),
            work: code.work(work),
            count,
            timed,
            device_ns,
            estimated_ns: 0,
            bytes,
            samples,
        });
    }
    let estimated_ns = estimate_untimed(&mut profile.launches[first..], &to_estimate);
    profile.quality.estimated_ns = profile.quality.estimated_ns.saturating_add(estimated_ns);
    Ok(())
}

fn describe_process(recording: &Recording) -> Process {
    let process = &recording.process;
    let windows = recording.timeline().map(|span| {
        let (start_ns, end_ns) = span.start_and_end_ns();
        let since_start = |ns: u64| ns.saturating_sub(process.start_monotonic_ns);
        TimelineWindow { start_ns: since_start(start_ns), end_ns: since_start(end_ns), events: 1 }
    });
    Process {
        program: process.program.clone(),
        host: Some(process.host.clone()),
        pid: Some(process.pid),
        complete: Some(recording.finished && recording.damage.is_none()),
        rank: None,
        timeline: Default::default(),
        window: windows.reduce(|all, next| TimelineWindow {
            start_ns: all.start_ns.min(next.start_ns),
            end_ns: all.end_ns.max(next.end_ns),
            events: all.events + 1,
        }),
    }
}

pub fn name_text(recording: &Recording, name: NameId) -> &str {
    recording.get(name).map_or(LOST, |name| &name.0)
}

pub fn module_name(recording: &Recording, module: ModuleId) -> String {
    recording.get(module).map_or(LOST.into(), |module| base_name(&String::from_utf8_lossy(&module.path)).into())
}
