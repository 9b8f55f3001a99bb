//! What a recording holds.
//!
//! These types are the file format: postcard stores fields and variants by position. Appending a
//! variant keeps old files readable; any other change needs a new version and a migration.

use serde::{Deserialize, Serialize};

use crate::{Capabilities, Fingerprint, Inputs, MemoryPool, Shape, Transfer};

/// Written once, at the start of the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub run_id: String,
    pub host: String,
    pub pid: u32,
    pub program: String,
    /// The first launch, on the wall clock and on the clock of the timeline.
    pub start_unix_ns: u64,
    pub start_monotonic_ns: u64,
}

/// Written last in every flush, so it tells a reader what must be there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub written_unix_ns: u64,
    pub finished: bool,
    pub file_bytes: u64,
    pub blocks: u64,
}

/// Marks a recording whose timeline has been dropped to make room.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condensed {
    /// How many processes' totals it holds.
    pub processes: u64,
    /// The pids and start times of those that were added last. Their own files may not have been removed yet.
    pub latest: Vec<(u32, u64)>,
}

/// Something that is described once and then referred to by number.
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

/// An executable or shared library on the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: Vec<u8>,
    pub identity: ModuleIdentity,
    pub is_program: bool,
}

/// How to tell later that the file at a module's path is still the one that ran.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ModuleIdentity {
    BuildId(Vec<u8>),
    /// For a file without a build id: XXH3 of the start of its `.eh_frame_hdr`, the table of
    /// where its functions begin.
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
    /// An address inside the instruction being executed, as the module's own file numbers it.
    Native {
        module: ModuleId,
        svma: u64,
    },
    RuntimeCall(NameId),
    /// The frames nearer the root could not be read.
    Truncated,
    /// Stands for every stack past the limit on distinct stacks.
    Merged,
    /// Not a frame itself: the stack below it ran inside this range and its parents.
    InRange(RangeId),
    /// The stack below it ran work that another stack had prepared.
    Origin(OriginKind, StackId),
    /// The runtime reported work that no call of which we know had submitted.
    UnknownCaller,
    /// With the line being executed.
    Python {
        function: NameId,
        file: NameId,
        line: u32,
    },
    /// The Python frame that follows calls an `nn.Module` of this class.
    ModuleCall(NameId),
    /// Not a frame itself: the stack below it ran inside this operator and its parents.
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
    /// `None` for a compiled kernel, which the [`GeneratedCall`] of its caller names.
    pub name: Option<NameId>,
    pub inputs: Option<InputsId>,
    /// That of its parent, if only the framework's own code lies between the two.
    pub called_by: StackId,
    pub backward: Option<Backward>,
}

/// What caused a part of a backward pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Backward {
    Of(OperatorId),
    /// The stack that waited for the pass.
    StartedBy(StackId),
}

/// A line of a compiler's Python output that calls a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GeneratedCall {
    pub file: NameId,
    pub line: u32,
    pub kernel: String,
    /// What the kernel was made from, if the compiler says.
    pub operators: Option<String>,
}

/// A file of Python frames that had not changed since the program could first have loaded it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PythonFile {
    pub path: NameId,
    pub fingerprint: Fingerprint,
}

/// The program loaded no Python before this. For a forked child it is the parent's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgramStart {
    pub unix_ns: u64,
}

/// A part of the run that the program named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Range {
    pub parent: Option<RangeId>,
    pub name: NameId,
    /// Tells where among the frames of a stack the range belongs.
    pub opened_by: StackId,
}

/// Where a range lies among the frames: after the last function that both opened and closed it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RangeSite {
    pub range: RangeId,
    /// The innermost when it was opened.
    pub operator: Option<OperatorId>,
    /// The first stack to do so. `None` if that was another thread's.
    pub closed_by: Option<StackId>,
}

/// The process's number in its job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank(pub u32);

/// Its number in the framework's default process group. It overrides a [`Rank`], which may be inherited.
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
    /// Tells apart devices of one name.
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
    /// The ordinal that stands for every stream past the limit on distinct ones.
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
    /// As a runtime described it through the C API.
    DescribedKernel {
        name: NameId,
        file: Option<NameId>,
    },
    /// On the processor. Its time is that outside the operators that it calls.
    Operator(OperatorId),
    /// On a device that has several kinds of core.
    KernelOnCore {
        name: NameId,
        core: NameId,
    },
}

/// As a runtime described it through the C API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DescribedInstruction {
    pub line: Option<(String, u32)>,
    pub mnemonic: Option<String>,
    pub offset: u64,
}

/// A sampled function of a cubin, or of code that was generated for the processor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: NameId,
    /// Both are empty if the cubin was not kept.
    pub architecture: String,
    pub code: Vec<u8>,
    /// The cubin, if it has a line table.
    pub image: Option<ImageId>,
}

impl Function {
    pub const X86_64: &str = "x86-64";
    pub const AARCH64: &str = "aarch64";
    /// Of the process that records. Its recording may be read on another.
    pub const HOST_ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { Self::AARCH64 } else { Self::X86_64 };
}

/// An ELF file of compiled kernels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image(pub Vec<u8>);

/// A sentence for the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note(pub String);

impl Note {
    /// Written as soon as it is true, since the process may be killed. A report leaves it out if it no longer is.
    pub const UNMATCHED_STALLS: &str = "over a tenth of an Intel GPU's stall samples lay in no kernel that aiflame knows, \
        and are only counted. They are of another process, of the driver's own copy kernels, or of code that aiflame \
        could not locate";

    pub fn are_many_unmatched(unmatched_samples: u64, all_samples: u64) -> bool {
        unmatched_samples > all_samples / 10
    }
}

/// Who called the runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub stack: StackId,
    pub thread: ThreadId,
}

/// Who submitted what, and where to.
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
    /// In a host library that the kernel called.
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
    /// Taken by a timer, with no stall counters beside it.
    Time,
    /// Taken every so many cycles, stalled or not, beside stall counters of the same period.
    Cycles,
    Stall(NameId),
    /// Taken every so many cycles by hardware that says why the instruction waited, if it did.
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

/// What a row of the whole-run totals adds up.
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
    /// Launches of which the runtime has not said yet where they ran, or for how long.
    Unreported {
        caller: Caller,
        work: WorkId,
    },
    /// The same launches as in `Launches`, by their shape.
    Shapes {
        device: DeviceId,
        work: WorkId,
        shape: ShapeId,
    },
    /// Host time, with that of the operators that it calls.
    Operators {
        operator: OperatorId,
        thread: ThreadId,
    },
    /// By the innermost operator.
    Allocations(MemoryPool, Option<OperatorId>),
    Frees(MemoryPool, Option<OperatorId>),
    /// Its bytes are a maximum, not a sum.
    PeakAllocated(MemoryPool),
    PeakReserved(MemoryPool),
    /// Those of `Launches` that have no times, but a share of their kernel's samples.
    SampledUntimed(Site),
    /// Host time in one function of a runtime.
    Calls(NameId),
    /// Its time is that of one such call, not a sum.
    ShortestCall(NameId),
    LongestCall(NameId),
    /// The time of `Launches` in which an earlier kernel of the stream still ran, on a GPU where a kernel may start early
    /// and wait. Each stream of such a GPU has at least one row, except in older recordings.
    Overlapped(Site),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums {
    pub count: u64,
    /// How many of `count` contributed to `ns`.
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
    /// As the framework's optimizer marked it, or in an older recording its profiler.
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
    /// With the number that the framework's profiler gave it.
    ProfilerStep {
        number: u64,
        start_ns: u64,
        duration_ns: u64,
    },
    /// From a stop to the next start.
    Pause {
        start_ns: u64,
        duration_ns: u64,
    },
    /// In place of [`Span::Launch`], for a kernel whose shape is known.
    ShapedLaunch {
        site: Site,
        shape: ShapeId,
        submit_ns: u64,
        delay_ns: u64,
        duration_ns: u64,
    },
    /// Follows the range of a collective that began at `start_ns`. The process had begun so many of its name before,
    /// and of its size if all ranks must give the same.
    CollectiveNumber {
        start_ns: u64,
        number: u64,
    },
    /// In place of [`Span::CollectiveNumber`], where the process group is known. The number counts within the group.
    CollectiveInGroup {
        start_ns: u64,
        group: NameId,
        number: Option<u64>,
    },
}

/// Work of which no end was known at the last flush.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    pub work: UnfinishedWork,
    /// When it began, or was submitted to a device.
    pub start_ns: u64,
    /// Until it was last seen.
    pub elapsed_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum UnfinishedWork {
    /// The totals do not have it yet.
    Operator {
        operator: OperatorId,
        thread: ThreadId,
        only_forwards: bool,
        /// On the processor, with its time outside the operators that it called.
        kernel: Option<(Site, u64)>,
        /// The time in its rows of `Operators` and `Launches`, together. If they have more, it has ended.
        finished_ns: u64,
    },
    /// The totals count them, without a time. The start is that of the earliest.
    Launches { caller: Caller, work: WorkId, count: u64 },
    Collective {
        caller: Caller,
        name: NameId,
        bytes: Option<u64>,
        /// As in [`Span::CollectiveNumber`] or [`Span::CollectiveInGroup`].
        number: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RangeCall {
    pub site: RangeSiteId,
    /// The one that opened it.
    pub thread: ThreadId,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// Of a collective's input.
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OperatorCall {
    pub operator: OperatorId,
    pub thread: ThreadId,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// It did nothing but call one operator of its own name, so the two count as one call.
    pub only_forwards: bool,
    pub is_kernel: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryChange {
    pub pool: MemoryPool,
    pub operator: Option<OperatorId>,
    pub time_ns: u64,
    /// In the pool's own address space.
    pub address: u64,
    /// Negative for a free.
    pub bytes: i64,
    /// Both are the pool's, afterwards. A pool without a cache reserves 0.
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

/// The records of a payload, in order. `None` is one that does not decode, and is the last item.
pub fn decode<'a, T: Deserialize<'a>>(mut payload: &'a [u8]) -> impl Iterator<Item = Option<T>> {
    std::iter::from_fn(move || {
        (!payload.is_empty()).then(|| {
            let (record, rest) = postcard::take_from_bytes(std::mem::take(&mut payload)).ok()?;
            payload = rest;
            Some(record)
        })
    })
}
