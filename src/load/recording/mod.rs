//! Adds one of our own recordings to a profile.

mod cells;
mod collectives;
mod compilations;
mod estimates;
mod fingerprints;
pub mod host_samples;
mod host_stacks;
mod instruction_counts;
mod kernel_code;
mod modules;
mod names;
mod operators;
mod overlaps;
mod ranges;
mod rows;
mod scaling;
mod self_time;
mod steps;
pub mod streamed;
mod sycl;
mod timeline;
mod unfinished;

use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use self::estimates::estimate_untimed;
use self::host_stacks::add_stacks;
pub use self::kernel_code::KernelNames;
use self::kernel_code::{KernelCode, SiteSamples};
use self::names::name_text;
use self::operators::{OperatorNames, add_memory, add_operators};
use self::rows::Rows;
use self::timeline::add_timeline;
use self::unfinished::add_unfinished;
use format::reader::Recording;
use format::records::{self, Key, Loss, Note, Site};
use format::regular_file;
use format::remedies::{Remedy, split_remedy, with_remedy};
use format::symbols::Symbols;
use profile::{ApiCalls, Completeness, Launches, Process, Profile, Quality, ShapedLaunches, Waits, Work};
use text::quotation;

const LOST_WORK: &str = "a damaged file no longer says whether some work was a kernel or a transfer. Its time is shown \
    as [lost], and it is counted as neither";
const DROPPED_TIMELINES: &str = "the timelines of some short-lived processes gave way to later ones. Their totals are whole, \
    and `--timeline-mb` (AIFLAME_TIMELINE_MB) keeps more, up to 256";
const MERGED_PROCESSES: &str = "the earliest short-lived processes are listed as one for each program and rank, without a pid. \
    Their totals are whole";
pub const UNFINISHED: &str =
    "a process is still running, or ended without exit handlers: up to its last second is missing";

/// Reads a recording without its timeline, unless the overlaps need it. `file` is open at `path`.
pub fn read_totals(path: &Path, file: impl Read, file_bytes: u64) -> Result<Recording> {
    let totals = Recording::read_totals(file, file_bytes)?;
    match overlaps::needs_timeline(&totals).then(|| regular_file::open(path)) {
        Some(Ok(file)) => Recording::read(BufReader::new(file), file_bytes),
        _ => Ok(totals),
    }
}

pub fn add(profile: &mut Profile, recording: &Recording, symbols: &Symbols) -> Result<()> {
    let names = OperatorNames::of(recording);
    let stacks = add_stacks(profile, recording, symbols, &names)?;
    let process = profile.processes.len();
    profile.processes.push(describe_process(recording));
    add_losses(&mut profile.quality, recording);

    let operators = add_operators(profile, recording, process, &names, |id| stacks.of_operator(id));
    add_memory(profile, recording, process, &operators);
    profile.module_calls.extend(stacks.modules.calls(recording));
    let (mut rows, mut code) =
        (Rows::new(recording, process, stacks, operators), KernelCode::new(recording, symbols, &names));
    add_launches(profile, &mut rows, &mut code);
    scaling::add_scaling(profile, &rows);
    overlaps::add_totals(profile, &rows);
    add_shapes(profile, &mut rows, &mut code);
    add_waits(profile, &mut rows);
    add_api_calls(profile, recording, process);
    let open_calls = add_unfinished(profile, &mut rows, &mut code)?;
    add_timeline(profile, rows, open_calls)?;
    overlaps::mark_events(profile, recording, process);
    Ok(())
}

pub fn describe_process(recording: &Recording) -> Process {
    let process = &recording.process;
    Process {
        program: process.program.clone(),
        host: Some(process.host.clone()),
        pid: Some(process.pid).filter(|&pid| pid != 0),
        count: recording.condensed.as_ref().map_or(1, |condensed| condensed.processes),
        complete: Some(recording.finished && recording.damage.is_none()),
        rank: recording.rank(),
        timeline: Default::default(),
        window: None,
        sampling: None,
    }
}

pub fn add_losses(quality: &mut Quality, recording: &Recording) {
    if !recording.finished && recording.damage.is_none() {
        quality.note(UNFINISHED);
    }
    if let Some(condensed) = &recording.condensed {
        quality.note(if condensed.processes > 1 { MERGED_PROCESSES } else { DROPPED_TIMELINES });
    }
    for (_, note) in recording.all::<Note>() {
        if note.is_outdated(recording.totals.iter().copied()) {
            continue;
        }
        let (finding, remedy) = split_remedy(&note.0);
        let quoted = format!("the recording says {}", quotation(finding));
        // The host sampler and a process may be refused the same thing, and one remedy serves both.
        let is_given = |remedy: &Remedy| {
            quality.notes.iter().any(|note| note.ends_with(remedy.text()) && !note.starts_with(&quoted))
        };
        let remedy = remedy.filter(|remedy| !recording.process.is_host_sampler() || !is_given(remedy));
        quality.note(remedy.map_or(quoted.clone(), |remedy| with_remedy(quoted, remedy)));
    }
    for &(key, sums) in &recording.totals {
        let count = match key {
            Key::Loss(Loss::DroppedRecords) => &mut quality.dropped_records,
            Key::Loss(Loss::DroppedSamples) => &mut quality.dropped_samples,
            Key::Loss(Loss::UnmatchedSamples) => &mut quality.unmatched_samples,
            Key::Loss(Loss::AmbiguousSamples) => &mut quality.ambiguous_samples,
            Key::Loss(Loss::ApportionedSamples) => &mut quality.apportioned_samples,
            _ => continue,
        };
        *count = count.saturating_add(sums.count);
    }
}

fn add_launches(profile: &mut Profile, rows: &mut Rows, code: &mut KernelCode) {
    let recording = rows.recording;
    let mut samples: FxHashMap<Site, SiteSamples> = FxHashMap::default();
    let mut sampled_untimed = FxHashSet::default();
    for &(key, sums) in &recording.totals {
        match key {
            Key::Samples { site, location, kind } => {
                samples.entry(site).or_default().entry(location).or_default().push((kind, sums.count))
            }
            Key::SampledUntimed(site) => _ = sampled_untimed.insert(site),
            _ => {}
        }
    }

    let (first, mut to_estimate) = (profile.launches.len(), Vec::new());
    for &(key, sums) in &recording.totals {
        let (caller, work, stream, samples) = match key {
            Key::Launches(site) => {
                let index = profile.launches.len();
                rows.launches.insert(site, index as u32);
                if let Some(&records::Work::Operator(operator)) = recording.get(site.work) {
                    rows.operator_launches.insert((operator, site.caller.thread), index as u32);
                }
                to_estimate.extend(sampled_untimed.contains(&site).then_some(index - first));
                (site.caller, site.work, recording.get(site.stream), samples.remove(&site))
            }
            Key::Unreported { caller, work } if sums.count > 0 => (caller, work, None, None),
            _ => continue,
        };
        let stack = rows.stacks.get(caller.stack);
        match profile.stacks.completeness(stack) {
            Completeness::Merged => profile.quality.merged_stacks += sums.count,
            Completeness::Truncated => profile.quality.truncated_stacks += sums.count,
            Completeness::Guessed => profile.quality.guessed_stacks += sums.count,
            Completeness::Whole => {}
        }
        profile.quality.untimed_launches += sums.count.saturating_sub(sums.timed);
        let records::Sums { count, timed, ns: device_ns, bytes } = sums;
        let (operator, replay) = rows.launcher_of(caller.stack);
        let launches = Launches {
            process: rows.process,
            thread: Some(rows.thread(caller.thread, profile) as usize),
            device: stream.map(|stream| rows.device(stream.device, profile)),
            stream: stream.map(|stream| stream.ordinal.into()),
            stack,
            operator,
            replay,
            work: code.work(work),
            count,
            timed,
            device_ns,
            overlapped_ns: 0,
            estimated_ns: 0,
            error_ns: 0,
            bytes,
            samples: code.samples(work, samples.unwrap_or_default(), &mut profile.quality),
            pipes: Vec::new(),
        };
        if launches.work == Work::Lost {
            profile.quality.note(LOST_WORK);
        }
        profile.launches.push(launches);
    }
    let estimated_ns = estimate_untimed(&mut profile.launches[first..], &to_estimate);
    profile.quality.estimated_ns = profile.quality.estimated_ns.saturating_add(estimated_ns);
}

fn add_shapes(profile: &mut Profile, rows: &mut Rows, code: &mut KernelCode) {
    for &(key, sums) in &rows.recording.totals {
        let Key::Shapes { device, work, shape: id } = key else { continue };
        let Some(&shape) = rows.recording.get(id) else { continue };
        let device = rows.device(device, profile);
        let capabilities = profile.devices[device].capabilities.as_ref();
        rows.shapes.insert((device, work, id), profile.shapes.len() as u32);
        profile.shapes.push(ShapedLaunches {
            device,
            work: code.work(work),
            shape,
            blocks_per_multiprocessor: capabilities.and_then(|device| shape.blocks_per_multiprocessor(device)),
            occupancy: capabilities.and_then(|device| shape.occupancy(device)),
            count: sums.count,
            device_ns: sums.ns,
        });
    }
}

fn add_waits(profile: &mut Profile, rows: &mut Rows) {
    for &(key, sums) in &rows.recording.totals {
        let Key::Waits(caller) = key else { continue };
        let (thread, stack) = (Some(rows.thread(caller.thread, profile) as usize), rows.stacks.get(caller.stack));
        profile.waits.push(Waits { process: rows.process, thread, stack, host_ns: sums.ns });
        if let Some(operator) = rows.operator_of(caller.stack).map(|operator| &mut profile.operators[operator]) {
            operator.delegated_ns = operator.delegated_ns.saturating_add(sums.ns);
        }
    }
}

fn add_api_calls(profile: &mut Profile, recording: &Recording, process: usize) {
    let is_extreme = |key: &Key| matches!(key, Key::ShortestCall(_) | Key::LongestCall(_));
    let extremes = recording.totals.iter().filter(|(key, _)| is_extreme(key));
    let extremes_ns: FxHashMap<_, _> = extremes.map(|&(key, sums)| (key, sums.ns)).collect();
    profile.api_calls.extend(recording.totals.iter().filter_map(|&(key, sums)| {
        let Key::Calls(name) = key else { return None };
        Some(ApiCalls {
            process,
            name: name_text(recording, name).into(),
            count: sums.count,
            host_ns: sums.ns,
            shortest_ns: extremes_ns.get(&Key::ShortestCall(name)).copied(),
            longest_ns: extremes_ns.get(&Key::LongestCall(name)).copied(),
        })
    }));
}
