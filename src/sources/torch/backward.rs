//! Finds what caused each part of a backward pass, which may run on a thread with no Python stack.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use super::api::Record;
use super::lookup::intercept;
use super::{Torch, torch};
use crate::recorder;
use format::records::{Backward, OperatorId, StackId};
use guest::fork::PerProcess;
use guest::loader::{Library, LoadedModule};
use guest::panic_guard::{contained, lock};
use stack::python;

/// A node whose forward operator is older than about this many others is charged to `backward()`.
const FORWARD_SLOTS: usize = 1 << 18;
const NO_SEQUENCE_NUMBER: u64 = u64::MAX;
/// The engine's own record around each node, its hooks and the summing of its results.
const EVALUATION: &[u8] = b"autograd::engine::evaluate_function: ";
/// From 2.16 on, and before.
const EXECUTE: [&CStr; 2] = [
    c"_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b",
    c"_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_",
];
const LOSS: &str = "gradient accumulation and all-reduces on a device lose the stack that called backward()";

/// The engine, and its seven arguments. Where it has six, the last is a word that the engine never looks at.
type Execute = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, MaybeUninit<u64>) -> Gradients;

/// A `std::vector`, which may be moved. With three words, C returns it in memory just as C++ does.
#[repr(C)]
struct Gradients([u64; 3]);

static PASSES: PerProcess<Passes> = PerProcess::new();
static REAL_EXECUTE: OnceLock<Execute> = OnceLock::new();

thread_local! {
    /// The thread that made the last node that this one ran, or 0 if it has run none.
    static FORWARD_THREAD: Cell<u64> = const { Cell::new(0) };
}

#[derive(Default)]
struct Passes {
    /// Each holds a tag and an operator.
    forwards: OnceLock<Box<[AtomicU64]>>,
    /// The threads that are in `backward()`, by PyTorch's numbers, the latest last.
    waiting: Mutex<Vec<(u64, StackId)>>,
}

/// Sequence numbers count the nodes that one thread has made.
#[inline]
fn slot_and_tag(thread: u64, sequence_number: u64) -> (&'static AtomicU64, u64) {
    let forwards = PASSES.get().forwards.get_or_init(|| (0..FORWARD_SLOTS).map(|_| AtomicU64::new(0)).collect());
    let position = sequence_number.wrapping_add(thread.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    (&forwards[position as usize % FORWARD_SLOTS], (position / FORWARD_SLOTS as u64) << 32 | 1 << 63)
}

/// Of several operators with one number, the last to begin makes the node.
#[inline]
pub fn remember_forward(record: Record, operator: OperatorId, torch: &Torch) {
    let sequence_number = record.word(torch.fields.sequence_number);
    if sequence_number != NO_SEQUENCE_NUMBER {
        let (slot, tag) = slot_and_tag(torch.api.thread_id(), sequence_number);
        slot.store(tag | u64::from(operator.0), Ordering::Relaxed);
    }
}

pub fn forward_of(node: Record, torch: &Torch) -> Option<OperatorId> {
    let (thread, sequence_number) = (node.word(torch.fields.forward_thread), node.word(torch.fields.sequence_number));
    FORWARD_THREAD.set(thread);
    let (slot, tag) = (sequence_number != NO_SEQUENCE_NUMBER).then(|| slot_and_tag(thread, sequence_number))?;
    u32::try_from(slot.load(Ordering::Relaxed) ^ tag).ok().map(OperatorId)
}

/// For an operator that the engine runs before it is known for which node, or for none.
#[inline]
pub fn unlinked_cause(name: &[u8], is_outermost: bool, torch: &Torch) -> Option<Backward> {
    let is_evaluation = name.starts_with(EVALUATION);
    let follows_nodes = || is_outermost && FORWARD_THREAD.get() != 0 && python::current_frames().is_none();
    (is_evaluation || follows_nodes()).then_some(())?;
    let waiting = {
        let waiting = lock(&PASSES.get().waiting);
        let of_thread = |thread| waiting.iter().rfind(|&&(its, _)| its == thread);
        of_thread(torch.api.thread_id())
            .or_else(|| of_thread(FORWARD_THREAD.get()))
            .or(waiting.last())
            .map(|&(_, stack)| stack)
    };
    // A C++ program's call of the engine, or one from before the window, was not seen.
    waiting.or_else(|| is_evaluation.then(|| recorder().current_stack())).map(Backward::StartedBy)
}

/// # Safety
/// The bindings must stay loaded.
pub unsafe fn watch_engine(core: Library, bindings: &LoadedModule) {
    // SAFETY: the type follows either symbol, and the rest is passed on to the caller.
    let outcome = unsafe { intercept(core, &EXECUTE, bindings, &REAL_EXECUTE, execute) };
    outcome.unwrap_or_else(|obstacle| obstacle.costs(LOSS));
}

/// Lists its thread as waiting until the engine returns or throws.
struct Waiting(u64, StackId);

impl Waiting {
    fn begin() -> Option<Self> {
        let waiting = Self(torch().filter(|_| recorder().is_open())?.api.thread_id(), recorder().current_stack());
        lock(&PASSES.get().waiting).push((waiting.0, waiting.1));
        Some(waiting)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut waiting = lock(&PASSES.get().waiting);
        waiting.iter().rposition(|&entry| entry == (self.0, self.1)).map(|index| waiting.remove(index));
    }
}

unsafe extern "C-unwind" fn execute(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
    g: u64,
    h: MaybeUninit<u64>,
) -> Gradients {
    let _waiting = contained(Waiting::begin);
    // SAFETY: the caller's own arguments.
    unsafe { REAL_EXECUTE.get().expect("it is set before the redirection")(a, b, c, d, e, f, g, h) }
}
