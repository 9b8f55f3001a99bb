//! Adds a PyTorch profiler (Kineto) trace to a profile. Host events nest by time into stacks, and
//! device events find the call that launched them by its correlation id.

mod events;

use std::io::Read;
use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use self::events::{Category, Event, Trace};
use crate::profile::{Device, Frame, FrameKind, Kernel, Launches, Process, Profile, StackId, Transfer, Waits, Work};
use crate::symbols::names::kernel_name;

pub fn add(profile: &mut Profile, bytes: impl Read, file_name: &str) -> Result<()> {
    let trace = Trace::read(bytes)?;
    if let Some(cause) = &trace.cut_off {
        profile.quality.damaged_blocks += 1;
        profile.quality.note(format!("{file_name} is truncated ({cause}); only its intact part is shown"));
    }
    let (mut host, device): (Vec<_>, Vec<_>) = trace.events.iter().partition(|event| event.category < Category::Kernel);
    let process = profile.processes.len();
    profile.processes.push(describe_process(&trace, &host));
    let launch_stacks = nest(profile, process, &trace, &mut host)?;
    let unknown_stack = profile.stacks.push(None, Frame::named(Frame::UNKNOWN_CALLER, FrameKind::Gap))?;

    let mut devices = FxHashMap::default();
    let mut rows = IndexMap::new();
    for event in device {
        let stack = event.correlation.and_then(|id| launch_stacks.get(&id).copied()).unwrap_or(unknown_stack);
        let device = *devices.entry(event.pid).or_insert_with(|| {
            let name =
                name_of(&trace.device_names, event.pid).unwrap_or_else(|| format!("device {}", trace.ids[event.pid]));
            profile.devices.push(Device { process, ordinal: 0, name, capabilities: None });
            profile.devices.len() - 1
        });
        let row = rows.entry((stack, device, event.name)).or_insert_with(|| {
            let work = work(event.category, &trace.names[event.name]);
            Launches {
                process,
                thread: None,
                stream: None,
                device: Some(device),
                stack,
                operator: None,
                work,
                count: 0,
                timed: 0,
                device_ns: 0,
                estimated_ns: 0,
                bytes: 0,
                samples: Vec::new(),
            }
        });
        row.count += 1;
        row.timed += u64::from(event.duration_ns.is_some());
        row.device_ns = row.device_ns.saturating_add(event.duration_ns.unwrap_or(0));
        row.bytes = row.bytes.saturating_add(event.bytes);
        profile.quality.untimed_launches += u64::from(event.duration_ns.is_none());
        profile.quality.truncated_stacks += u64::from(stack == unknown_stack);
    }
    profile.launches.extend(rows.into_values());
    Ok(())
}

fn name_of(names: &[(usize, String)], id: usize) -> Option<String> {
    names.iter().find(|(named, _)| *named == id).map(|(_, name)| name.clone())
}

fn describe_process(trace: &Trace, host: &[&Event]) -> Process {
    let pid = host.first().map(|event| event.pid);
    Process {
        program: pid.and_then(|pid| name_of(&trace.process_names, pid)).unwrap_or_else(|| "python".into()),
        host: None,
        pid: pid.and_then(|pid| trace.ids[pid].parse().ok()),
        complete: None,
        rank: None,
        window: None,
        timeline: Default::default(),
    }
}

/// Adds the stacks and the waits, and returns the stack of each runtime call by its correlation id.
fn nest(profile: &mut Profile, process: usize, trace: &Trace, host: &mut [&Event]) -> Result<FxHashMap<u64, StackId>> {
    let end_ns = |event: &Event| event.duration_ns.map_or(i64::MAX, |ns| event.start_ns + ns as i64);
    host.sort_by_key(|&event| (event.pid, event.tid, event.start_ns, std::cmp::Reverse(end_ns(event)), event.category));
    let mut launch_stacks = FxHashMap::default();
    let mut waits = IndexMap::<StackId, u64>::new();
    for thread in host.chunk_by(|a, b| (a.pid, a.tid) == (b.pid, b.tid)) {
        // A range need not nest with the functions that open and close it, so an event can end
        // below the top. Each keeps its stack until that happens.
        let mut open: Vec<(&Event, Option<StackId>)> = Vec::new();
        for &event in thread.iter().filter(|event| event.duration_ns.is_some() || event.category != Category::Runtime) {
            if let Some(first_ended) = open.iter().position(|(outer, _)| end_ns(outer) <= event.start_ns) {
                let survivors: Vec<_> =
                    open.drain(first_ended..).filter(|(outer, _)| end_ns(outer) > event.start_ns).collect();
                open.extend(survivors.into_iter().map(|(outer, _)| (outer, None)));
            }
            open.push((event, None));
            anyhow::ensure!(open.len() <= MAX_NESTING, "events nest deeper than the limit of {MAX_NESTING}");
            if event.category != Category::Runtime {
                continue;
            }
            let mut stack = None;
            for (outer, known) in &mut open {
                if known.is_none() {
                    *known = Some(profile.stacks.push(stack, frame(outer.category, &trace.names[outer.name]))?);
                }
                stack = *known;
            }
            launch_stacks.extend(event.correlation.zip(stack));
            if let Some(stack) = stack.filter(|_| trace.names[event.name].ends_with("Synchronize")) {
                *waits.entry(stack).or_default() += event.duration_ns.unwrap_or(0);
            }
        }
    }
    profile.waits.extend(waits.into_iter().map(|(stack, host_ns)| Waits { process, thread: None, stack, host_ns }));
    Ok(launch_stacks)
}

const MAX_NESTING: usize = 4096;

fn frame(category: Category, name: &str) -> Frame {
    match category {
        Category::Python => python_frame(name),
        Category::Runtime => Frame::named(name, FrameKind::RuntimeCall),
        // Every step would be a tower of its own.
        _ if name.starts_with("ProfilerStep#") => Frame::named("ProfilerStep", FrameKind::Annotation),
        _ => Frame::named(name, FrameKind::Annotation),
    }
}

/// `file.py(12): function`, `nn.Module: Linear_0`, or `<built-in method x of T object at 0x7f00>`.
fn python_frame(name: &str) -> Frame {
    if name.starts_with("nn.Module: ") {
        return Frame::named(name, FrameKind::Annotation);
    }
    let parsed = name.rsplit_once("): ").and_then(|(place, function)| {
        let (path, number) = place.rsplit_once('(')?;
        Some((path, number.parse().ok()?, function))
    });
    let Some((file, number, function)) = parsed else {
        let name = name.rsplit_once(" at 0x").map_or(name.into(), |(stable, _)| format!("{stable}>"));
        return Frame::named(format!("py::{name}"), FrameKind::Python);
    };
    let frame = Frame::python(function, file, number);
    let top = file.split('/').next().unwrap_or(file).trim_end_matches(".py");
    Frame { in_program: frame.in_program && !KNOWN_LIBRARIES.split(' ').any(|library| library == top), ..frame }
}

/// A trace gives paths from `sys.path` on, so only their names tell libraries from the user's code.
const KNOWN_LIBRARIES: &str = "torch torchvision torchaudio triton transformers accelerate diffusers deepspeed lightning \
    pytorch_lightning vllm numpy tqdm asyncio concurrent contextlib functools importlib multiprocessing runpy threading";

fn work(category: Category, name: &str) -> Work {
    let directions = [
        ("HtoD", Transfer::HostToDevice),
        ("DtoH", Transfer::DeviceToHost),
        ("DtoD", Transfer::DeviceToDevice),
        ("PtoP", Transfer::DeviceToDevice),
        ("HtoH", Transfer::HostToHost),
    ];
    match category {
        Category::Fill => Work::Transfer(Transfer::Fill),
        Category::Copy => Work::Transfer(
            directions.iter().find(|(word, _)| name.contains(word)).map_or(Transfer::Copy, |&(_, kind)| kind),
        ),
        _ => {
            Work::Kernel(Arc::new(Kernel { name: kernel_name(name), file: Kernel::UNKNOWN_FILE.into(), binary: None }))
        }
    }
}
