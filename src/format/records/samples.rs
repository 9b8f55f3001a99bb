//! The records of the host sampler, whose file covers a whole tree of processes.

use serde::{Deserialize, Serialize};

use super::{SampledProcessId, SampledThreadId, StackId};

/// One program in one process. After `exec` the process has a new one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampledProcess {
    /// `None` stands for all of this program's processes past the limit on distinct processes.
    pub pid: Option<u32>,
    pub parent: Option<SampledProcessId>,
    pub program: String,
    /// When it was first seen.
    pub start_ns: u64,
    /// Counts the processors that its main thread could run on then.
    pub processors: u32,
}

/// A thread gets a new definition when its name changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampledThread {
    pub process: SampledProcessId,
    /// `None` stands for all of the process's threads past the limit on distinct threads.
    pub tid: Option<u32>,
    pub name: String,
}

/// What a thread waited for, whether it was blocked or spinning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    Gil,
    Io,
    /// A mutex, a condition, a semaphore, a barrier or another thread's end.
    Lock,
    Sleep,
    Device,
    /// The end of a child process.
    Child,
    /// The thread could run, but had no processor.
    Cpu,
    /// A signal or a debugger had stopped the thread.
    Stopped,
    Unknown,
}

/// A frame of a sample that is no function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SampleMark {
    /// Python's garbage collector ran.
    Collecting,
    /// Native frames may follow, but none could be had of the same moment.
    NativeUnknown,
    /// Frames may follow, but they changed while they were read.
    Torn,
    /// No sample stands for this time.
    Unsampled,
    /// The thread ran code that no file holds.
    Generated,
    /// The thread ran in Linux, whose frames the user may not see.
    InLinux,
    /// The thread ran aiflame's own code.
    Profiler,
    /// Python's garbage collector ran, and nothing showed whether on this thread.
    CollectorUnknown,
}

/// A thread on one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadState {
    pub thread: SampledThreadId,
    pub stack: StackId,
    /// If the thread waited for the GIL, this thread held it, and had these Python frames.
    pub gil_holder: Option<(SampledThreadId, Option<StackId>)>,
}

/// One look at a thread, and the time around it that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostSample {
    pub state: ThreadState,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// The look was this long after the start. It is `None` if the state is known to have held throughout.
    pub seen_after_ns: Option<u64>,
    pub cpu_ns: u64,
    /// This much of the duration went to waiting for a processor.
    pub queued_ns: u64,
}

/// The limit of the control group that a sampled tree began in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuQuota {
    /// The group may run for this long in each period, on all processors together.
    pub quota_ns: u64,
    pub period_ns: u64,
}
