//! The driver calls that we watch. The runtime API, static or not, goes through them too.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use guest::clock::monotonic_ns;
use guest::panic_guard::without_cancellation;
use recorder::Call;
use recorder::options::Start;
use recorder::reports::Issued;

use crate::api::{Cupti, text};
use crate::graphs::Origin;
use crate::layout::{self, AnyNode, CallbackData, DRIVER_DOMAIN, Handle, KernelNode};
use crate::recorder;
use crate::tracer::Tracer;

/// This is well past the last callback id of CUDA 13, which is below 900.
const MAX_CALL_ID: u32 = 2048;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The number is the index of the kernel's function among the parameters.
    Launch(usize),
    Replay,
    LaunchOnSeveralDevices,
    AsyncTransfer,
    BlockingTransfer,
    Wait,
    /// Here and below, the number is the index of the node's description among the parameters.
    AddKernelNode(usize),
    AddAnyNode(usize),
    AddTransferNode,
    Instantiate,
    BeginCapture,
    EndCapture,
    StartProfiler,
    StopProfiler,
    /// Its first parameter receives a module or library.
    Load,
    /// Its first parameter receives a handle that belongs to the second.
    LookUp,
}

impl Role {
    /// Roles go by name, so that the variants in a newer driver are covered too.
    fn of(name: &str, suffix: &str) -> Option<Self> {
        Some(match name {
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" | "cuLaunch" | "cuLaunchGrid" | "cuLaunchGridAsync" => {
                Self::Launch(0)
            }
            "cuLaunchKernelEx" => Self::Launch(1),
            "cuGraphLaunch" => Self::Replay,
            "cuLaunchCooperativeKernelMultiDevice" => Self::LaunchOnSeveralDevices,
            "cuCtxSynchronize" | "cuStreamSynchronize" | "cuEventSynchronize" => Self::Wait,
            "cuGraphAddKernelNode" => Self::AddKernelNode(4),
            "cuGraphAddNode" if matches!(suffix, "" | "v2") => Self::AddAnyNode(if suffix.is_empty() { 4 } else { 5 }),
            "cuGraphAddMemcpyNode" | "cuGraphAddMemsetNode" => Self::AddTransferNode,
            "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" => Self::BeginCapture,
            "cuStreamEndCapture" => Self::EndCapture,
            "cuProfilerStart" => Self::StartProfiler,
            "cuProfilerStop" => Self::StopProfiler,
            "cuModuleGetFunction" | "cuLibraryGetKernel" | "cuLibraryGetModule" | "cuKernelGetFunction" => Self::LookUp,
            _ if name.starts_with("cuModuleLoad") || name.starts_with("cuLibraryLoad") => Self::Load,
            _ if name.starts_with("cuGraphInstantiate") => Self::Instantiate,
            _ if name.starts_with("cuMemcpy") && !name.ends_with("Async") => Self::BlockingTransfer,
            _ if name.starts_with("cuMemcpy") || name.starts_with("cuMemset") => Self::AsyncTransfer,
            _ => return None,
        })
    }

    /// Frequent calls are watched only inside the window or a capture, because their callbacks cost time.
    fn is_frequent(self) -> bool {
        self.launches() || matches!(self, Self::AsyncTransfer | Self::BlockingTransfer | Self::Wait)
    }

    fn launches(self) -> bool {
        matches!(self, Self::Launch(_) | Self::Replay | Self::LaunchOnSeveralDevices)
    }
}

/// Maps each callback id to the call's role, and to its name without the suffixes for versions and streams.
pub struct Calls(Vec<Option<(&'static str, Role)>>);

impl Calls {
    pub fn of(cupti: &Cupti) -> Self {
        let describe = |id| {
            let name = cupti.callback_name(DRIVER_DOMAIN, id)?;
            let (name, suffix) = name.split_once('_').unwrap_or((name, ""));
            Some((name, Role::of(name, suffix)?))
        };
        Self((0..MAX_CALL_ID).map(describe).collect())
    }

    /// Returns the name of a call that launches one kernel, and the index of that among its parameters.
    #[inline]
    pub fn launch(&self, id: u32) -> Option<(&'static str, usize)> {
        let (name, Role::Launch(index)) = (*self.0.get(id as usize)?)? else { return None };
        Some((name, index))
    }

    pub fn ids(&self, group: CallGroup) -> impl Iterator<Item = u32> {
        let group_of = |role: Role| match role {
            Role::BlockingTransfer | Role::Wait => CallGroup::Waits,
            _ if role.is_frequent() => CallGroup::Submissions,
            _ => CallGroup::Rare,
        };
        (0..).zip(&self.0).filter_map(move |(id, &call)| (group_of(call?.1) == group).then_some(id))
    }
}

/// The callbacks of a group are switched together.
#[derive(Clone, Copy, PartialEq)]
pub enum CallGroup {
    Rare,
    Submissions,
    Waits,
}

/// The call that this thread is in, and what has happened inside it.
#[derive(Clone, Copy)]
struct Entered {
    id: u32,
    correlation: u32,
    created_node: Option<u64>,
    loaded_binary: Option<u64>,
    /// The graph's id and the correlation id of a replay, if [`crate::replays`] is to match its records.
    replay: Option<(u32, u32)>,
}

/// One variable holds it all, because finding each costs a call in a shared library.
struct ThreadState {
    entered: Cell<Option<Entered>>,
    highest_correlation: Cell<u32>,
    call: Cell<Option<ManuallyDrop<Call>>>,
}

thread_local! {
    static THREAD: ThreadState =
        const { ThreadState { entered: Cell::new(None), highest_correlation: Cell::new(0), call: Cell::new(None) } };
}

impl ThreadState {
    #[inline(always)]
    fn enter(&self, id: u32, correlation: u32, replay: Option<(u32, u32)>) {
        self.highest_correlation.set(self.highest_correlation.get().max(correlation));
        self.entered.set(Some(Entered { id, correlation, created_node: None, loaded_binary: None, replay }));
        // The callbacks may have been switched off in the middle of the last call.
        drop(self.take_call());
    }

    /// Returns `None` if the callback was switched on in the middle of the call.
    #[inline(always)]
    fn leave(&self, id: u32, correlation: u32) -> Option<Entered> {
        self.entered.take().filter(|entered| (entered.id, entered.correlation) == (id, correlation))
    }

    #[inline(always)]
    fn take_call(&self) -> Option<Call> {
        self.call.take().map(ManuallyDrop::into_inner)
    }
}

/// Notes the node in the call that creates it. Instantiation creates nodes too, but `on_call` gives those no origin.
pub fn node_created(id: impl FnOnce() -> Option<u64>) {
    THREAD.with(|thread| thread.entered.set(thread.entered.get().map(|it| Entered { created_node: id(), ..it })));
}

pub fn module_loaded(binary: u64) {
    let loaded_binary = Some(binary);
    THREAD.with(|thread| thread.entered.set(thread.entered.get().map(|it| Entered { loaded_binary, ..it })));
}

/// Follows a call that launches one kernel. It defers a cancellation itself, where it has to.
///
/// # Safety
/// `data` must be CUPTI's for this id, during its callback. `name` and `index` must be those of [`Calls::launch`].
#[inline(always)]
pub unsafe fn on_launch(tracer: &Tracer, id: u32, name: &'static str, index: usize, data: &CallbackData) {
    // SAFETY: the variable has no destructor, so it lasts as long as this thread.
    let thread = unsafe { &*THREAD.with(std::ptr::from_ref) };
    if data.site == layout::API_ENTER {
        tracer.before_launch(data.context);
        thread.enter(id, data.correlation, None);
        return thread.call.set(recorder().begin_call(name, false).map(ManuallyDrop::new));
    }
    let call = thread.take_call();
    let Some(Entered { created_node, loaded_binary, .. }) = thread.leave(id, data.correlation) else { return };
    // SAFETY: the result is there when the call returns.
    if unsafe { *data.result } != 0 || (created_node.is_none() && call.is_none()) {
        return;
    }
    // SAFETY: the function is that parameter, and CUPTI names the kernel of a launch.
    let kernel = unsafe { tracer.kernels.launched(*data.parameters.add(index), || text(data.symbol), loaded_binary) };
    if let Some(node) = created_node {
        without_cancellation(|| note_origin(tracer, node, name, kernel.code.binary));
    } else if let Some(call) = call {
        call.issued(data.correlation, Issued::Kernel(*kernel), false);
    }
}

#[cold]
fn note_origin(tracer: &Tracer, node: u64, name: &'static str, binary: Option<u64>) {
    tracer.graphs.created(node, Origin { stack: recorder().origin(name), binary });
}

/// Follows any other call.
///
/// # Safety
/// `data` must be CUPTI's for this id, during its callback.
pub unsafe fn on_call(tracer: &Tracer, id: u32, data: &CallbackData) {
    let Some(&Some((name, role))) = tracer.calls.0.get(id as usize) else { return };
    if data.site == layout::API_ENTER {
        match role {
            Role::Instantiate => tracer.graphs.begin_instantiation(),
            _ if role.launches() => tracer.before_launch(data.context),
            _ => {}
        }
        // SAFETY: the caller guarantees it.
        let replay = tracer.replays.is_needed.then(|| unsafe { enter_replay(tracer, role, data) }).flatten();
        THREAD.with(|thread| thread.enter(id, data.correlation, replay));
        let call = match role {
            Role::Wait => recorder().begin_wait(name),
            _ => role.is_frequent().then(|| recorder().begin_call(name, false)).flatten(),
        };
        let call = call.map(|call| ManuallyDrop::new(call.blocking(role == Role::BlockingTransfer)));
        return THREAD.with(|thread| thread.call.set(call));
    }
    let call = THREAD.with(ThreadState::take_call);
    let Some(entered) = THREAD.with(|thread| thread.leave(id, data.correlation)) else { return };
    // SAFETY: the result is there when the call returns, and the role says what the parameters are.
    let (status, parameter) = (unsafe { *data.result }, |index| unsafe { *data.parameters.add(index) });
    // SAFETY: the call has succeeded in writing a handle there.
    let received = || unsafe { *(parameter(0) as *const Handle) };
    let is_manual = || recorder().settings().options.start == Some(Start::Manual);

    entered.replay.and_then(|(graph, id)| tracer.replays.returned(graph, id, status == 0));
    match (role, entered.created_node, call) {
        (Role::EndCapture, ..) if matches!(status, 0 | layout::CAPTURE_INVALIDATED | layout::CAPTURE_UNJOINED) => {
            tracer.count_capture(-1)
        }
        (Role::Wait, _, Some(call)) => call.waited(),
        (Role::Instantiate, ..) => {
            // SAFETY: the clones that are left belong to the graph that the call is about to return.
            tracer.graphs.end_instantiation(|node| unsafe { (status == 0).then(|| tracer.cupti.node_id(node))? })
        }
        _ if status != 0 => {}
        (_, Some(node), _) => {
            // SAFETY: the driver has just accepted the description.
            let binary_of = |kernel| tracer.kernels.binary_of(unsafe { function_of(kernel) }, entered.loaded_binary);
            let binary = match role {
                Role::AddKernelNode(index) => binary_of(parameter(index) as *const KernelNode),
                // SAFETY: as above.
                Role::AddAnyNode(index) => match unsafe { &*(parameter(index) as *const AnyNode) } {
                    AnyNode { kind: layout::KERNEL_NODE, kernel, .. } => binary_of(kernel),
                    _ => None,
                },
                _ => None,
            };
            note_origin(tracer, node, name, binary);
        }
        (Role::Replay | Role::LaunchOnSeveralDevices, _, Some(call)) => {
            let correlation = entered.replay.map_or(data.correlation, |(_, id)| id);
            call.issued(correlation, Issued::Batch(tracer.kernels.unknown_batch()), false)
        }
        (Role::AsyncTransfer, _, Some(call)) => call.issued(data.correlation, Issued::Transfer, false),
        (Role::BlockingTransfer, _, Some(call)) => call.issued(data.correlation, Issued::Transfer, true),
        (Role::BeginCapture, ..) => tracer.count_capture(1),
        (Role::StartProfiler, ..) if is_manual() => recorder().start_window(),
        (Role::StopProfiler, ..) if is_manual() => recorder().stop_window(),
        (Role::Load, ..) => tracer.kernels.received(received(), None, entered.loaded_binary),
        (Role::LookUp, ..) => tracer.kernels.received(received(), Some(parameter(1)), entered.loaded_binary),
        _ => {}
    }
}

/// # Safety
/// The contract is that of [`on_call`], and the call must be beginning.
unsafe fn enter_replay(tracer: &Tracer, role: Role, data: &CallbackData) -> Option<(u32, u32)> {
    let is_new = data.correlation > THREAD.with(|thread| thread.highest_correlation.get());
    // SAFETY: a replay's first parameter is the graph that the driver is about to read.
    let instance = (role == Role::Replay).then(|| unsafe { *data.parameters }).filter(|&instance| instance != 0)?;
    // SAFETY: as above.
    let graph = unsafe { tracer.cupti.graph_id(instance) }?;
    Some((graph, tracer.replays.submitting(graph, data.correlation, is_new, monotonic_ns())))
}

/// # Safety
/// The description must be valid. Its first version ends before `kernel`, but always has a function.
unsafe fn function_of(node: *const KernelNode) -> Handle {
    // SAFETY: the caller guarantees it.
    unsafe { if (*node).function != 0 { (*node).function } else { (*node).kernel } }
}
