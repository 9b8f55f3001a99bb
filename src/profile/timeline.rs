//! The timeline: the individual events of one process. They refer to the profile's rows, whose totals include them.

use std::num::NonZeroU32;
use std::sync::Arc;

use super::{HostSample, InstructionCount, MemoryPool, StackId};

/// All times count from [`Timeline::origin_unix_ns`].
#[derive(Default)]
pub struct Timeline {
    /// The origin is on the process's own wall clock, which need not agree with any other process's.
    pub origin_unix_ns: u64,
    /// The same moment on the host's `CLOCK_MONOTONIC`, for a recording.
    pub origin_monotonic_ns: Option<u64>,
    /// True if the timeline holds every event that the totals count.
    pub is_whole: bool,
    /// The totals were scaled from the windows between `pauses` to this much time.
    pub scaled_to_ns: Option<u64>,
    /// True if `host` has all runtime calls, and not only those that wait.
    pub has_every_call: bool,
    /// Nothing was recorded in these intervals, each between a stop and the next start.
    pub pauses: Vec<Interval>,
    /// In these intervals, a device may have run work that the input lacks. They are not sorted.
    pub unseen: Vec<Interval>,
    /// In these intervals, launches were only captured into a graph.
    pub captures: Vec<Interval>,
    /// Where the input names the kernel that a call gave to a capture, this has the call's start and that name, in order.
    pub captured_kernels: Vec<(u64, String)>,
    /// These are sorted by thread, then by start. An outer event comes before those inside it.
    pub host: Vec<HostEvent>,
    /// A recording's calls of modules, sorted as `host` is. They are kept apart, as their stacks have only modules.
    pub module_calls: Vec<HostEvent>,
    /// These are sorted by the thread of their row, then by start. Those of one thread do not overlap.
    pub samples: Vec<HostSample>,
    /// The work and the steps are sorted by start.
    pub work: Vec<WorkEvent>,
    pub steps: Vec<StepMark>,
    /// Each list belongs to one event of `work`.
    pub instruction_counts: Vec<Vec<InstructionCount>>,
    pub step_source: StepSource,
    /// A device marked these itself. Those of each device and model are in order.
    pub iterations: Vec<Iteration>,
    /// The changes are sorted by time.
    pub memory: Vec<MemoryChange>,
    /// The collectives are in the order of their calls.
    pub collectives: Vec<Collective>,
    /// Each link leads from the start of a forward operator to the start of its backward node.
    pub backward_links: Vec<(Moment, Moment)>,
}

impl Timeline {
    pub fn sort(&mut self) {
        for events in [&mut self.host, &mut self.module_calls] {
            events.sort_by_key(|event| (event.thread, event.span.start_ns, std::cmp::Reverse(event.span.end_ns)));
        }
        self.work.sort_by_key(|event| event.span.start_ns);
        self.steps.sort_by_key(|step| step.span.start_ns);
        self.memory.sort_by_key(|change| change.time_ns);
        self.collectives.sort_by_key(|collective| collective.call_ns);
    }

    /// Returns the steps, without the placeholder that a trace with no steps has.
    pub fn real_steps(&self) -> &[StepMark] {
        if self.step_source == StepSource::WholeTrace { &[] } else { &self.steps }
    }

    pub fn is_capturing_at(&self, time_ns: u64) -> bool {
        let begun = self.captures.partition_point(|capture| capture.start_ns <= time_ns);
        self.captures[..begun].last().is_some_and(|capture| capture.contains(time_ns))
    }

    pub fn threads(&self) -> impl Iterator<Item = &[HostEvent]> {
        self.host.chunk_by(|a, b| a.thread == b.thread)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub start_ns: u64,
    /// The end is exclusive, and never before the start.
    pub end_ns: u64,
}

impl Interval {
    pub fn lasting(start_ns: u64, duration_ns: u64) -> Self {
        Self { start_ns, end_ns: start_ns.saturating_add(duration_ns) }
    }

    /// Returns an empty interval at `start_ns` if `end_ns` is earlier.
    pub fn between(start_ns: u64, end_ns: u64) -> Self {
        Self { start_ns, end_ns: end_ns.max(start_ns) }
    }

    pub fn duration_ns(self) -> u64 {
        self.end_ns - self.start_ns
    }

    pub fn contains(self, time_ns: u64) -> bool {
        (self.start_ns..self.end_ns).contains(&time_ns)
    }

    pub fn within(self, other: Self) -> Self {
        Self::between(self.start_ns.max(other.start_ns), self.end_ns.min(other.end_ns))
    }

    pub fn later_by(self, ns: u64) -> Self {
        Self { start_ns: self.start_ns.saturating_add(ns), end_ns: self.end_ns.saturating_add(ns) }
    }

    /// Returns the part of the interval after `origin_ns`, in times that count from there.
    pub fn counted_from(self, origin_ns: u64) -> Self {
        Self { start_ns: self.start_ns.saturating_sub(origin_ns), end_ns: self.end_ns.saturating_sub(origin_ns) }
    }

    pub fn hull(self, other: Self) -> Self {
        Self { start_ns: self.start_ns.min(other.start_ns), end_ns: self.end_ns.max(other.end_ns) }
    }
}

#[derive(Clone, Copy)]
pub struct HostEvent {
    pub span: Interval,
    /// The stack ends with the event's own frame, which names it.
    pub stack: StackId,
    pub thread: u32,
    pub kind: HostKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum HostKind {
    /// `is_call` is false if the operator only forwards to one operator of the same name.
    Operator { operator: u32, is_call: bool },
    /// `operator` is the innermost one around the call. A wait blocks until the device has done something.
    RuntimeCall { operator: Option<u32>, is_wait: bool },
    /// The event is a range with no special meaning.
    Range,
    /// In this range, the program waits for its next batch.
    DataLoader,
    /// In this range, the host itself exchanges data with other ranks.
    Communication,
    /// The event is a call of an `nn.Module`.
    Module,
    /// The event is a call of a Python function.
    Function,
}

impl HostKind {
    /// Classifies a range by the names that PyTorch gives its own ranges.
    pub fn of_range(name: &str) -> Self {
        match name {
            _ if name.starts_with("enumerate(DataLoader)#") || name.starts_with("enumerate(DataPipe)#") => {
                Self::DataLoader
            }
            _ if name.starts_with("gloo:") || name.starts_with("mpi:") => Self::Communication,
            _ => Self::Range,
        }
    }

    pub fn is_range(self) -> bool {
        matches!(self, Self::Range | Self::DataLoader | Self::Communication)
    }
}

/// One timed kernel or transfer.
#[derive(Clone, Copy, Default)]
pub struct WorkEvent {
    /// The work ran on the device in this interval.
    pub span: Interval,
    /// The call that submitted the work began at this time, on the thread of its row.
    pub submit_ns: Option<u64>,
    /// This much of the span belongs to other work. For a CPU operator, that is the operators that it calls.
    pub nested_ns: u64,
    /// For this long at the start of the span, an earlier kernel of the stream still ran.
    pub overlapped_ns: u64,
    pub bytes: u64,
    pub launches: u32,
    pub shape: Option<u32>,
    /// This is a position in [`Timeline::instruction_counts`], from 1.
    pub instruction_counts: Option<NonZeroU32>,
}

impl WorkEvent {
    pub fn device_ns(&self) -> u64 {
        self.span.duration_ns().saturating_sub(self.nested_ns)
    }

    pub fn charged_ns(&self) -> u64 {
        self.device_ns().saturating_sub(self.overlapped_ns)
    }
}

#[derive(Clone, Copy)]
pub struct StepMark {
    pub number: u64,
    /// The span is on the host.
    pub span: Interval,
    /// Where steps run in parallel, each owns only the work of its thread.
    pub thread: Option<u32>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum StepSource {
    /// Each mark is a whole step.
    #[default]
    Program,
    /// PyTorch's profiler made the marks. It may have stopped before the last steps' work had run.
    Profiler,
    /// Each mark is on the device, and owns the work that began in it.
    Device,
    /// A trace without steps has one mark, over all of its operators.
    WholeTrace,
}

/// One run of a model, on the device.
#[derive(Clone, Copy, Default)]
pub struct Iteration {
    pub number: u64,
    /// This is the device's number in its process, not an index.
    pub device: Option<u32>,
    pub model: Option<u32>,
    pub span: Interval,
    /// This runs from the start of the forward pass to the end of the backward pass.
    pub passes: Option<Interval>,
}

#[derive(Clone, Copy)]
pub struct MemoryChange {
    pub time_ns: u64,
    pub pool: MemoryPool,
    /// This is the innermost operator around the change.
    pub operator: Option<u32>,
    pub stack: Option<StackId>,
    /// The address is in the pool's own address space.
    pub address: Option<u64>,
    /// The size is negative for a free.
    pub bytes: i64,
    /// These two are the pool's totals after the change.
    pub allocated_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
}

/// One process's part in one collective operation.
#[derive(Clone, Default)]
pub struct Collective {
    /// The name is normalised, as in `all_reduce`, whatever the library calls it.
    pub name: String,
    /// Identifies the process group. Every member has the same value.
    pub group: Option<String>,
    pub bytes: Option<u64>,
    pub stack: Option<StackId>,
    pub call_ns: u64,
    /// This runs from when the rank was ready to the end. It is the kernel's span, or the range's on the host.
    pub span: Interval,
    pub traffic: Option<Arc<Traffic>>,
    /// Traces have no numbers, and a recording need not have them.
    pub number: Option<CollectiveNumber>,
}

impl Collective {
    /// Returns whether all ranks give this collective one size. The size then matches calls that were reordered.
    pub fn has_equal_sizes(name: &str) -> bool {
        ["all_reduce", "broadcast", "reduce"].contains(&name)
    }
}

/// Counts the collectives of the same kind that came before this one, even if the timeline has dropped them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CollectiveNumber {
    /// Counts those of the same name, and of the same size if all ranks give one, since the process began.
    InProcess(u64),
    /// Counts those with the same kernel name, since the recording began.
    InRecording(u64),
}

/// A library's own breakdown of one collective. The rest of its time was idle: neither transfer nor waiting.
pub struct Traffic {
    pub transfer_ns: u64,
    pub waiting_ns: u64,
    pub links: Vec<LinkUse>,
}

pub struct LinkUse {
    /// Names the kind of link in the vendor's words, as in `RDMA`.
    pub name: String,
    pub bytes: u64,
    /// The time is summed over transfers that ran in parallel.
    pub transfer_ns: u64,
}

#[derive(Clone, Copy)]
pub struct Moment {
    pub thread: u32,
    pub time_ns: u64,
}
