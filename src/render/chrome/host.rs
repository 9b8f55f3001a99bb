//! The tracks of a process's threads, and of its memory.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Result;

use serde::Serialize;
use serde_json::json;

use super::calls::{Call, Calls};
use super::events::{Events, FlowEnd, Track, lane_tracks};
use super::labels;
use super::lanes::lanes;
use crate::profile::{Frame, HostEvent, HostKind, Interval, Process, Profile, StepMark, StepSource, Timeline};

/// The name that loaders give a range which they took for a step.
const STEP_RANGE: &str = "ProfilerStep";

#[derive(Clone, Copy)]
enum Slice<'a> {
    Step(&'a StepMark),
    Event(&'a HostEvent),
    /// Only its start is known.
    Call(&'a Call<'a>),
}

/// Readers take a thread's stacks from what nests on its own track, so what matters most to those stays there.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Function,
    Step,
    Range,
    Operator,
    Call,
}

impl Slice<'_> {
    fn place(self) -> (Interval, Claim) {
        match self {
            Self::Step(mark) => (mark.span, Claim::Step),
            Self::Call(call) => (Interval::lasting(call.start_ns, 0), Claim::Call),
            Self::Event(event) => match event.kind {
                HostKind::RuntimeCall { .. } => (event.span, Claim::Call),
                HostKind::Operator { .. } => (event.span, Claim::Operator),
                HostKind::Function => (event.span, Claim::Function),
                _ => (event.span, Claim::Range),
            },
        }
    }
}

#[derive(Default, Serialize)]
struct Arguments<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation: Option<u64>,
    #[serde(rename = "Input Dims", skip_serializing_if = "Option::is_none")]
    shapes: Option<Vec<&'a [i64]>>,
    #[serde(rename = "Input type", skip_serializing_if = "Option::is_none")]
    types: Option<Vec<&'a str>>,
}

pub fn write(profile: &Profile, process: &Process, calls: &mut Calls, events: &mut Events) -> Result<()> {
    let timeline = &process.timeline;
    let pid = events.group(process.pid, &process.program, &labels(process))?;
    let mut threads = BTreeMap::<u32, (&[HostEvent], Vec<&StepMark>)>::new();
    threads.extend(calls.threads().map(|thread| (thread, Default::default())));
    threads.extend(timeline.threads().map(|events| (events[0].thread, (events, Vec::new()))));
    let is_main = |&thread: &u32| profile.threads[thread as usize].tid == process.pid.map(u64::from);
    let main = threads.keys().copied().find(is_main).or(threads.keys().copied().next());
    for mark in timeline.steps.iter().filter(|_| timeline.step_source != StepSource::WholeTrace) {
        mark.thread.or(main).into_iter().for_each(|thread| threads.entry(thread).or_default().1.push(mark));
    }

    let mut tracks = BTreeMap::new();
    for (thread, (host, steps)) in threads {
        let track = write_thread(profile, (pid, thread), host, &steps, calls.on_thread(thread), events)?;
        tracks.insert(thread, track);
    }
    for (forward, backward) in &timeline.backward_links {
        let (Some(&from), Some(&to)) = (tracks.get(&forward.thread), tracks.get(&backward.thread)) else { continue };
        let id = events.flow_ids(1);
        events.flow(FlowEnd::From, "fwdbwd", id, from, forward.time_ns)?;
        events.flow(FlowEnd::To, "fwdbwd", id, to, backward.time_ns)?;
    }
    tracks.values().next().map_or(Ok(()), |&track| write_memory(timeline, track, events))
}

/// Returns the thread's own track.
fn write_thread(
    profile: &Profile,
    (pid, thread): (u32, u32),
    host: &[HostEvent],
    steps: &[&StepMark],
    calls: &mut [Call],
    events: &mut Events,
) -> Result<Track> {
    let frame_of = |event: &HostEvent| profile.stacks.leaf(event.stack);
    let call_of = |event: &HostEvent, calls: &[Call]| {
        let index = calls.binary_search_by_key(&event.span.start_ns, |call| call.start_ns).ok()?;
        (matches!(event.kind, HostKind::RuntimeCall { .. }) && calls[index].name == frame_of(event).name)
            .then_some(index)
    };
    for event in host {
        call_of(event, calls).into_iter().for_each(|index| calls[index].has_event = true);
    }
    let is_step = |event: &HostEvent| event.kind == HostKind::Range && frame_of(event).name.starts_with(STEP_RANGE);
    let mut slices: Vec<_> = (steps.iter().copied().map(Slice::Step))
        .chain(host.iter().filter(|event| !is_step(event)).map(Slice::Event))
        .chain(calls.iter().filter(|call| !call.has_event).map(Slice::Call))
        .collect();
    slices.sort_by_key(|slice| (slice.place().0.start_ns, Reverse(slice.place().0.end_ns)));

    let lanes = lanes(slices.len(), |index| slices[index].place());
    let thread = &profile.threads[thread as usize];
    let name = thread.name.clone().or(thread.tid.map(|tid| format!("thread {tid}"))).unwrap_or("thread".into());
    let tracks = lane_tracks(events, pid, thread.tid, &name, &lanes)?;
    for (slice, lane) in slices.into_iter().zip(lanes) {
        let (track, span, mut arguments) = (tracks[lane as usize], slice.place().0, Arguments::default());
        let (category, name): (_, Cow<str>) = match slice {
            Slice::Step(mark) => ("user_annotation", format!("{STEP_RANGE}#{}", mark.number).into()),
            Slice::Call(call) => {
                arguments.correlation = Some(call.correlation);
                ("cuda_runtime", call.name.into())
            }
            Slice::Event(event) => {
                arguments.correlation = call_of(event, calls).map(|index| calls[index].correlation);
                if let HostKind::Operator { operator, .. } = event.kind
                    && let Some(inputs) = &profile.operators[operator as usize].inputs
                {
                    arguments.shapes = Some(inputs.0.iter().map(|input| &*input.shape).collect());
                    arguments.types = Some(inputs.0.iter().map(|input| &*input.type_name).collect());
                }
                spelling(event.kind, frame_of(event))
            }
        };
        events.slice(track, category, &name, span, &arguments)?;
        arguments.correlation.map_or(Ok(()), |id| events.flow(FlowEnd::From, "ac2g", id, track, span.start_ns))?;
    }
    Ok(tracks[0])
}

/// The category and the name. Readers know the runtime by CUDA's category, which ROCm uses too.
fn spelling(kind: HostKind, frame: &Frame) -> (&'static str, Cow<'_, str>) {
    let name = Cow::from(&frame.name);
    match kind {
        HostKind::Operator { .. } => ("cpu_op", name),
        HostKind::RuntimeCall { .. } => ("cuda_runtime", name),
        HostKind::Range | HostKind::DataLoader | HostKind::Communication => ("user_annotation", name),
        HostKind::Module => ("python_function", name),
        HostKind::Function => {
            let function = frame.name.strip_prefix("py::").unwrap_or(&frame.name);
            let with_place = frame.line.as_ref().and_then(|line| {
                let function = function.strip_suffix(&format!(" ({}:{})", line.file, line.number))?;
                Some(format!("{}({}): {function}", line.file, line.number))
            });
            ("python_function", with_place.map_or(function.into(), Cow::from))
        }
    }
}

fn write_memory(timeline: &Timeline, track: Track, events: &mut Events) -> Result<()> {
    let mut pools = BTreeMap::new();
    for change in &timeline.memory {
        let (name, net_bytes) =
            pools.entry(change.pool).or_insert_with(|| (format!("{} memory", change.pool.name()), 0_i64));
        *net_bytes = net_bytes.saturating_add(change.bytes);
        let value = match (change.allocated_bytes, change.reserved_bytes) {
            (Some(allocated), Some(reserved)) => json!({"allocated bytes": allocated, "reserved bytes": reserved}),
            (Some(allocated), None) => json!({"allocated bytes": allocated}),
            (None, _) => json!({"bytes gained": net_bytes}),
        };
        events.counter(track, name, change.time_ns, value)?;
    }
    Ok(())
}
