//! The single events of one process. They refer to the profile's rows, whose totals include them.

use std::sync::Arc;

use super::{MemoryPool, StackId};

/// Times count from [`Timeline::origin_unix_ns`].
#[derive(Default)]
pub struct Timeline {
    /// On the process's own wall clock, which need not agree with any other's.
    pub origin_unix_ns: u64,
    /// Whether it holds every event that the totals count.
    pub is_whole: bool,
    /// Whether `host` has the runtime's calls that do not wait too.
    pub has_every_call: bool,
    /// When nothing was recorded, between a stop and the next start.
    pub pauses: Vec<Interval>,
    /// When a device may have run work that the input lacks. In no order.
    pub unseen: Vec<Interval>,
    /// When launches were only recorded in a graph.
    pub captures: Vec<Interval>,
    /// By thread, then by start, an outer event before those inside it.
    pub host: Vec<HostEvent>,
    /// By start.
    pub work: Vec<WorkEvent>,
    /// By start.
    pub steps: Vec<StepMark>,
    pub step_source: StepSource,
    /// Those that a device marked itself. Each device's and model's are in order.
    pub iterations: Vec<Iteration>,
    /// By time.
    pub memory: Vec<MemoryChange>,
    /// In the order of their calls.
    pub collectives: Vec<Collective>,
    /// From the start of a forward operator to that of its backward node.
    pub backward_links: Vec<(Moment, Moment)>,
}

impl Timeline {
    pub fn sort(&mut self) {
        self.host.sort_by_key(|event| (event.thread, event.span.start_ns, std::cmp::Reverse(event.span.end_ns)));
        self.work.sort_by_key(|event| event.span.start_ns);
        self.steps.sort_by_key(|step| step.span.start_ns);
        self.memory.sort_by_key(|change| change.time_ns);
        self.collectives.sort_by_key(|collective| collective.call_ns);
    }

    /// The host events of each thread.
    pub fn threads(&self) -> impl Iterator<Item = &[HostEvent]> {
        self.host.chunk_by(|a, b| a.thread == b.thread)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub start_ns: u64,
    /// Exclusive, and never before the start.
    pub end_ns: u64,
}

impl Interval {
    pub fn lasting(start_ns: u64, duration_ns: u64) -> Self {
        Self { start_ns, end_ns: start_ns.saturating_add(duration_ns) }
    }

    /// Empty, at `start_ns`, if `end_ns` is earlier.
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

    /// The shortest interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { start_ns: self.start_ns.min(other.start_ns), end_ns: self.end_ns.max(other.end_ns) }
    }
}

#[derive(Clone, Copy)]
pub struct HostEvent {
    pub span: Interval,
    /// It ends with the event's own frame, which names it.
    pub stack: StackId,
    /// Index into [`super::Profile::threads`].
    pub thread: u32,
    pub kind: HostKind,
}

/// An `operator` is an index into [`super::Profile::operators`].
#[derive(Clone, Copy, PartialEq)]
pub enum HostKind {
    /// It is no call of its own if it only forwards to one operator of its name.
    Operator {
        operator: u32,
        is_call: bool,
    },
    /// Of the runtime, from the innermost operator. A wait blocks until the device has done something.
    RuntimeCall {
        operator: Option<u32>,
        is_wait: bool,
    },
    Range,
    /// A range in which the program waits for its next batch.
    DataLoader,
    /// A range in which the host itself exchanges data with other ranks.
    Communication,
    Module,
    /// Of Python.
    Function,
}

impl HostKind {
    /// By the names that PyTorch gives its own.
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
#[derive(Clone, Copy)]
pub struct WorkEvent {
    /// On the device.
    pub span: Interval,
    /// When the call that submitted it began, on the thread of its row.
    pub submit_ns: Option<u64>,
    /// The part of the span that belongs to other work: on the processor, the operators that an operator calls.
    pub nested_ns: u64,
    /// The first part of the span, in which an earlier kernel of its stream still ran.
    pub overlapped_ns: u64,
    pub bytes: u64,
    /// Index into [`super::Profile::launches`].
    pub launches: u32,
    /// Index into [`super::Profile::shapes`].
    pub shape: Option<u32>,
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
    /// On the host.
    pub span: Interval,
    /// Where steps run side by side, each owns only the work of its thread.
    pub thread: Option<u32>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum StepSource {
    /// Each mark is a whole step.
    #[default]
    Program,
    /// PyTorch's profiler, which may have stopped before the last steps' work had run.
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
    /// The device's number in its process.
    pub device: Option<u32>,
    pub model: Option<u32>,
    pub span: Interval,
    /// From the start of the forward pass to the end of the backward pass.
    pub passes: Option<Interval>,
}

#[derive(Clone, Copy)]
pub struct MemoryChange {
    pub time_ns: u64,
    pub pool: MemoryPool,
    /// The innermost, as an index into [`super::Profile::operators`].
    pub operator: Option<u32>,
    pub stack: Option<StackId>,
    /// In the pool's own address space.
    pub address: Option<u64>,
    /// Negative for a free.
    pub bytes: i64,
    /// The pool's, afterwards.
    pub allocated_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
}

/// One process's part in one exchange between ranks.
#[derive(Clone)]
pub struct Collective {
    /// As in `all_reduce`, whatever the library calls it.
    pub name: String,
    /// Tells apart the groups of ranks in which the process takes part, and is the same in each member.
    pub group: Option<String>,
    pub bytes: Option<u64>,
    pub stack: Option<StackId>,
    /// When the host asked for it.
    pub call_ns: u64,
    /// From when this rank was ready until the exchange ended: the kernel, or the range if the host does it.
    pub span: Interval,
    pub traffic: Option<Arc<Traffic>>,
    /// Traces and older recordings have none.
    pub number: Option<CollectiveNumber>,
}

impl Collective {
    /// Whether all ranks give it one size, which tells apart those that worker threads began in different orders.
    pub fn has_equal_sizes(name: &str) -> bool {
        ["all_reduce", "broadcast", "reduce"].contains(&name)
    }
}

/// How many of its kind came before a collective, whether or not the timeline still has them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CollectiveNumber {
    /// Of its name, and of its size if the ranks' are equal, since the process began.
    InProcess(u64),
    /// Of its kernel's name, since the recording began.
    InRecording(u64),
}

/// A library's own account of one collective. The rest of its time was idle: neither transfer nor waiting.
pub struct Traffic {
    pub transfer_ns: u64,
    pub waiting_ns: u64,
    pub links: Vec<LinkUse>,
}

pub struct LinkUse {
    /// The vendor's word for a kind of link, as in `RDMA`.
    pub name: String,
    pub bytes: u64,
    /// Summed over transfers that ran side by side.
    pub transfer_ns: u64,
}

#[derive(Clone, Copy)]
pub struct Moment {
    /// Index into [`super::Profile::threads`].
    pub thread: u32,
    pub time_ns: u64,
}
