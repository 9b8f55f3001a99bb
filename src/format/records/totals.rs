//! The rows of totals, which cover the whole run, and the work that they do not cover yet.

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub stack: StackId,
    pub thread: ThreadId,
}

/// A launch site: who submitted which work to which stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub caller: Caller,
    pub stream: StreamId,
    pub work: WorkId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CodeLocation {
    /// The address is in an image of compiled kernels.
    Image { image: ImageId, svma: u64 },
    /// The address is in a host library that the kernel called.
    Library { module: ModuleId, svma: u64 },
    /// The offset is in a function whose code the recording holds.
    Function { function: FunctionId, offset: u64 },
    /// A runtime described the instruction through the C API.
    Described(DescribedInstructionId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SampleKind {
    /// A timer took the sample, and there are no stall counters.
    Time,
    /// The hardware samples at a period in cycles, stalled or not, beside stall counters of the same period.
    Cycles,
    /// Counts the stalls for one reason, beside `Cycles`.
    Stall(NameId),
    /// The hardware samples at a period in cycles, and each sample says why the instruction waited, if it did.
    State { stall: Option<NameId> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Loss {
    DroppedRecords,
    DroppedSamples,
    UnmatchedSamples,
    AmbiguousSamples,
    ApportionedSamples,
}

/// Says what one row of the totals adds up. The totals cover the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Key {
    /// Adds up the device time and bytes of the work from one site.
    Launches(Site),
    /// Adds up the host time that one caller spent blocked on a device.
    Waits(Caller),
    /// Counts the samples of one kind at one instruction.
    Samples { site: Site, location: CodeLocation, kind: SampleKind },
    /// Counts what was dropped, or could not be attributed exactly.
    Loss(Loss),
    /// Counts launches for which the runtime has not yet reported a stream or a duration.
    Unreported { caller: Caller, work: WorkId },
    /// Counts the launches of `Launches` again, by their shape.
    Shapes { device: DeviceId, work: WorkId, shape: ShapeId },
    /// Adds up an operator's host time, including the operators that it calls.
    Operators { operator: OperatorId, thread: ThreadId },
    /// An allocation is charged to the innermost operator.
    Allocations(MemoryPool, Option<OperatorId>),
    /// A free is charged to the innermost operator.
    Frees(MemoryPool, Option<OperatorId>),
    /// The bytes are a maximum, not a sum.
    PeakAllocated(MemoryPool),
    /// The bytes are a maximum, not a sum.
    PeakReserved(MemoryPool),
    /// Counts the launches of `Launches` that have no times, but did get a share of their kernel's samples.
    SampledUntimed(Site),
    /// Adds up the host time in one function of a runtime.
    Calls(NameId),
    /// The time is that of one call, not a sum.
    ShortestCall(NameId),
    /// The time is that of one call, not a sum.
    LongestCall(NameId),
    /// Adds up the time of `Launches` in which an earlier kernel of the stream still ran, on a GPU with dependent
    /// launch. A writer that knows this key gives each stream of such a GPU at least one row.
    Overlapped(Site),
    /// Counts the host's samples of one state, and adds up the wall time that they stand for.
    Wall(ThreadState),
    /// Adds up the time of `Wall` on a processor.
    Cpu(ThreadState),
    /// Adds up the time of `Wall` in the queue for a processor.
    Queued(ThreadState),
    /// Counts the periods of the [`CpuQuota`] that ran out, and adds up the time that processors then stood still.
    /// `timed` counts all periods.
    Throttled,
    /// Adds up the host sampler's own time on a processor.
    SamplerCpu,
    /// Adds up the host time in the calls of a module.
    ModuleCalls(ModuleInstanceId),
    /// Adds up the host time of compiling.
    Compilations(CompilationId),
    /// Only a recording whose totals were scaled from windows has this key and the next.
    Scaling(ScalingRow),
    /// The variance of the time of `Launches`, in squares of [`VARIANCE_UNIT_NS`].
    Variance(Site),
}

/// The square of a nanosecond would overflow.
pub const VARIANCE_UNIT_NS: f64 = 1000.0;

/// Each is a sum over the windows. The last three are of the count and the time of all `Launches` together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScalingRow {
    /// Counts the windows, and adds up their time.
    Windows,
    /// The time that they stand for.
    Covered,
    Total,
    /// That of the time is in squares of [`VARIANCE_UNIT_NS`].
    Variance,
    /// The totals may be off by this much more, since it is not known just how far the windows slowed the program.
    Doubt,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums {
    pub count: u64,
    /// Says how many of `count` contributed to `ns`.
    pub timed: u64,
    pub ns: u64,
    pub bytes: u64,
}

impl Sums {
    pub fn count(count: u64) -> Self {
        Self { count, ..Self::default() }
    }

    pub fn beyond(self, earlier: Self) -> Self {
        Self {
            count: self.count.saturating_sub(earlier.count),
            timed: self.timed.saturating_sub(earlier.timed),
            ns: self.ns.saturating_sub(earlier.ns),
            bytes: self.bytes.saturating_sub(earlier.bytes),
        }
    }
}

impl std::ops::AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.timed = self.timed.saturating_add(other.timed);
        self.ns = self.ns.saturating_add(other.ns);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// Work that was not known to have ended at the last flush.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    pub work: UnfinishedWork,
    /// The work began, or was submitted to a device, at this time.
    pub start_ns: u64,
    /// This runs from the start to when the work was last seen.
    pub elapsed_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum UnfinishedWork {
    /// The totals do not include this call yet.
    Operator {
        operator: OperatorId,
        thread: ThreadId,
        only_forwards: bool,
        /// An operator that runs on the CPU has its launch site and its self time here.
        kernel: Option<(Site, u64)>,
        /// Its rows of `Operators` and `Launches` had this much time together. If they have more, the call has ended.
        finished_ns: u64,
    },
    /// The totals count these launches, without a time. `start_ns` is that of the earliest.
    Launches { caller: Caller, work: WorkId, count: u64 },
    /// The host runs this collective itself.
    Collective {
        caller: Caller,
        name: NameId,
        bytes: Option<u64>,
        /// The number means what it does in [`Span::CollectiveNumber`] or [`Span::CollectiveInGroup`].
        number: Option<u64>,
    },
}
