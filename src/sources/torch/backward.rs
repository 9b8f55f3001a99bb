//! Finds what caused each part of a backward pass, which may run on a thread with no Python stack.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use format::records::{Backward, OperatorId, StackId};
use guest::loader::{Library, LoadedModule};
use guest::panic_guard::{contained, lock};
use profile::Frame;
use stack::python;

use crate::api::Record;
use crate::lookup::{intercept, real};
use crate::{Interfaces, SOURCE, interfaces, process, recorder};

/// A node whose forward operator is older than about this many others is charged to `backward()`.
const FORWARD_SLOTS: usize = 1 << 18;
const NO_SEQUENCE_NUMBER: u64 = u64::MAX;
/// The first symbol is that of 2.16 and later.
const EXECUTE: [&CStr; 2] = [
    c"_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b",
    c"_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_",
];
const LOSS: &str = "gradient accumulation and all-reduces on a device lose the stack that called backward()";

/// A release whose `execute` has only six arguments leaves the seventh unset, and never reads it.
type Spare = MaybeUninit<u64>;
/// It takes the engine and seven arguments.
pub type Execute = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, Spare) -> Gradients;

/// A `std::vector`, which may be moved. With three words, C returns it in memory just as C++ does.
#[repr(C)]
pub struct Gradients([u64; 3]);

thread_local! {
    /// The thread that made the node which this thread ran last, or 0 if it has run none.
    static FORWARD_THREAD: Cell<u64> = const { Cell::new(0) };
    /// The thread has run a node under no Python, so it is the engine's own.
    static IS_OF_ENGINE: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct Passes {
    /// A hash table from a node to its forward operator. Each slot has a tag in its upper half and an id in its lower.
    forwards: OnceLock<Box<[AtomicU64]>>,
    /// The threads that are in `backward()`, by PyTorch's numbers for them, with their stacks. The latest is last.
    waiting: Mutex<Vec<(u64, StackId)>>,
}

/// A node is identified by both numbers, because each thread counts its own nodes.
#[inline]
fn slot_and_tag(thread: u64, sequence_number: u64) -> (&'static AtomicU64, u64) {
    let forwards = process().passes.forwards.get_or_init(|| (0..FORWARD_SLOTS).map(|_| AtomicU64::new(0)).collect());
    let position = sequence_number.wrapping_add(thread.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    (&forwards[position as usize % FORWARD_SLOTS], (position / FORWARD_SLOTS as u64) << 32 | 1 << 63)
}

/// Several operators may have one sequence number. The last to begin makes the node, so it replaces the others.
#[inline]
pub fn remember_forward(record: Record, operator: OperatorId, torch: &Interfaces) {
    let sequence_number = record.word(torch.fields.sequence_number);
    if sequence_number != NO_SEQUENCE_NUMBER {
        let (slot, tag) = slot_and_tag((torch.api.thread_id)(), sequence_number);
        slot.store(tag | u64::from(operator.0), Ordering::Relaxed);
    }
}

pub fn forward_of(node: Record, torch: &Interfaces) -> Option<OperatorId> {
    let (thread, sequence_number) = (node.word(torch.fields.forward_thread), node.word(torch.fields.sequence_number));
    FORWARD_THREAD.set(thread);
    let (slot, tag) = (sequence_number != NO_SEQUENCE_NUMBER).then(|| slot_and_tag(thread, sequence_number))?;
    u32::try_from(slot.load(Ordering::Relaxed) ^ tag).ok().map(OperatorId)
}

/// Returns the call of `backward()` behind an operator that the engine runs outside a node, or before that is known.
#[inline]
pub fn unlinked_cause(name: &[u8], is_outermost: bool, torch: &Interfaces) -> Option<Backward> {
    let is_evaluation = name.starts_with(Frame::EVALUATION_PREFIX.as_bytes());
    if is_evaluation && is_outermost {
        IS_OF_ENGINE.set(python::current_frames().is_none());
    }
    // The callbacks that end a pass may be Python's, as FSDP's are.
    let follows_nodes = || is_outermost && IS_OF_ENGINE.get();
    (is_evaluation || follows_nodes()).then_some(())?;
    let waiting = {
        let waiting = lock(&process().passes.waiting);
        let of_thread = |thread| waiting.iter().rfind(|&&(its, _)| its == thread);
        of_thread((torch.api.thread_id)())
            .or_else(|| of_thread(FORWARD_THREAD.get()))
            .or(waiting.last())
            .map(|&(_, stack)| stack)
    };
    // No thread is listed if C++ called the engine, or if the call came before the window opened.
    waiting.or_else(|| is_evaluation.then(|| recorder().current_stack())).map(Backward::StartedBy)
}

/// # Safety
/// The bindings must stay loaded.
pub unsafe fn watch_engine(core: Library, bindings: &LoadedModule) {
    // SAFETY: the type follows either symbol, and the rest is passed on to the caller.
    let outcome = unsafe { intercept(core, &EXECUTE, bindings, &SOURCE.real_execute, execute) };
    outcome.unwrap_or_else(|obstacle| obstacle.note_loss(LOSS));
}

/// Lists its thread as waiting until the engine returns or throws.
struct Waiting(u64, StackId);

impl Waiting {
    fn begin() -> Option<Self> {
        let torch = interfaces().filter(|_| recorder().is_open() || recorder().follows_scopes())?;
        let waiting = Self((torch.api.thread_id)(), recorder().current_stack());
        lock(&process().passes.waiting).push((waiting.0, waiting.1));
        Some(waiting)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut waiting = lock(&process().passes.waiting);
        waiting.iter().rposition(|&entry| entry == (self.0, self.1)).map(|index| waiting.remove(index));
    }
}

unsafe extern "C-unwind" fn execute(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: Spare) -> Gradients {
    let _waiting = contained(Waiting::begin);
    // SAFETY: the caller's own arguments.
    unsafe { real(&SOURCE.real_execute)(a, b, c, d, e, f, g, h) }
}
