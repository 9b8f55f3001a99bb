//! Lists the work that has begun and not ended, so that a hung or killed process shows what it was doing.
//!
//! The list is separate from the totals, and each flush replaces it. Work that ends leaves the list as it enters the
//! totals.

use rustc_hash::FxHashMap;

use format::records::{Caller, Unfinished, UnfinishedWork, WorkId};

/// Younger work is ordinary in a running program, and is listed only when the process ends.
pub const MIN_ELAPSED_NS: u64 = 100_000_000;
/// Past this many rows, only the oldest are kept.
const MAX_ROWS: usize = 4096;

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
