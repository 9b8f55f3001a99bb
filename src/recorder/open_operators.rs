//! A copy of a thread's open operators that other threads can read, so that one that never ends is still recorded.
//!
//! It is a sequence lock with one writer. The thread pays a few plain stores, and never waits for a reader.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};

use super::operators::Role;
use format::records::{OperatorId, StackId, StreamId, WorkId};

/// Deeper operators count as time of their callers.
pub const MAX_DEPTH: usize = 1024;
/// A reader gives up after this many tries. A thread that keeps changing its operators is not hung.
const MAX_READS: usize = 16;
const UNREPORTED: u32 = u32::MAX;
const HOST: u32 = u32::MAX - 1;

#[derive(Clone, Copy, PartialEq)]
pub struct OpenOperator {
    pub id: OperatorId,
    pub stack: StackId,
    pub work: WorkId,
    pub role: Role,
    pub start_ns: u64,
    /// Its time as a kernel, up to when it last called another operator.
    pub kernel_ns: u64,
    pub only_forwards: bool,
}

/// What a thread was in at one moment.
#[derive(Default)]
pub struct Snapshot {
    pub tid: u32,
    /// Outermost first.
    pub open: Vec<OpenOperator>,
    /// When the last of `open` became the innermost operator.
    pub resumed_ns: u64,
}

#[derive(Default)]
struct Slot {
    id: AtomicU32,
    stack: AtomicU32,
    work: AtomicU32,
    /// A stream's number, [`HOST`] or [`UNREPORTED`].
    role: AtomicU32,
    start_ns: AtomicU64,
    /// It holds `kernel_ns`, shifted left over one bit for `only_forwards`.
    progress: AtomicU64,
}

pub struct OpenOperators {
    /// It is odd during a change.
    sequence: AtomicU64,
    depth: AtomicUsize,
    resumed_ns: AtomicU64,
    tid: AtomicU32,
    began_in_parallel_region: AtomicBool,
    slots: Box<[Slot]>,
}

impl Default for OpenOperators {
    fn default() -> Self {
        let (sequence, depth, resumed_ns, tid, began_in_parallel_region) = Default::default();
        let slots = std::iter::repeat_with(Slot::default).take(MAX_DEPTH).collect();
        Self { sequence, depth, resumed_ns, tid, began_in_parallel_region, slots }
    }
}

/// Readers see all of it or none, once it is dropped. Only the owning thread may make one.
pub struct Change<'a>(&'a OpenOperators, u64);

impl OpenOperators {
    /// Send an operator's last message during the change that closes it, or a reader could count it twice.
    #[inline]
    pub fn change(&self) -> Change<'_> {
        let sequence = self.sequence.load(Relaxed) | 1;
        self.sequence.store(sequence, Relaxed);
        fence(Release);
        Change(self, sequence)
    }

    /// Whether the thread is in an operator that can hand pieces of its work to a pool.
    pub fn may_lead_pool(&self) -> bool {
        self.depth.load(Acquire) > 0 && !self.began_in_parallel_region.load(Relaxed)
    }

    /// `None` if the thread was in the middle of a change each time.
    pub fn snapshot(&self) -> Option<Snapshot> {
        (0..MAX_READS).find_map(|_| {
            let sequence = Some(self.sequence.load(Acquire)).filter(|sequence| sequence.is_multiple_of(2))?;
            let open = self.slots.iter().take(self.depth.load(Relaxed)).map(Slot::read).collect();
            let snapshot = Snapshot { tid: self.tid.load(Relaxed), open, resumed_ns: self.resumed_ns.load(Relaxed) };
            fence(Acquire);
            (self.sequence.load(Relaxed) == sequence).then_some(snapshot)
        })
    }
}

impl Change<'_> {
    #[inline]
    pub fn set(&self, depth: usize, operator: OpenOperator) {
        let Some(slot) = self.0.slots.get(depth) else { return };
        slot.id.store(operator.id.0, Relaxed);
        slot.stack.store(operator.stack.0, Relaxed);
        slot.work.store(operator.work.0, Relaxed);
        let role = match operator.role {
            Role::Unreported => UNREPORTED,
            Role::Host => HOST,
            Role::Kernel(stream) => stream.0,
        };
        slot.role.store(role, Relaxed);
        slot.start_ns.store(operator.start_ns, Relaxed);
        self.set_progress(depth, operator.kernel_ns, operator.only_forwards);
    }

    #[inline]
    pub fn set_progress(&self, depth: usize, kernel_ns: u64, only_forwards: bool) {
        if let Some(slot) = self.0.slots.get(depth) {
            slot.progress.store(kernel_ns << 1 | u64::from(only_forwards), Relaxed);
        }
    }

    /// Notes the thread, when an outermost operator begins.
    #[inline]
    pub fn set_thread(&self, tid: u32, in_parallel_region: bool) {
        self.0.tid.store(tid, Relaxed);
        self.0.began_in_parallel_region.store(in_parallel_region, Relaxed);
    }

    #[inline]
    pub fn set_depth(&self, depth: usize, resumed_ns: u64) {
        self.0.resumed_ns.store(resumed_ns, Relaxed);
        self.0.depth.store(depth, Release);
    }
}

impl Drop for Change<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.sequence.store(self.1 + 1, Release);
    }
}

impl Slot {
    fn read(&self) -> OpenOperator {
        let progress = self.progress.load(Relaxed);
        OpenOperator {
            id: OperatorId(self.id.load(Relaxed)),
            stack: StackId(self.stack.load(Relaxed)),
            work: WorkId(self.work.load(Relaxed)),
            role: match self.role.load(Relaxed) {
                UNREPORTED => Role::Unreported,
                HOST => Role::Host,
                stream => Role::Kernel(StreamId(stream)),
            },
            start_ns: self.start_ns.load(Relaxed),
            kernel_ns: progress >> 1,
            only_forwards: progress & 1 == 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_never_sees_half_of_a_change() {
        let operators = OpenOperators::default();
        let numbered = |number: u32| OpenOperator {
            id: OperatorId(number),
            stack: StackId(number),
            work: WorkId(number),
            role: Role::Kernel(StreamId(number)),
            start_ns: number.into(),
            kernel_ns: number.into(),
            only_forwards: number.is_multiple_of(2),
        };
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for number in 0..200_000 {
                    let (change, depth) = (operators.change(), number as usize % 4);
                    (0..depth).for_each(|index| change.set(index, numbered(number)));
                    change.set_depth(depth, number.into());
                }
            });
            while !writer.is_finished() {
                if let Some(Snapshot { open, resumed_ns, .. }) = operators.snapshot() {
                    assert!(open == vec![numbered(resumed_ns as u32); resumed_ns as usize % 4]);
                }
            }
        });
        assert_eq!(operators.snapshot().unwrap().open.len(), 3);
        let _change = operators.change();
        assert!(operators.snapshot().is_none());
    }
}
