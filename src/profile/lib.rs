//! Defines the model that every recording and import becomes, and that every output reads.
//!
//! Rows refer to each other by index. A field named `process`, `thread`, `device`, `operator`, `launches` or `shape`
//! that holds a number is an index into the matching list of the [`Profile`], unless its comment says otherwise.

mod backward;
mod communication;
mod compilations;
mod dependent_launch;
mod instruction_counts;
mod merge;
mod modules;
mod operators;
mod quality;
mod recount;
mod samples;
mod scaling;
mod stacks;
mod streamed;
mod timeline;
mod unfinished;

pub use backward::BackwardStacks;
pub use compilations::{Compilation, CompilationKind, CompilationOutcome, CompiledFunction, CompilingTimes};
pub use format::{Capabilities, Fingerprint, Input, InputDetail, Inputs, MemoryPool, Shape, Transfer, Wait};
pub use instruction_counts::InstructionCount;
pub use modules::{Instance, ModuleCalls, ModuleName};
pub use operators::{Allocations, MemoryPeak, Operator, Replay};
pub use quality::Quality;
pub use samples::{CpuQuota, GilHolder, HostSample, SampledTime, Sampling};
pub use scaling::Scaling;
pub use stacks::{Completeness, Frame, FrameId, FrameKind, StackId, Stacks};
pub use streamed::{StreamedEvent, StreamedTimeline};
pub use timeline::{
    Collective, CollectiveNumber, HostEvent, HostKind, Interval, Iteration, LinkUse, MemoryChange, Moment, StepMark,
    StepSource, Timeline, Traffic, WorkEvent,
};
pub use unfinished::{Unfinished, UnfinishedKind};

use std::path::PathBuf;
use std::sync::Arc;

const MAX_GENERATIONS: usize = 64;

#[derive(Default)]
pub struct Profile {
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub devices: Vec<Device>,
    pub stacks: Stacks,
    pub launches: Vec<Launches>,
    pub shapes: Vec<ShapedLaunches>,
    pub waits: Vec<Waits>,
    pub api_calls: Vec<ApiCalls>,
    pub operators: Vec<Operator>,
    pub module_calls: Vec<ModuleCalls>,
    pub allocations: Vec<Allocations>,
    pub memory_peaks: Vec<MemoryPeak>,
    pub compilations: Vec<Compilation>,
    pub unfinished: Vec<Unfinished>,
    pub sampled: Vec<SampledTime>,
    /// The host sampler's own time on a processor.
    pub sampler_cpu_ns: u64,
    pub quality: Quality,
    /// The user lets a report look for source in these folders, given as real paths. No input can add to them.
    pub source_folders: Vec<PathBuf>,
}

impl Profile {
    /// Returns the processes that a report counts and lists, with their indexes unchanged. Those that have only samples
    /// are among them only if there are no others.
    pub fn listed_processes(&self) -> &[Process] {
        match self.processes.partition_point(|process| !process.has_only_samples()) {
            0 => &self.processes,
            recorded => &self.processes[..recorded],
        }
    }

    /// Returns a process and then its sampled ancestors, up to a limit that also ends a circle in a forged file.
    pub fn lineage(&self, process: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(process), |&it| self.processes[it].sampling.as_ref()?.parent).take(MAX_GENERATIONS)
    }

    /// Tells whether the host's samples are the only work that the profile has.
    pub fn is_only_sampled(&self) -> bool {
        self.launches.is_empty() && self.quality.launches_without_kernels == 0 && !self.sampled.is_empty()
    }

    pub fn process_count(&self) -> u64 {
        self.processes.iter().map(|process| process.count).fold(0, u64::saturating_add)
    }
}

pub struct Process {
    pub program: String,
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    /// Counts the processes that this stands for. It is more than 1 if short-lived ones were merged, and 0 in every
    /// part of a recording but the first.
    pub count: u64,
    /// True if the recording reaches the process's exit. It is `None` for an import.
    pub complete: Option<bool>,
    pub window: Option<TimelineWindow>,
    pub timeline: Timeline,
    /// It is `None` if the process has no host samples.
    pub sampling: Option<Sampling>,
}

impl Process {
    pub fn has_only_samples(&self) -> bool {
        self.sampling.as_ref().is_some_and(|sampling| !sampling.has_recording)
    }

    /// Tells whether the totals count host samples that the timeline does not hold.
    pub fn lacks_samples(&self) -> bool {
        self.sampling.as_ref().is_some_and(|sampling| !sampling.has_all_samples)
    }

    pub fn has_partial_timeline(&self) -> bool {
        self.window.is_some() && !self.timeline.is_whole
    }
}

/// The part of a run that the timeline covers. Times count from the first launch, or from the start of a trace.
pub struct TimelineWindow {
    pub start_ns: u64,
    pub end_ns: u64,
    pub events: u64,
}

pub struct Thread {
    pub process: usize,
    pub tid: Option<u64>,
    pub name: Option<String>,
}

pub struct Device {
    pub process: usize,
    /// This is the device's number in its process.
    pub ordinal: u32,
    pub name: String,
    /// A figure that a trace does not give is 0.
    pub capabilities: Option<Capabilities>,
}

impl Device {
    /// Older traces give a device only a number.
    pub const UNNAMED: &str = "unnamed";
}

/// The launches of one kernel that had one shape. [`Profile::launches`] counts them too.
pub struct ShapedLaunches {
    pub device: usize,
    pub work: Work,
    /// The registers are 0 if a trace gives neither those nor the shared memory.
    pub shape: Shape,
    pub blocks_per_multiprocessor: Option<f64>,
    /// Gives the share of a multiprocessor's threads that the launch can keep resident.
    pub occupancy: Option<f64>,
    pub count: u64,
    pub device_ns: u64,
}

/// Everything that one stack submitted of one kernel or one kind of transfer.
pub struct Launches {
    pub process: usize,
    pub thread: Option<usize>,
    pub device: Option<usize>,
    /// This is the stream's number on its device.
    pub stream: Option<u64>,
    pub stack: StackId,
    /// This is the innermost operator around the launch, or around its capture if a graph replayed it.
    pub operator: Option<usize>,
    /// It is `None` unless the work is a replay of what `operator` captured.
    pub replay: Option<Replay>,
    pub work: Work,
    pub count: u64,
    /// Says how many of `count` contributed to `device_ns`.
    pub timed: u64,
    /// Adds up the durations that the runtime reported.
    pub device_ns: u64,
    /// For this part of `device_ns`, the kernel only waited for an earlier kernel of its stream.
    pub overlapped_ns: u64,
    /// Estimates the time of the untimed launches from their samples. Only the flame graph shows it.
    pub estimated_ns: u64,
    /// If `device_ns` was scaled from windows, chance alone may have put it off by this much. Otherwise it is 0.
    pub error_ns: u64,
    pub bytes: u64,
    pub samples: Vec<InstructionSamples>,
    /// The list is empty where the hardware's counters were not read.
    pub pipes: Vec<PipeUse>,
}

impl Launches {
    /// Returns the time that the `time` view and all percentages use.
    pub fn charged_ns(&self) -> u64 {
        self.device_ns.saturating_sub(self.overlapped_ns)
    }
}

/// The use of one pipeline of a core. Pipelines work in parallel, so a kernel's shares can add up to more than 1.
#[derive(Clone)]
pub struct PipeUse {
    /// The name is the vendor's, as in `aic_mte2`.
    pub name: Arc<str>,
    /// The pipeline was busy for this share of the launches' time.
    pub busy_share: f64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Work {
    Kernel(Arc<Kernel>),
    Transfer(Transfer),
    /// The definition was in a damaged part of a file, so this counts as neither a kernel nor a transfer.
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

/// Tells whether the work is an operator that ran on the CPU.
pub fn is_on_host(work: &Work) -> bool {
    matches!(work, Work::Kernel(kernel) if kernel.file == Kernel::CPU_FILE)
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub name: String,
    pub file: String,
    /// Holds the checksum of the kernel's binary, where the runtime has one.
    pub binary: Option<u64>,
    /// Names the kind of core that ran the kernel, on a device that has several: `AI_CORE`, `AI_CPU`.
    pub core_type: Option<String>,
    /// Names what the kernel computes, where the vendor says: `MatMulV2`.
    pub operator_type: Option<String>,
    /// True if the kernel's name, its launcher or the user marks it as communication.
    pub communicates: bool,
}

impl Kernel {
    /// This file name stands for source that was handed to the runtime as a string.
    pub const JIT_FILE: &str = "[jit]";
    pub const UNKNOWN_FILE: &str = "[unknown file]";
    /// This file name marks an operator that ran on the CPU.
    pub const CPU_FILE: &str = "[cpu]";
    /// This core type marks a collective, whatever its name.
    pub const COMMUNICATION_CORE: &str = "COMMUNICATION";
}

#[derive(Clone)]
pub struct InstructionSamples {
    pub instruction: Arc<Instruction>,
    /// Counts the samples at this instruction, stalled or not.
    pub count: u64,
    /// Counts the samples by stall reason. It is `None` where the hardware counts no stalls.
    pub stalls: Option<Vec<(String, u64)>>,
}

#[derive(Clone, Default)]
pub struct Instruction {
    /// Lists the functions between the kernel and the instruction, outermost first.
    pub callees: Vec<Callee>,
    pub line: Option<SourceLine>,
    /// Names the SYCL library function, inlined at `line`, that the instruction belongs to.
    pub library_call: Option<String>,
    pub mnemonic: Option<String>,
    /// This is the disassembly, with operands.
    pub text: Option<String>,
    /// This is the source that `line` refers to.
    pub source: Option<Source>,
    /// The offset counts from the start of the function that holds the instruction.
    pub offset: u64,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    /// The program handed this text to the runtime.
    Text(Arc<str>),
    /// The compiler read the source from this path.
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
    pub process: usize,
    pub thread: Option<usize>,
    pub stack: StackId,
    pub host_ns: u64,
}

/// The calls that one process made of one function of the runtime. A call's time includes that of the calls inside it.
pub struct ApiCalls {
    pub process: usize,
    pub name: String,
    pub count: u64,
    pub host_ns: u64,
    pub shortest_ns: Option<u64>,
    pub longest_ns: Option<u64>,
}
