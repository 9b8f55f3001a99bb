//! The model that every recording and import becomes, and that every output reads.

mod communication;
mod dependent_launch;
mod merge;
mod operators;
mod quality;
mod recount;
mod stacks;
mod streamed;
mod timeline;
mod unfinished;

pub use format::{Capabilities, Fingerprint, Input, Inputs, MemoryPool, Shape, Transfer};
pub use operators::{Allocations, MemoryPeak, Operator};
pub use quality::Quality;
pub use stacks::{Completeness, Frame, FrameId, FrameKind, StackId, Stacks};
pub use streamed::{StreamedEvent, StreamedTimeline};
pub use timeline::{
    Collective, CollectiveNumber, HostEvent, HostKind, Interval, Iteration, LinkUse, MemoryChange, Moment, StepMark,
    StepSource, Timeline, Traffic, WorkEvent,
};
pub use unfinished::{Unfinished, UnfinishedKind};

use std::path::PathBuf;
use std::sync::Arc;

#[derive(Default)]
pub struct Profile {
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub devices: Vec<Device>,
    pub stacks: Stacks,
    pub launches: Vec<Launches>,
    pub shapes: Vec<ShapedLaunches>,
    pub waits: Vec<Waits>,
    /// Older recordings have none.
    pub api_calls: Vec<ApiCalls>,
    pub operators: Vec<Operator>,
    pub allocations: Vec<Allocations>,
    pub memory_peaks: Vec<MemoryPeak>,
    pub unfinished: Vec<Unfinished>,
    pub quality: Quality,
    /// Where the user lets a report look for source, as real paths. No input can add to them.
    pub source_folders: Vec<PathBuf>,
}

impl Profile {
    pub fn process_count(&self) -> u64 {
        self.processes.iter().map(|process| process.count).fold(0, u64::saturating_add)
    }
}

pub struct Process {
    pub program: String,
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    /// How many processes it stands for: more than 1 if short-lived ones were merged, and 0 in all parts of a recording
    /// but the first.
    pub count: u64,
    /// Whether the record reaches the process's exit. Imports do not say.
    pub complete: Option<bool>,
    pub window: Option<TimelineWindow>,
    pub timeline: Timeline,
}

impl Process {
    pub fn has_partial_timeline(&self) -> bool {
        self.window.is_some() && !self.timeline.is_whole
    }
}

/// The part of a run for which single events were kept, in time since the first launch, or since a trace began.
pub struct TimelineWindow {
    pub start_ns: u64,
    pub end_ns: u64,
    pub events: u64,
}

pub struct Thread {
    /// Index into [`Profile::processes`].
    pub process: usize,
    pub tid: Option<u64>,
    pub name: Option<String>,
}

pub struct Device {
    /// Index into [`Profile::processes`].
    pub process: usize,
    /// Its number in that process.
    pub ordinal: u32,
    pub name: String,
    /// A figure that a trace does not give is 0.
    pub capabilities: Option<Capabilities>,
}

impl Device {
    /// Older traces give only a number.
    pub const UNNAMED: &str = "unnamed";
}

/// The launches of one kernel that had one shape. [`Profile::launches`] counts them too.
pub struct ShapedLaunches {
    /// Index into [`Profile::devices`].
    pub device: usize,
    pub work: Work,
    /// With no registers if a trace gives neither those nor the shared memory.
    pub shape: Shape,
    /// Blocks in the grid for each multiprocessor of the device.
    pub blocks_per_multiprocessor: Option<f64>,
    /// The share of a multiprocessor's threads that the launch can keep resident.
    pub occupancy: Option<f64>,
    pub count: u64,
    pub device_ns: u64,
}

/// Everything that one stack submitted of one kernel or one kind of transfer.
pub struct Launches {
    /// Index into [`Profile::processes`].
    pub process: usize,
    /// Index into [`Profile::threads`].
    pub thread: Option<usize>,
    /// Index into [`Profile::devices`].
    pub device: Option<usize>,
    /// Its number on that device.
    pub stream: Option<u64>,
    pub stack: StackId,
    /// The innermost, as an index into [`Profile::operators`].
    pub operator: Option<usize>,
    pub work: Work,
    pub count: u64,
    /// How many of `count` contributed to `device_ns`.
    pub timed: u64,
    /// The durations that the runtime reported.
    pub device_ns: u64,
    /// The part of that in which an earlier kernel of the stream still ran, and this one only waited for it.
    pub overlapped_ns: u64,
    /// For the others, from their samples. Only the flame graph shows it.
    pub estimated_ns: u64,
    pub bytes: u64,
    pub samples: Vec<InstructionSamples>,
    /// Empty where the hardware's counters were not read.
    pub pipes: Vec<PipeUse>,
}

impl Launches {
    /// What the `time` view and all shares go by.
    pub fn charged_ns(&self) -> u64 {
        self.device_ns.saturating_sub(self.overlapped_ns)
    }
}

/// One of the units of a core that work side by side, so that the shares of a kernel's pipes can add up to more than 1.
#[derive(Clone)]
pub struct PipeUse {
    /// The vendor's, as in `aic_mte2`.
    pub name: Arc<str>,
    /// Of the launches' time.
    pub busy_share: f64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Work {
    Kernel(Arc<Kernel>),
    Transfer(Transfer),
    /// What it was stood in a damaged part of a file, so it counts as neither of the others.
    Lost,
}

impl Work {
    pub fn name(&self) -> &str {
        match self {
            Self::Kernel(kernel) => &kernel.name,
            Self::Transfer(transfer) => transfer.name(),
            Self::Lost => Frame::LOST,
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub name: String,
    pub file: String,
    /// The checksum of the binary that it came from, where the runtime has one.
    pub binary: Option<u64>,
    /// The vendor's word for what ran it, on a device with several kinds of core: `AI_CORE`, `AI_CPU`.
    pub core_type: Option<String>,
    /// What it computes, where the vendor says: `MatMulV2`.
    pub operator_type: Option<String>,
    /// By its name, by what launched it, or because the user says so.
    pub communicates: bool,
}

impl Kernel {
    /// The file of source that was handed to the runtime as a string.
    pub const JIT_FILE: &str = "[jit]";
    pub const UNKNOWN_FILE: &str = "[unknown file]";
    /// The file of an operator that ran on the processor.
    pub const CPU_FILE: &str = "[cpu]";
    /// The core type of a collective, whatever its name.
    pub const COMMUNICATION_CORE: &str = "COMMUNICATION";
}

#[derive(Clone)]
pub struct InstructionSamples {
    pub instruction: Arc<Instruction>,
    /// Samples that stand for time spent here, stalled or not.
    pub count: u64,
    /// Samples by stall reason. `None` where the hardware counts no stalls.
    pub stalls: Option<Vec<(String, u64)>>,
}

#[derive(Clone, Default)]
pub struct Instruction {
    /// The functions between the kernel and the instruction, outermost first.
    pub callees: Vec<Callee>,
    pub line: Option<SourceLine>,
    /// The function of SYCL's, inlined at `line`, that the instruction is from.
    pub library_call: Option<String>,
    pub mnemonic: Option<String>,
    /// With its operands.
    pub text: Option<String>,
    /// What `line` is a line of.
    pub source: Option<Source>,
    /// From the start of the function that holds the instruction.
    pub offset: u64,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    /// As the program handed it to the runtime.
    Text(Arc<str>),
    /// Where the compiler read it.
    File { path: String, fingerprint: Option<Arc<Fingerprint>> },
}

#[derive(Clone)]
pub struct Callee {
    pub name: String,
    pub inlined: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceLine {
    pub file: String,
    pub number: u32,
    pub text: Option<String>,
}

/// Host time that one stack spent blocked on a device.
pub struct Waits {
    /// Index into [`Profile::processes`].
    pub process: usize,
    /// Index into [`Profile::threads`].
    pub thread: Option<usize>,
    pub stack: StackId,
    pub host_ns: u64,
}

/// The calls that one process made of one function of the runtime. A call's time includes that of the calls inside it.
pub struct ApiCalls {
    /// Index into [`Profile::processes`].
    pub process: usize,
    pub name: String,
    pub count: u64,
    pub host_ns: Option<u64>,
    pub shortest_ns: Option<u64>,
    pub longest_ns: Option<u64>,
}
