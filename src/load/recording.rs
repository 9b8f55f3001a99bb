//! Adds one of our own recordings to a profile.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel_code::{KernelCode, SiteSamples};
use crate::profile::{
    Device, Frame, FrameKind, Launches, Process, Profile, SourceLine, StackId, TimelineWindow, Waits,
};
use crate::recording::reader::Recording;
use crate::recording::records::{self, Key, Loss, ModuleId, NameId, Note, Site};
use crate::symbols::names::{function_name, is_mangled};
use crate::symbols::source::base_name;
use crate::symbols::store::Symbols;

/// Stands for a definition that was in a damaged part of the file.
pub const LOST: &str = "[lost]";
const TRUNCATED: &str = "[truncated]";
const MERGED: &str = "[too many stacks]";

pub fn add(profile: &mut Profile, recording: &Recording, symbols: &Symbols) -> Result<()> {
    let stacks = add_stacks(profile, recording, symbols)?;
    let lost_stack = profile.stacks.push(None, Frame::named(LOST, FrameKind::Gap))?;
    let stack_of = |id| stacks.get(&id).copied().unwrap_or(lost_stack);

    let process = profile.processes.len();
    profile.processes.push(describe_process(recording));
    if !recording.finished && recording.damage.is_none() {
        profile
            .quality
            .note("a process is still running, or ended without exit handlers: up to its last second is missing");
    }
    for (_, Note(note)) in recording.all::<Note>() {
        profile.quality.note(note);
    }

    let mut samples: FxHashMap<Site, SiteSamples> = FxHashMap::default();
    for &(key, sums) in &recording.totals {
        let quality = &mut profile.quality;
        match key {
            Key::Samples { site, location, kind } => {
                samples.entry(site).or_default().entry(location).or_default().push((kind, sums.count))
            }
            Key::Waits(caller) => {
                profile.waits.push(Waits { process, stack: stack_of(caller.stack), host_ns: sums.ns })
            }
            Key::Loss(Loss::DroppedRecords) => quality.dropped_records += sums.count,
            Key::Loss(Loss::DroppedSamples) => quality.dropped_samples += sums.count,
            Key::Loss(Loss::UnmatchedSamples) => quality.unmatched_samples += sums.count,
            Key::Loss(Loss::AmbiguousSamples) => quality.ambiguous_samples += sums.count,
            Key::Launches(_) => {}
        }
    }

    let mut code = KernelCode::new(recording, symbols);
    let mut devices = BTreeMap::new();
    for &(key, sums) in &recording.totals {
        let Key::Launches(site) = key else { continue };
        let device = recording.get(site.stream).map(|stream| {
            *devices.entry(stream.device).or_insert_with(|| {
                let name = recording.get(stream.device).map_or(LOST, |device| &device.name);
                profile.devices.push(Device { process, name: name.into() });
                profile.devices.len() - 1
            })
        });
        let stack = stack_of(site.caller.stack);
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
        let samples = code.samples(site.work, samples.remove(&site).unwrap_or_default(), &mut profile.quality);
        let records::Sums { count, timed, ns: device_ns, bytes } = sums;
        profile.launches.push(Launches {
            process,
            device,
            stack,
            work: code.work(site.work),
            count,
            timed,
            device_ns,
            bytes,
            samples,
        });
    }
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
        timeline: windows.reduce(|all, next| TimelineWindow {
            start_ns: all.start_ns.min(next.start_ns),
            end_ns: all.end_ns.max(next.end_ns),
            events: all.events + 1,
        }),
    }
}

fn add_stacks(
    profile: &mut Profile,
    recording: &Recording,
    symbols: &Symbols,
) -> Result<FxHashMap<records::StackId, StackId>> {
    let stacks = &mut profile.stacks;
    let mut loaded = FxHashMap::default();
    let mut named = FxHashMap::default();
    let mut unresolved = FxHashSet::default();
    for (id, stack) in recording.all::<records::Stack>() {
        let mut top = match stack.caller.map(|caller| loaded.get(&caller).copied()) {
            Some(None) => Some(stacks.push(None, Frame::named(LOST, FrameKind::Gap))?),
            caller => caller.flatten(),
        };
        let frames = match stack.frame {
            records::Frame::Native { module, svma } => {
                if symbols.frames.get(&(module, svma)).is_none_or(Vec::is_empty) {
                    unresolved.insert((module, svma));
                }
                named.entry((module, svma)).or_insert_with(|| native_frames(recording, symbols, module, svma)).clone()
            }
            records::Frame::RuntimeCall(name) => {
                let name = name_text(recording, name);
                // The loader's function of this name is on the stack too, unless it jumped to us.
                while let Some(loader) = top.filter(|&top| stacks.leaf(top).name == name) {
                    top = stacks.caller(loader);
                }
                vec![Frame::named(name, FrameKind::RuntimeCall)]
            }
            records::Frame::Truncated => vec![Frame::named(TRUNCATED, FrameKind::Gap)],
            records::Frame::Merged => vec![Frame::named(MERGED, FrameKind::Gap)],
        };
        for frame in frames {
            top = Some(stacks.push(top, frame)?);
        }
        loaded.extend(top.map(|top| (id, top)));
    }
    profile.quality.unresolved_frames += unresolved.len() as u64;
    Ok(loaded)
}

/// The function at an address, then those inlined there.
fn native_frames(recording: &Recording, symbols: &Symbols, module_id: ModuleId, svma: u64) -> Vec<Frame> {
    let module = recording.get(module_id);
    let in_program = module.is_some_and(|module| module.is_program);
    let scopes = symbols.frames.get(&(module_id, svma)).map_or(&[][..], Vec::as_slice);
    let Some(outermost) = scopes.first() else {
        let name = format!("{}+{svma:#x}", module_name(recording, module_id));
        return vec![Frame { in_program, ..Frame::named(name, FrameKind::C) }];
    };
    let frames = scopes.iter().map(|scope| Frame {
        name: function_name(&scope.symbol),
        kind: if is_mangled(&scope.symbol) || is_mangled(&outermost.symbol) { FrameKind::Cpp } else { FrameKind::C },
        line: scope.line.as_ref().map(|(file, number)| SourceLine {
            file: base_name(file).into(),
            number: *number,
            text: None,
        }),
        in_program,
    });
    frames.collect()
}

pub fn name_text(recording: &Recording, name: NameId) -> &str {
    recording.get(name).map_or(LOST, |name| &name.0)
}

pub fn module_name(recording: &Recording, module: ModuleId) -> String {
    recording.get(module).map_or(LOST.into(), |module| base_name(&String::from_utf8_lossy(&module.path)).into())
}
