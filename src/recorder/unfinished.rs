//! Lists the work that has begun and not ended, so that a hung or killed process shows what it was doing.
//!
//! The list is separate from the totals, and each flush replaces it. Work that ends leaves the list as it enters the
//! totals.

use rustc_hash::FxHashMap;

use super::messages::SelfTimeInterval;
use super::open_operators::Snapshot;
use super::operators::Role;
use crate::attribution::totals::Totals;
use format::records::{Caller, Key, OperatorCall, Site, Sums, ThreadId, Unfinished, UnfinishedWork, WorkId};

/// Younger work is ordinary in a running program, and is listed only when the process ends.
pub const MIN_ELAPSED_NS: u64 = 100_000_000;
/// Past this many rows, only the oldest are kept.
const MAX_ROWS: usize = 4096;

/// The operators that one thread was last seen in, less those that have ended since.
#[derive(Default)]
pub struct SeenOperators {
    snapshot: Snapshot,
    thread: Option<ThreadId>,
    seen_ns: u64,
    /// Whether the last of the snapshot was the innermost when it was taken.
    has_innermost: bool,
}

impl SeenOperators {
    /// Takes a new snapshot. If the innermost operator has been running for long, it returns the new part of that self
    /// time, so that its samples need not wait.
    pub fn replace(&mut self, snapshot: Snapshot, thread: ThreadId, seen_ns: u64) -> Option<SelfTimeInterval> {
        let start_ns = snapshot.resumed_ns.max(self.seen_ns.saturating_sub(MIN_ELAPSED_NS));
        *self = Self { snapshot, thread: Some(thread), seen_ns, has_innermost: true };
        let Snapshot { tid, ref open, resumed_ns } = self.snapshot;
        let innermost = open.last().filter(|_| resumed_ns + MIN_ELAPSED_NS <= seen_ns)?;
        let Role::Kernel(stream) = innermost.role else { return None };
        let site = Site { caller: Caller { stack: innermost.stack, thread }, stream, work: innermost.work };
        Some(SelfTimeInterval { site, tid, start_ns, end_ns: seen_ns })
    }

    #[inline]
    pub fn ended(&mut self, call: &OperatorCall) {
        let open = &mut self.snapshot.open;
        if open.last().is_some_and(|innermost| call.start_ns <= innermost.start_ns)
            && let Some(depth) = open.iter().rposition(|it| (it.id, it.start_ns) == (call.operator, call.start_ns))
        {
            open.truncate(depth);
            self.has_innermost = false;
        }
    }

    /// Lists the operators innermost first, which is the order in which they would end.
    pub fn list(&self, min_elapsed_ns: u64, totals: &mut Totals, list: &mut Vec<Unfinished>) {
        let Some(thread) = self.thread else { return };
        let mut interval_ns =
            if self.has_innermost { self.seen_ns.saturating_sub(self.snapshot.resumed_ns) } else { 0 };
        for open in self.snapshot.open.iter().rev() {
            let (kernel_ns, elapsed_ns) =
                (open.kernel_ns + std::mem::take(&mut interval_ns), self.seen_ns.saturating_sub(open.start_ns));
            let site = match open.role {
                _ if elapsed_ns < min_elapsed_ns => continue,
                Role::Unreported => continue,
                Role::Host => None,
                Role::Kernel(stream) => {
                    Some(Site { caller: Caller { stack: open.stack, thread }, stream, work: open.work })
                }
            };
            // An empty row gives the samples of the operator's first call something to belong to.
            site.map(|site| totals.add(Key::Launches(site), Sums::default()));
            let keys = site.map(Key::Launches).into_iter().chain([Key::Operators { operator: open.id, thread }]);
            let work = UnfinishedWork::Operator {
                operator: open.id,
                thread,
                only_forwards: open.only_forwards,
                kernel: site.map(|site| (site, kernel_ns)),
                finished_ns: keys.map(|key| totals.get(key).ns).sum(),
            };
            list.push(Unfinished { work, start_ns: open.start_ns, elapsed_ns });
        }
    }
}

/// Launches of which no end is known, as their number and the earliest submission.
#[derive(Clone, Default)]
pub struct UnendedLaunches(FxHashMap<(Caller, WorkId), (u64, u64)>);

impl UnendedLaunches {
    pub fn add(&mut self, caller: Caller, work: WorkId, submit_ns: u64) {
        let (count, earliest_ns) = self.0.entry((caller, work)).or_insert((0, submit_ns));
        (*count, *earliest_ns) = (*count + 1, submit_ns.min(*earliest_ns));
    }

    /// Lists the launches, all of which were still without an end at `seen_ns`.
    pub fn list(self, seen_ns: u64, min_elapsed_ns: u64, list: &mut Vec<Unfinished>) {
        let rows = self.0.into_iter().map(|((caller, work), (count, start_ns))| Unfinished {
            work: UnfinishedWork::Launches { caller, work, count },
            start_ns,
            elapsed_ns: seen_ns.saturating_sub(start_ns),
        });
        let mut rows = Vec::from_iter(rows.filter(|row| row.elapsed_ns >= min_elapsed_ns));
        rows.sort_by_key(|row| row.start_ns);
        list.extend(rows.into_iter().take(MAX_ROWS));
    }
}
