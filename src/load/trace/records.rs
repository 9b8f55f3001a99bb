//! The records that are kept of another profiler's events while they are read.
//!
//! Times are on the trace's own clock. A `name`, `thread`, `details`, `inputs`, `call_stack` or `launch` that holds a
//! `u32` is an index into the matching field of the [`Trace`].

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::interner::Interner;
use crate::file::limits;
use crate::json::{Event, Raw};
use profile::{Capabilities, Collective, Input, Inputs, Iteration, MemoryPool, PipeUse, Quality, Shape};

/// This is in the year 2255. The longest duration can be added to it without overflow.
pub const MAX_TIMESTAMP_NS: u64 = 9_000_000_000_000_000_000;
/// This end time marks an event that had not ended when the trace did.
pub const UNFINISHED: i64 = i64::MAX;

/// A start and an end, in nanoseconds.
pub type Span = (i64, i64);

/// Of two host events with the same span, the one with the earlier category is the outer one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostCategory {
    #[default]
    Python,
    Range,
    /// Old traces give ranges this category too.
    Operator,
    Runtime,
    /// This is the instant at which work was submitted, where the trace lacks the call. It has no frame.
    Submission,
}

#[derive(Default)]
pub struct HostRecord {
    pub start_ns: i64,
    pub end_ns: i64,
    pub category: HostCategory,
    pub name: u32,
    pub thread: u32,
    /// Holds a runtime call's correlation id, or an operator's sequence number.
    pub link: Option<u64>,
    /// Holds PyTorch's number for the thread that made a backward node. Any other event has 0.
    pub forward_thread: u16,
    /// This id rises from each operator to the next that begins.
    pub external_id: u32,
    pub details: u32,
    pub is_marked_as_wait: bool,
}

#[derive(Default)]
pub struct Details {
    pub inputs: Option<u32>,
    pub call_stack: Option<u32>,
    pub collective: Option<Box<Collective>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum WorkCategory {
    Kernel,
    Copy,
    Fill,
}

pub struct WorkRecord {
    pub start_ns: i64,
    pub end_ns: i64,
    pub category: WorkCategory,
    pub name: u32,
    /// The device and the track, which is the event's pid, are indexes into [`Trace::ids`].
    pub device: u32,
    pub track: u32,
    pub stream: Option<u64>,
    pub correlation: Option<u64>,
    pub bytes: u64,
    pub nested_ns: u64,
    pub launch: u32,
}

#[derive(Default)]
pub struct Launch {
    pub shape: Option<Shape>,
    pub blocks_per_multiprocessor: Option<f64>,
    pub occupancy: Option<f64>,
    /// These two are indexes into [`Trace::names`].
    pub core_type: Option<u32>,
    pub operator_type: Option<u32>,
    pub pipes: Vec<PipeUse>,
    pub collective: Option<Box<Collective>>,
}

#[derive(Clone, Copy)]
pub enum MemoryOwner {
    Thread(u32),
    /// The owner is the thread that was in an operator of this name, or else in any operator.
    Operator(Option<u32>),
    Nobody,
}

pub struct MemoryRecord {
    pub time_ns: i64,
    pub owner: MemoryOwner,
    pub pool: MemoryPool,
    pub address: Option<u64>,
    pub bytes: i64,
    pub allocated_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
}

/// One end of a flow from a forward operator to its backward node.
pub struct FlowEnd {
    pub time_ns: i64,
    pub thread: u32,
    pub id: u64,
    pub is_forward: bool,
}

/// An iteration as the device saw it.
pub struct IterationRecord {
    pub start_ns: i64,
    pub end_ns: i64,
    /// This runs from the start of the forward pass to the end of the backward pass.
    pub passes_ns: Option<Span>,
    /// The iteration's spans are filled in later, on the timeline's clock.
    pub iteration: Iteration,
}

#[derive(Default)]
pub struct Trace {
    /// Counts the events of every kind, whether they were kept or not.
    pub events: u64,
    pub events_without_time: u64,
    /// Counts the events that were not understood, by their category's index in `names`.
    pub unread: BTreeMap<u32, u64>,
    /// Holds the spans of the unread events that were on a device.
    pub unread_device_spans: Vec<Span>,
    pub host: Vec<HostRecord>,
    pub work: Vec<WorkRecord>,
    pub memory: Vec<MemoryRecord>,
    pub flows: Vec<FlowEnd>,
    /// ROCm's launch calls name their kernels. Each entry has a call's start and an index into `names`.
    pub named_launches: Vec<(i64, u32)>,
    pub iterations: Vec<IterationRecord>,
    /// Lists each step's number, start and end, for a trace that has no steps on the host.
    pub device_steps: Vec<(u64, i64, i64)>,
    pub names: Interner<String>,
    /// Holds the ids of processes, threads and devices. Old traces spell them as strings.
    pub ids: Interner<String>,
    /// Each thread is a pid and a tid, as indexes into `ids`.
    pub threads: IndexSet<(u32, u32), FxBuildHasher>,
    /// Most events are on the thread of the one before. These are its ids as the file spells them, and its index.
    pub latest_thread: (String, String, Option<u32>),
    pub details: Interner<Details>,
    pub inputs: Interner<Arc<Inputs>>,
    /// Each call stack lists Python's frames from the root, as indexes into `names`.
    pub call_stacks: Interner<Vec<u32>>,
    pub launches: Interner<Launch>,
    /// The keys of these three are indexes into `ids`.
    pub process_names: FxHashMap<u32, String>,
    pub thread_names: FxHashMap<(u32, u32), String>,
    pub devices: FxHashMap<u32, (String, Option<Capabilities>)>,
    /// Lists the tracks of devices that the trace gives no number, as indexes into `ids`.
    pub unnumbered_devices: IndexSet<u32, FxBuildHasher>,
    /// True if the pids have labels, which tell apart the ranks of a merged trace.
    pub has_labels: bool,
    /// This is the Unix time at which the trace's clock read 0.
    pub base_ns: i64,
    /// Names the program of a trace that gives no name and need not be from Python.
    pub program: Option<&'static str>,
    pub host_name: Option<String>,
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    /// Only our own exports set these two.
    pub has_whole_steps: bool,
    pub has_several_processes: bool,
    /// The checksum covers the text after decompression.
    pub checksum: u64,
    /// True if operators' call stacks come beside Python's events, whose lines only say where functions begin.
    pub has_executing_lines: bool,
    pub quality: Quality,
}

impl Trace {
    pub fn id(&mut self, id: Raw) -> u32 {
        self.ids.intern(id.unquoted(), || id.text().into())
    }

    pub fn number_id(&mut self, number: impl ToString) -> u32 {
        self.id(Raw(&number.to_string()))
    }

    pub fn thread(&mut self, pid: u32, tid: u32) -> u32 {
        self.threads.insert_full((pid, tid)).0 as u32
    }

    /// Interns a plain name. Its key differs from that of a JSON string with the same characters, quotes included.
    pub fn name(&mut self, name: &str) -> u32 {
        self.names.intern_fields(&[Raw(name)], || name.into())
    }

    /// Adds a host record without details, and returns its index.
    pub fn add_plain(&mut self, category: HostCategory, thread: u32, (start_ns, end_ns): Span, name: u32) -> usize {
        let details = self.details.intern("", Details::default);
        self.host.push(HostRecord { start_ns, end_ns, category, name, thread, details, ..HostRecord::default() });
        self.host.len() - 1
    }

    pub fn add_submission(&mut self, thread: u32, time_ns: i64) -> usize {
        let name = self.name("");
        self.add_plain(HostCategory::Submission, thread, (time_ns, time_ns), name)
    }

    /// Interns a call stack from Python's frames, innermost first, with `;` between them.
    pub fn call_stack(&mut self, text: &str) -> Option<u32> {
        let frames = text.rsplit(';').map(str::trim).filter(|frame| !frame.is_empty());
        let name = |frame: &str| self.names.intern(frame, || frame.into());
        (!text.is_empty()).then(|| self.call_stacks.intern(text, || frames.map(name).collect()))
    }
}

/// Parses inputs as torch_npu lists them, with `;` between inputs and `,` between a shape's lengths.
pub fn listed_inputs(shapes: &str, types: &str) -> Inputs {
    let mut types = types.split(';').map(str::trim);
    let input = |shape: &str| Input {
        type_name: types.next().unwrap_or_default().into(),
        shape: shape.split(',').map(|length| length.trim().parse().ok()).collect::<Option<_>>().unwrap_or_default(),
        ..Input::default()
    };
    Inputs(shapes.split(';').map(input).collect())
}

/// Validates the start and end that a table or a database gives.
pub fn checked_span(start_ns: i64, end_ns: i64) -> Result<Span> {
    ensure!(start_ns.unsigned_abs() <= MAX_TIMESTAMP_NS, "a time is out of range");
    let duration_ns = end_ns.saturating_sub(start_ns);
    ensure!(duration_ns <= limits::DURATION_NS.max as i64, "a duration is past the limit of 11 days");
    Ok((start_ns, if duration_ns < 0 { UNFINISHED } else { end_ns }))
}

pub fn start_ns(event: &Event) -> Result<i64> {
    let start_ns = event.start.nanoseconds().filter(|ns| ns.unsigned_abs() <= MAX_TIMESTAMP_NS);
    start_ns.context("`ts` is not a number or is out of range, in the event")
}

pub fn span_ns(event: &Event) -> Result<Span> {
    let (start_ns, duration_ns) = (start_ns(event)?, event.duration.nanoseconds());
    ensure!(duration_ns.is_some() || event.duration.non_null().is_none(), "`dur` is not a number, in the event");
    limits::DURATION_NS.check(duration_ns.unwrap_or(0).max(0) as u64)?;
    Ok((start_ns, duration_ns.filter(|&ns| ns >= 0).map_or(UNFINISHED, |ns| start_ns + ns)))
}
