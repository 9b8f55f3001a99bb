//! The records that a recording holds.
//!
//! These types are the file format: postcard stores fields and variants by position. Appending a variant keeps old
//! files readable; any other change needs a new version and a migration.

use serde::{Deserialize, Serialize};

use crate::{Capabilities, Fingerprint, Inputs, MemoryPool, Shape, Transfer};

/// Describes the recorded process. It is written once, at the start of the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub run_id: String,
    pub host: String,
    pub pid: u32,
    pub program: String,
    /// These two give the time of the first launch, on the wall clock and on the timeline's clock.
    pub start_unix_ns: u64,
    pub start_monotonic_ns: u64,
}

/// Tells a reader what the file must contain. It is written last in every flush.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub written_unix_ns: u64,
    pub finished: bool,
    pub file_bytes: u64,
    pub blocks: u64,
}

/// Marks a recording whose timeline was dropped to save disk space.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condensed {
    /// Counts the processes whose totals the recording holds.
    pub processes: u64,
    /// Lists the pids and start times of the processes that were merged last. Their own files may still exist.
    pub latest: Vec<(u32, u64)>,
}

/// Something that is defined once and then referred to by number.
pub trait Entity: Sized {
    type Id: EntityId<Entity = Self>;
    fn into_definition(self) -> Definition;
    fn from_definition(definition: &Definition) -> Option<&Self>;
}

pub trait EntityId: Copy {
    type Entity: Entity;
    fn from_number(number: u32) -> Self;
    fn number(self) -> u32;
}

macro_rules! entities {
    ($($entity:ident: $id:ident),* $(,)?) => {
        /// Definitions are numbered in the order of the file, across all kinds.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Definition {
            $($entity($entity)),*
        }

        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
            pub struct $id(pub u32);

            impl EntityId for $id {
                type Entity = $entity;
                fn from_number(number: u32) -> Self {
                    Self(number)
                }
                fn number(self) -> u32 {
                    self.0
                }
            }

            impl Entity for $entity {
                type Id = $id;
                fn into_definition(self) -> Definition {
                    Definition::$entity(self)
                }
                fn from_definition(definition: &Definition) -> Option<&Self> {
                    match definition {
                        Definition::$entity(entity) => Some(entity),
                        _ => None,
                    }
                }
            }
        )*
    };
}

entities! {
    Name: NameId,
    Module: ModuleId,
    Stack: StackId,
    Thread: ThreadId,
    Device: DeviceId,
    Stream: StreamId,
    Source: SourceId,
    Work: WorkId,
    Image: ImageId,
    Note: NoteId,
    Range: RangeId,
    Function: FunctionId,
    Shape: ShapeId,
    DeviceCapabilities: DeviceCapabilitiesId,
    DescribedInstruction: DescribedInstructionId,
    Operator: OperatorId,
    Inputs: InputsId,
    GeneratedCall: GeneratedCallId,
    RangeSite: RangeSiteId,
    Rank: RankId,
    FrameworkRank: FrameworkRankId,
    PythonFile: PythonFileId,
    ProgramStart: ProgramStartId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Name(pub String);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: Vec<u8>,
    pub identity: ModuleIdentity,
    pub is_program: bool,
}

/// Tells a reader whether the file at a module's path is still the one that ran.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ModuleIdentity {
    BuildId(Vec<u8>),
    /// A file without a build id is known by the XXH3 of the start of its `.eh_frame_hdr`, which lists its functions.
    FunctionTable {
        svma: u64,
        bytes: u64,
        hash: u64,
    },
    Unknown,
}

/// A frame on top of its caller's stack, which is always defined earlier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub caller: Option<StackId>,
    pub frame: Frame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Frame {
    /// `svma` is an address inside the instruction being executed, as the module's file states it.
    Native {
        module: ModuleId,
        svma: u64,
    },
    RuntimeCall(NameId),
    /// The frames nearer the root could not be read.
    Truncated,
    /// This frame stands for every stack past the limit on distinct stacks.
    Merged,
    /// This marker says that the stack before it ran inside this range and its parents.
    InRange(RangeId),
    /// This marker says that the stack before it ran work that another stack had prepared.
    Origin(OriginKind, StackId),
    /// The runtime reported work that none of the intercepted calls had submitted.
    UnknownCaller,
    /// `line` is the line being executed.
    Python {
        function: NameId,
        file: NameId,
        line: u32,
    },
    /// The Python frame that follows calls an `nn.Module` of this class.
    ModuleCall(NameId),
    /// This marker says that the stack before it ran inside this operator and its parents.
    InOperator(OperatorId),
    /// The frame before it was found by the frame pointer, not by an unwind table, so frames may be missing here.
    Guessed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum OriginKind {
    GraphCapture,
    CommandList,
}

/// A framework's operator, as called from one place.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operator {
    pub parent: Option<OperatorId>,
    /// A compiled kernel has no name here. The [`GeneratedCall`] of its caller names it.
    pub name: Option<NameId>,
    pub inputs: Option<InputsId>,
    /// This is the parent's stack if only the framework's own code lies between the two operators.
    pub called_by: StackId,
    pub backward: Option<Backward>,
}

/// The cause of a part of a backward pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Backward {
    Of(OperatorId),
    /// Holds the stack that waited for the pass.
    StartedBy(StackId),
}

/// A line of a compiler's Python output that calls a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GeneratedCall {
    pub file: NameId,
    pub line: u32,
    pub kernel: String,
    /// Lists the operators that were fused into the kernel, if the compiler says.
    pub operators: Option<String>,
}

/// A Python file that had not changed between the program's start and the taking of its fingerprint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PythonFile {
    pub path: NameId,
    pub fingerprint: Fingerprint,
}

/// The time before which the program loaded no Python file. A forked child has its parent's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgramStart {
    pub unix_ns: u64,
}

/// A part of the run that the program named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Range {
    pub parent: Option<RangeId>,
    pub name: NameId,
    /// This stack decides where the range goes among the frames of the stacks inside it.
    pub opened_by: StackId,
}

/// Places a range among the frames: it goes after the last function that both opened and closed it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RangeSite {
    pub range: RangeId,
    /// Holds the operator that was innermost when the range was opened.
    pub operator: Option<OperatorId>,
    /// Holds the first stack that closed the range, or `None` if another thread closed it.
    pub closed_by: Option<StackId>,
}

/// The process's rank, as its launcher gave it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank(pub u32);

/// The rank in the framework's default process group. It overrides a [`Rank`], which a child may have inherited.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FrameworkRank(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    /// `None` stands for every thread past the limit on distinct threads.
    pub tid: Option<u32>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// The ordinal tells apart devices that have the same name.
    pub ordinal: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceCapabilities(pub DeviceId, pub Capabilities);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub device: DeviceId,
    pub ordinal: u32,
}

impl Stream {
    /// This ordinal stands for every stream past the limit on distinct streams.
    pub const OTHERS: u32 = u32::MAX;
}

/// Kernel source, as the program handed it to the runtime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source(pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Kernel {
        name: NameId,
        source: Option<SourceId>,
    },
    Transfer(Transfer),
    /// `binary` is the runtime's checksum of the file that holds the kernel. `image` is that file, if
    /// it has a line table.
    CompiledKernel {
        name: NameId,
        binary: Option<u64>,
        image: Option<ImageId>,
    },
    /// A runtime described this kernel through the C API.
    DescribedKernel {
        name: NameId,
        file: Option<NameId>,
    },
    /// An operator ran on the CPU. Its time is self time, which excludes the operators that it calls.
    Operator(OperatorId),
    /// This kernel ran on a device that has several kinds of core.
    KernelOnCore {
        name: NameId,
        core: NameId,
    },
}

/// An instruction that a runtime described through the C API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DescribedInstruction {
    pub line: Option<(String, u32)>,
    pub mnemonic: Option<String>,
    pub offset: u64,
}

/// A sampled function of a GPU binary, or of code that was generated for the CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: NameId,
    /// The architecture and the code are empty if the binary was not kept.
    pub architecture: String,
    pub code: Vec<u8>,
    /// Holds the binary, if it has a line table.
    pub image: Option<ImageId>,
}

impl Function {
    pub const X86_64: &str = "x86-64";
    pub const AARCH64: &str = "aarch64";
    /// This is the architecture of the process that records. The reader's may differ.
    pub const HOST_ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { Self::AARCH64 } else { Self::X86_64 };
}

/// An ELF file of compiled kernels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image(pub Vec<u8>);

/// A sentence for the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note(pub String);

impl Note {
    /// This note is written at once, since the process may be killed. A report omits it if it is no longer true.
    pub const UNMATCHED_STALLS: &str = "over a tenth of an Intel GPU's stall samples lay in no kernel that aiflame knows, \
        and are only counted. They are of another process, of the driver's own copy kernels, or of code that aiflame \
        could not locate";

    pub fn are_many_unmatched(unmatched_samples: u64, all_samples: u64) -> bool {
        unmatched_samples > all_samples / 10
    }
}

/// The stack and thread that called the runtime.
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
    Image {
        image: ImageId,
        svma: u64,
    },
    /// The address is in a host library that the kernel called.
    Library {
        module: ModuleId,
        svma: u64,
    },
    Function {
        function: FunctionId,
        offset: u64,
    },
    Described(DescribedInstructionId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SampleKind {
    /// A timer took the sample, and there are no stall counters.
    Time,
    /// The hardware samples at a period in cycles, stalled or not. `Stall` counts the stalls at the same period.
    Cycles,
    Stall(NameId),
    /// The hardware samples at a period in cycles, and each sample says why the instruction waited, if it did.
    State {
        stall: Option<NameId>,
    },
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
    Launches(Site),
    Waits(Caller),
    Samples {
        site: Site,
        location: CodeLocation,
        kind: SampleKind,
    },
    Loss(Loss),
    /// Counts launches for which the runtime has not yet reported a stream or a duration.
    Unreported {
        caller: Caller,
        work: WorkId,
    },
    /// Counts the launches of `Launches` again, by their shape.
    Shapes {
        device: DeviceId,
        work: WorkId,
        shape: ShapeId,
    },
    /// Adds up an operator's host time, including the operators that it calls.
    Operators {
        operator: OperatorId,
        thread: ThreadId,
    },
    /// Allocations and frees are charged to the innermost operator.
    Allocations(MemoryPool, Option<OperatorId>),
    Frees(MemoryPool, Option<OperatorId>),
    /// The bytes of the two peaks are a maximum, not a sum.
    PeakAllocated(MemoryPool),
    PeakReserved(MemoryPool),
    /// Counts the launches of `Launches` that have no times, but did get a share of their kernel's samples.
    SampledUntimed(Site),
    /// Adds up the host time in one function of a runtime.
    Calls(NameId),
    /// The time of the shortest and of the longest call is that of one call, not a sum.
    ShortestCall(NameId),
    LongestCall(NameId),
    /// Adds up the time of `Launches` in which an earlier kernel of the stream still ran, on a GPU with dependent
    /// launch. A writer that knows this key gives each stream of such a GPU at least one row.
    Overlapped(Site),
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

/// One event of the timeline, on the host's `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Span {
    Launch {
        site: Site,
        submit_ns: u64,
        delay_ns: u64,
        duration_ns: u64,
        bytes: u64,
    },
    Wait {
        caller: Caller,
        start_ns: u64,
        duration_ns: u64,
    },
    Step {
        number: u64,
        start_ns: u64,
        duration_ns: u64,
    },
    /// The framework's optimizer marked this step.
    InferredStep {
        number: u64,
        start_ns: u64,
        duration_ns: u64,
    },
    Operator(OperatorCall),
    /// Older recordings have these in place of [`Span::RangeCall`].
    Range {
        name: NameId,
        thread: ThreadId,
        start_ns: u64,
        duration_ns: u64,
    },
    Memory(MemoryChange),
    RangeCall(RangeCall),
    /// The framework's profiler marked and numbered this step.
    ProfilerStep {
        number: u64,
        start_ns: u64,
        duration_ns: u64,
    },
    /// Nothing was recorded in this time, from a stop to the next start.
    Pause {
        start_ns: u64,
        duration_ns: u64,
    },
    /// This replaces [`Span::Launch`] for a kernel whose shape is known.
    ShapedLaunch {
        site: Site,
        shape: ShapeId,
        submit_ns: u64,
        delay_ns: u64,
        duration_ns: u64,
    },
    /// Numbers the collective whose range began at `start_ns`. The number counts the process's earlier collectives of
    /// the same name, and of the same size if all ranks must give one size.
    CollectiveNumber {
        start_ns: u64,
        number: u64,
    },
    /// This replaces [`Span::CollectiveNumber`] where the process group is known. The number counts within the group.
    CollectiveInGroup {
        start_ns: u64,
        group: NameId,
        number: Option<u64>,
    },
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
    Collective {
        caller: Caller,
        name: NameId,
        bytes: Option<u64>,
        /// The number means what it does in [`Span::CollectiveNumber`] or [`Span::CollectiveInGroup`].
        number: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RangeCall {
    pub site: RangeSiteId,
    /// This thread opened the range.
    pub thread: ThreadId,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// A collective's range has the size of its input here.
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OperatorCall {
    pub operator: OperatorId,
    pub thread: ThreadId,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// True if the operator did nothing but call one operator of its own name. The two then count as one call.
    pub only_forwards: bool,
    pub is_kernel: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryChange {
    pub pool: MemoryPool,
    pub operator: Option<OperatorId>,
    pub time_ns: u64,
    /// The address is in the pool's own address space.
    pub address: u64,
    /// The size is negative for a free.
    pub bytes: i64,
    /// These two are the pool's totals after the change. A pool without a cache reserves 0.
    pub allocated_bytes: u64,
    pub reserved_bytes: u64,
}

impl Span {
    pub fn start_and_end_ns(&self) -> (u64, u64) {
        match *self {
            Self::Launch { submit_ns, delay_ns, duration_ns, .. }
            | Self::ShapedLaunch { submit_ns, delay_ns, duration_ns, .. } => {
                (submit_ns, submit_ns.saturating_add(delay_ns).saturating_add(duration_ns))
            }
            Self::Wait { start_ns, duration_ns, .. }
            | Self::Step { start_ns, duration_ns, .. }
            | Self::InferredStep { start_ns, duration_ns, .. }
            | Self::ProfilerStep { start_ns, duration_ns, .. }
            | Self::Pause { start_ns, duration_ns }
            | Self::RangeCall(RangeCall { start_ns, duration_ns, .. })
            | Self::Operator(OperatorCall { start_ns, duration_ns, .. })
            | Self::Range { start_ns, duration_ns, .. } => (start_ns, start_ns.saturating_add(duration_ns)),
            Self::Memory(MemoryChange { time_ns, .. })
            | Self::CollectiveNumber { start_ns: time_ns, .. }
            | Self::CollectiveInGroup { start_ns: time_ns, .. } => (time_ns, time_ns),
        }
    }
}

/// Appends a record to a block's payload.
pub fn encode(record: &impl Serialize, payload: &mut Vec<u8>) {
    postcard::to_io(record, payload).expect("records have known lengths, and a Vec takes every write");
}

/// Decodes the records of a payload. A record that does not decode gives `None`, which is the last item.
pub fn decode<'a, T: Deserialize<'a>>(mut payload: &'a [u8]) -> impl Iterator<Item = Option<T>> {
    std::iter::from_fn(move || {
        (!payload.is_empty()).then(|| {
            let (record, rest) = postcard::take_from_bytes(std::mem::take(&mut payload)).ok()?;
            payload = rest;
            Some(record)
        })
    })
}
