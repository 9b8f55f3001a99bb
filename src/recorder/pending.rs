//! The calls whose reports may still come.
//!
//! Calls and reports both come nearly in the order of their correlation ids. So a sorted list is read from end to end,
//! where a hash table would miss the processor's caches for each launch.

use std::ops::RangeInclusive;

use super::reports::{Issue, Issued};
use crate::attribution::totals::Row;

/// Past this many pending calls, half are forgotten: first those that have had a report, then the oldest.
const MAX_PENDING: usize = 1 << 18;
/// A call that can have many reports is remembered for this long after its latest one.
const LINGER_NS: u64 = 30_000_000_000;
/// A call of a few kernels is remembered only briefly, since every launch may be one and each round looks at them all.
const BRIEF_LINGER_NS: u64 = 5_000_000_000;

#[derive(Clone, Copy)]
pub struct Pending {
    pub issue: Issue,
    /// Where the launch is counted until its first report.
    pub unreported: Option<Row>,
    touched_ns: u64,
}

impl Pending {
    pub fn has_report(&self) -> bool {
        self.unreported.is_none() && self.touched_ns != self.issue.submit_ns
    }

    fn has_its_only_report(&self) -> bool {
        self.unreported.is_none() && matches!(self.issue.what, Issued::Kernel(_))
    }

    fn expiry_ns(&self) -> u64 {
        let is_nearly_done = matches!(self.issue.what, Issued::Few(_)) && self.has_report();
        self.touched_ns + if is_nearly_done { BRIEF_LINGER_NS } else { LINGER_NS }
    }
}

/// Launches that stay counted as unreported, because their calls had to be forgotten.
struct Forgotten {
    correlations: RangeInclusive<u32>,
    launches: u64,
}

#[derive(Default)]
pub struct PendingCalls {
    calls: Vec<Pending>,
    /// So many of the first calls have ever larger ids.
    sorted: usize,
    last_claimed: usize,
    forgotten: Option<Forgotten>,
}

impl PendingCalls {
    pub fn iter(&self) -> impl Iterator<Item = &Pending> {
        self.calls.iter()
    }

    #[inline]
    pub fn add(&mut self, issue: Issue, unreported: Option<Row>) {
        if self.calls.len() >= MAX_PENDING {
            self.forget_half();
        }
        let is_in_order = self.calls.last().is_none_or(|last| last.issue.correlation < issue.correlation);
        self.sorted += usize::from(is_in_order && self.sorted == self.calls.len());
        self.calls.push(Pending { issue, unreported, touched_ns: issue.submit_ns });
    }

    /// Call it between adding and claiming. Of several calls with one id, it keeps the latest.
    pub fn sort(&mut self) {
        let id = |call: &Pending| call.issue.correlation;
        let (sorted, rest) = self.calls.split_at(self.sorted);
        let Some(least) = rest.iter().map(id).min() else { return };
        let unaffected = sorted.partition_point(|call| id(call) < least);
        self.calls[unaffected..].sort_by_key(id);
        self.calls.dedup_by(|later, earlier| (id(later) == id(earlier)).then(|| *earlier = *later).is_some());
        self.sorted = self.calls.len();
    }

    /// Gives `enter` the call of a report, and with its first report the row that has counted it. Returns `None` if
    /// there is no such call. It is only lent, because a copy would wait for the writes before it.
    #[inline]
    pub fn claim(&mut self, correlation: u32, now_ns: u64, enter: impl FnOnce(&Issue, Option<Row>)) -> Option<()> {
        let last = self.last_claimed;
        let is_at = |&index: &usize| self.calls.get(index).is_some_and(|call| call.issue.correlation == correlation);
        let search = || self.calls.binary_search_by_key(&correlation, |call| call.issue.correlation).ok();
        self.last_claimed = [last, last + 1, last.wrapping_sub(1)].into_iter().find(is_at).or_else(search)?;
        let call = Some(&mut self.calls[self.last_claimed]).filter(|call| !call.has_its_only_report())?;
        enter(&call.issue, call.unreported.take());
        (call.touched_ns, call.issue.returned_ns) = (now_ns, 0);
        Some(())
    }

    /// Whether a kernel's report without a call is that of a launch which has been counted already.
    pub fn claim_forgotten(&mut self, correlation: u32) -> bool {
        let forgotten = self.forgotten.as_mut().filter(|it| it.launches > 0 && it.correlations.contains(&correlation));
        forgotten.map(|forgotten| forgotten.launches -= 1).is_some()
    }

    pub fn forget_finished(&mut self, now_ns: u64) {
        self.retain(|call| call.unreported.is_some() || (!call.has_its_only_report() && call.expiry_ns() > now_ns));
    }

    #[cold]
    fn forget_half(&mut self) {
        let worth = |call: &Pending| (call.unreported.is_some(), call.touched_ns, call.issue.correlation);
        let median = *Vec::from_iter(self.iter().map(worth)).select_nth_unstable(MAX_PENDING / 2).1;
        for call in self.calls.iter().filter(|call| call.unreported.is_some() && worth(call) < median) {
            let id = call.issue.correlation;
            let Forgotten { correlations, launches } =
                self.forgotten.get_or_insert(Forgotten { correlations: id..=id, launches: 0 });
            (*correlations, *launches) = (id.min(*correlations.start())..=id.max(*correlations.end()), *launches + 1);
        }
        self.retain(|call| worth(call) >= median);
    }

    fn retain(&mut self, is_kept: impl Fn(&Pending) -> bool) {
        self.sort();
        self.calls.retain(is_kept);
        self.sorted = self.calls.len();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rustc_hash::FxHashMap;

    use super::*;
    use format::records::{Caller, StackId, ThreadId};

    proptest! {
        #[test]
        fn a_report_finds_the_latest_call_with_its_id_in_whatever_order_they_come(
            rounds in prop::collection::vec((prop::collection::vec(0..40_u32, 0..12), prop::collection::vec(0..40_u32, 0..12)), 8),
        ) {
            let (mut calls, mut latest, mut submit_ns) = (PendingCalls::default(), FxHashMap::default(), 0);
            let caller = Caller { stack: StackId(0), thread: ThreadId(0) };
            for (issued, reported) in rounds {
                for correlation in issued {
                    submit_ns += 1;
                    calls.add(Issue { correlation, caller, what: Issued::Transfer, submit_ns, returned_ns: 0 }, None);
                    latest.insert(correlation, submit_ns);
                }
                calls.sort();
                for correlation in reported {
                    let mut found = None;
                    calls.claim(correlation, 1000, |issue, _| found = Some(issue.submit_ns));
                    prop_assert_eq!(found, latest.get(&correlation).copied());
                }
                calls.forget_finished(1000);
            }
        }
    }
}
