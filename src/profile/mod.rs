//! The model that every recording and import becomes, and that every output reads.

mod hardware;
mod operators;
mod quality;
mod stacks;
mod transfer;

pub use hardware::{Capabilities, Shape};
pub use operators::{Allocations, Input, Inputs, MemoryPeak, MemoryPool, Operator};
pub use quality::Quality;
pub use stacks::{Frame, FrameKind, StackId, Stacks};
pub use transfer::Transfer;

use std::sync::Arc;

#[derive(Default)]
pub struct Profile {
    pub processes: Vec<Process>,
    pub devices: Vec<Device>,
    pub stacks: Stacks,
    pub launches: Vec<Launches>,
    pub shapes: Vec<ShapedLaunches>,
    pub waits: Vec<Waits>,
    pub steps: Vec<Step>,
    pub operators: Vec<Operator>,
    pub allocations: Vec<Allocations>,
    pub memory_peaks: Vec<MemoryPeak>,
    pub quality: Quality,
}

pub struct Process {
    pub program: String,
    pub host: Option<String>,
    pub pid: Option<u32>,
    /// Whether the record reaches the process's exit. Imports do not say.
    pub complete: Option<bool>,
    pub timeline: Option<TimelineWindow>,
}

/// The part of a run for which single events were kept, in time since the first launch.
pub struct TimelineWindow {
    pub start_ns: u64,
    pub end_ns: u64,
    pub events: u64,
}

pub struct Device {
    /// Index into [`Profile::processes`].
    pub process: usize,
    pub name: String,
    pub capabilities: Option<Capabilities>,
}

/// The launches of one kernel that had one shape. [`Profile::launches`] counts them too.
pub struct ShapedLaunches {
    /// Index into [`Profile::devices`].
    pub device: usize,
    pub work: Work,
    pub shape: Shape,
    pub count: u64,
    pub device_ns: u64,
}

/// Everything that one stack submitted of one kernel or one kind of transfer.
pub struct Launches {
    /// Index into [`Profile::processes`].
    pub process: usize,
    /// Index into [`Profile::devices`].
    pub device: Option<usize>,
    pub stack: StackId,
    /// The innermost, as an index into [`Profile::operators`].
    pub operator: Option<usize>,
    pub work: Work,
    pub count: u64,
    /// How many of `count` contributed to `device_ns`.
    pub timed: u64,
    pub device_ns: u64,
    /// For the others, from their samples. Only the flame graph shows it.
    pub estimated_ns: u64,
    pub bytes: u64,
    pub samples: Vec<InstructionSamples>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Work {
    Kernel(Arc<Kernel>),
    Transfer(Transfer),
}

#[derive(PartialEq, Eq, Hash)]
pub struct Kernel {
    pub name: String,
    pub file: String,
    /// The checksum of the binary that it came from, where the runtime has one.
    pub binary: Option<u64>,
}

impl Kernel {
    /// The file of source that was handed to the runtime as a string.
    pub const JIT_FILE: &str = "[jit]";
    pub const UNKNOWN_FILE: &str = "[unknown file]";
    /// The file of an operator that ran on the processor.
    pub const CPU_FILE: &str = "[cpu]";

    /// Whether it exchanges data between devices for a library of collectives.
    pub fn is_communication(&self) -> bool {
        let name = self.name.strip_prefix("void ").unwrap_or(&self.name);
        ["nccl", "rccl", "mscclKernel", "nvshmem"].iter().any(|library| name.starts_with(library))
    }
}

pub struct InstructionSamples {
    pub instruction: Arc<Instruction>,
    /// Samples that stand for time spent here, stalled or not.
    pub count: u64,
    /// Samples by stall reason. `None` where the hardware counts no stalls.
    pub stalls: Option<Vec<(String, u64)>>,
}

#[derive(Default)]
pub struct Instruction {
    /// The functions between the kernel and the instruction, outermost first.
    pub callees: Vec<Callee>,
    pub line: Option<SourceLine>,
    /// The function of SYCL's, inlined at `line`, that the instruction is from.
    pub library_call: Option<String>,
    pub mnemonic: Option<String>,
    /// From the start of the function that holds the instruction.
    pub offset: u64,
}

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
    pub stack: StackId,
    pub host_ns: u64,
}

/// Each instant of a step counts for the first of the four kinds of device work that is under way.
pub struct Step {
    /// Index into [`Profile::processes`].
    pub process: usize,
    pub number: u64,
    pub total_ns: u64,
    pub kernel_ns: u64,
    pub memcpy_ns: u64,
    pub memset_ns: u64,
    pub communication_ns: u64,
    /// In a data loader, while none of those was. `None` where no framework says.
    pub dataloader_ns: Option<u64>,
}
