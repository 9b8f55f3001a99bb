//! Makes the events of CPU operators add up to their totals.
//!
//! The totals leave out the time that the recorder took to read a callee's stack, but the caller's span has it. Without
//! this step, a selection of the whole run would show more time than the run.

use profile::{Launches, WorkEvent};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct SelfTimes {
    by_row: FxHashMap<u32, Row>,
}

#[derive(Default)]
struct Row {
    self_ns: u64,
    /// Holds each call that has callees, as the index of its event and its self time.
    callers: Vec<(usize, u64)>,
}

impl SelfTimes {
    /// `call` has its own row of launches, and has become all or a part of the event with this index.
    pub fn add(&mut self, call: &WorkEvent, index: usize) {
        let row = self.by_row.entry(call.launches).or_default();
        row.self_ns = row.self_ns.saturating_add(call.device_ns());
        row.callers.extend((call.nested_ns > 0).then_some((index, call.device_ns())));
    }

    /// Takes each row's excess out of its callers, in proportion to their self time.
    pub fn remove_excess(self, work: &mut [WorkEvent], totals: &[Launches]) {
        for (launches, Row { self_ns, callers }) in self.by_row {
            let mut rest_ns: u128 = callers.iter().map(|&(_, ns)| u128::from(ns)).sum();
            let mut excess_ns = rest_ns.min(self_ns.saturating_sub(totals[launches as usize].device_ns).into());
            for (index, ns) in callers {
                let share_ns = (excess_ns * u128::from(ns)).checked_div(rest_ns).unwrap_or(0);
                (excess_ns, rest_ns) = (excess_ns - share_ns, rest_ns - u128::from(ns));
                work[index].nested_ns = work[index].nested_ns.saturating_add(share_ns as u64);
            }
        }
    }
}
