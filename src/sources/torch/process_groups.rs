//! The process's rank in PyTorch's default process group, and the group of each collective.
//!
//! Every collective of a group begins by asking it for its backend. Most backends then open their range on the same
//! thread, but gloo hands the work to a thread of its own first.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use format::records::{Name, NameId};
use guest::panic_guard::lock;
use rustc_hash::FxHashMap;
use stack::python;

use crate::lookup::Obstacle;
use crate::{process, recorder};

pub const UNKNOWN_LAYOUT: Obstacle = Obstacle::Other("lays out its process groups in an unknown way");
pub const NO_RANKS: &str = "only a launcher's ranks are known";
/// The table needs a limit, because work that gloo never runs is never removed.
const MAX_QUEUED: usize = 1 << 16;

#[derive(Default)]
pub struct Groups {
    /// The group of each piece of work in gloo's queue, by the work's address.
    queued: Mutex<FxHashMap<u64, NameId>>,
    has_seen_default: AtomicBool,
}

thread_local! {
    /// The group that this thread last asked for a backend, and the fingerprint of the Python stack that asked.
    static CALLED: Cell<Option<(NameId, Option<u64>)>> = const { Cell::new(None) };
    /// The group of the work that this thread of gloo's is about to run. The work's range takes it.
    static DEQUEUED: Cell<Option<Option<NameId>>> = const { Cell::new(None) };
}

fn python_stack() -> Option<u64> {
    python::current_frames().map(|frames| frames.fingerprint(0, 0))
}

/// A group has the same name in each member. The name is empty if `torch.distributed` did not make the group.
pub fn on_call(name: &[u8]) {
    let name = (!name.is_empty()).then(|| recorder().define(Name(String::from_utf8_lossy(name).into())));
    CALLED.set(name.map(|name| (name, python_stack())));
}

/// The stack must be unchanged, or a backend that the program calls directly would get the group of the call before.
fn called() -> Option<NameId> {
    CALLED.get().filter(|&(_, stack)| stack == python_stack()).map(|(name, _)| name)
}

pub fn on_enqueue(work_avma: u64) {
    let group = called();
    let mut queued = lock(&process().groups.queued);
    match group {
        Some(group) if queued.len() < MAX_QUEUED => queued.insert(work_avma, group),
        _ => queued.remove(&work_avma),
    };
}

pub fn on_execute(work_avma: u64) {
    DEQUEUED.set(Some(lock(&process().groups.queued).remove(&work_avma)));
}

/// Returns the group of the collective whose range is beginning on this thread.
pub fn take_current() -> Option<NameId> {
    DEQUEUED.take().unwrap_or_else(called)
}

pub fn has_seen_default() -> bool {
    process().groups.has_seen_default.load(Ordering::Relaxed)
}

pub fn on_default_group(rank_and_size: Option<[u32; 2]>) {
    process().groups.has_seen_default.store(true, Ordering::Relaxed);
    match rank_and_size {
        // A group of one says nothing of the rank, because each of a launcher's tasks may make its own.
        Some([0, 1]) | None => {}
        Some([rank, size]) if rank < size => recorder().set_rank(rank),
        Some(_) => UNKNOWN_LAYOUT.note_loss(NO_RANKS),
    }
}
