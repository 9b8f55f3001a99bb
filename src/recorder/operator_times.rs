//! Follows one thread's transitions, and turns them into totals, spans and intervals of self time. So it also knows the
//! operators that have not ended.

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::aggregates::Aggregates;
use super::queue::Inbox;
use super::transitions::{KnownOperator, Outcome, Transition};
use super::unfinished::MIN_ELAPSED_NS;
use crate::attribution::samples::{Execution, Running};
use crate::attribution::totals::{Row, Totals};
use format::records::{Caller, Key, OperatorCall, Site, Span, StreamId, Sums, ThreadId, Unfinished, UnfinishedWork};

/// No time is counted.
const NEVER: Range<u64> = u64::MAX..u64::MAX;

pub(super) struct OperatorTimes {
    inbox: Inbox<Transition>,
    state: State,
}

struct Known {
    operator: KnownOperator,
    host_row: Option<Row>,
    kernel_row: Option<Row>,
}

#[derive(Clone, Copy)]
struct Open {
    operator: KnownOperator,
    index: u32,
    depth: u16,
    is_kernel: bool,
    only_forwards: bool,
    start_ns: u64,
    /// Its self time so far, if it is a kernel.
    kernel_ns: u64,
}

struct State {
    thread: ThreadId,
    tid: u32,
    /// It is set before any operator is a kernel.
    stream: &'static OnceLock<StreamId>,
    known: Vec<Known>,
    open: Vec<Open>,
    suspended: FxHashMap<u64, Vec<Open>>,
    /// The operators that were open when the window was last seen open, unless they have been entered since.
    seen: Vec<Open>,
    /// When the last of `open` became the innermost operator. It is `None` during a pause.
    resumed_ns: Option<u64>,
    /// Only time in this range counts.
    counted_ns: Range<u64>,
    /// The start of the last such range that has been brought to its end.
    ended_from_ns: Option<u64>,
    /// An interval that ends before this has no samples.
    unsampled_until_ns: u64,
    /// The sample matcher has the present interval up to here.
    given_until_ns: u64,
}

impl OperatorTimes {
    pub fn new(inbox: Inbox<Transition>, stream: &'static OnceLock<StreamId>) -> Self {
        let (known, open, suspended, seen, resumed_ns, ended_from_ns) = Default::default();
        let (unsampled_until_ns, given_until_ns) = (0, 0);
        let state = State {
            thread: ThreadId(0),
            tid: 0,
            stream,
            known,
            open,
            suspended,
            seen,
            resumed_ns,
            counted_ns: NEVER,
            ended_from_ns,
            unsampled_until_ns,
            given_until_ns,
        };
        Self { inbox, state }
    }

    /// Enters the queued transitions. Operators that are open at the end of `counted_ns` are entered up to there.
    pub fn read(&mut self, counted_ns: Range<u64>, aggregates: &mut Aggregates) {
        let Self { inbox, state } = self;
        state.counted_ns = if state.ended_from_ns == Some(counted_ns.start) { NEVER } else { counted_ns };
        state.unsampled_until_ns = 0;
        inbox.read(|&transition| state.enter(transition, aggregates));
        if state.counted_ns.end != u64::MAX {
            state.end_counted_time(aggregates);
        }
    }

    /// Notes the open operators for [`Self::list`]. Call it only while the window is open.
    ///
    /// Returns a time before which the sample matcher has all the self time, if there is more. An operator that has run
    /// for long gives its time so far, so that its samples need not wait.
    pub fn see(&mut self, seen_ns: u64, aggregates: &mut Aggregates) -> Option<u64> {
        let state = &mut self.state;
        state.seen.clone_from(&state.open);
        let resumed_ns = state.resumed_ns.filter(|_| state.open.last().is_some_and(|open| open.is_kernel))?;
        let interval_ns = state.counted(seen_ns).saturating_sub(state.counted(resumed_ns));
        state.seen.last_mut()?.kernel_ns += interval_ns;
        if resumed_ns + MIN_ELAPSED_NS > seen_ns {
            return Some(resumed_ns);
        }
        let start_ns = resumed_ns.max(std::mem::replace(&mut state.given_until_ns, seen_ns));
        state.expect_samples(state.counted(start_ns)..state.counted(seen_ns), aggregates);
        Some(seen_ns)
    }

    /// A new recording lists nothing of the old one's.
    pub fn forget_seen(&mut self) {
        self.state.seen.clear();
    }

    /// Call it before the next transitions go to other totals.
    pub fn forget_rows(&mut self) {
        self.state.known.iter_mut().for_each(|known| (known.host_row, known.kernel_row) = (None, None));
    }

    /// Lists the open operators innermost first, which is the order in which they would end.
    pub fn list(&self, seen_ns: u64, min_elapsed_ns: u64, totals: &mut Totals, list: &mut Vec<Unfinished>) {
        let state = &self.state;
        for open in state.seen.iter().rev() {
            let (kernel_ns, elapsed_ns) =
                (open.kernel_ns, state.counted(seen_ns).saturating_sub(state.counted(open.start_ns)));
            if elapsed_ns < min_elapsed_ns.max(1) {
                continue;
            }
            let (operator, thread) = (open.operator.id, state.thread);
            let site = open.is_kernel.then(|| state.site(open.operator));
            // An empty row gives the samples of the operator's first call something to belong to.
            site.map(|site| totals.add(Key::Launches(site), Sums::default()));
            let keys = site.map(Key::Launches).into_iter().chain([Key::Operators { operator, thread }]);
            let work = UnfinishedWork::Operator {
                operator,
                thread,
                only_forwards: open.only_forwards,
                kernel: site.map(|site| (site, kernel_ns)),
                finished_ns: keys.map(|key| totals.get(key).ns).sum(),
            };
            list.push(Unfinished { work, start_ns: state.counted(open.start_ns), elapsed_ns });
        }
    }
}

impl State {
    #[inline(always)]
    fn enter(&mut self, transition: Transition, aggregates: &mut Aggregates) {
        match transition {
            Transition::Begin { index, depth, how, time_ns } => {
                self.abandon_from(depth);
                self.pause(time_ns, aggregates);
                if let Some(parent) = self.open.last_mut().filter(|parent| parent.depth + 1 == depth) {
                    parent.only_forwards = how.is_forwarded_to();
                }
                let Some(&Known { operator, .. }) = self.known.get(index as usize) else { return };
                let (is_kernel, start_ns) = (how.is_kernel(), time_ns);
                self.open.push(Open {
                    operator,
                    index,
                    depth,
                    is_kernel,
                    only_forwards: false,
                    start_ns,
                    kernel_ns: 0,
                });
                self.resumed_ns = Some(time_ns);
            }
            Transition::End { depth, outcome, time_ns } => {
                self.abandon_from(depth + 1);
                self.pause(time_ns, aggregates);
                if let Some(open) = self.open.pop_if(|open| open.depth == depth) {
                    if depth == 0 {
                        aggregates.operator_lengths.add(time_ns.saturating_sub(open.start_ns));
                    }
                    self.add(&open, outcome, time_ns, aggregates);
                }
                self.resumed_ns = Some(time_ns);
            }
            Transition::Pause { time_ns } => self.pause(time_ns, aggregates),
            Transition::Resume { time_ns } => self.resumed_ns = Some(time_ns),
            Transition::Relink { index } => {
                if let Some((open, known)) = self.open.last_mut().zip(self.known.get(index as usize)) {
                    (open.operator, open.index) = (known.operator, index);
                }
            }
            Transition::Define(operator) => self.known.push(Known { operator, host_row: None, kernel_row: None }),
            Transition::Introduce { thread, tid } => (self.thread, self.tid, self.known) = (thread, tid, Vec::new()),
            Transition::Suspend { key: 0 } => self.open.clear(),
            Transition::Suspend { key } => _ = self.suspended.insert(key, std::mem::take(&mut self.open)),
            Transition::Restore { key } => self.open = self.suspended.remove(&key).unwrap_or_default(),
        }
    }

    /// A switch of fibers, or a jump, leaves operators without an end.
    #[inline]
    fn abandon_from(&mut self, depth: u16) {
        while self.open.pop_if(|open| open.depth >= depth).is_some() {}
    }

    #[inline]
    fn counted(&self, time_ns: u64) -> u64 {
        time_ns.max(self.counted_ns.start).min(self.counted_ns.end)
    }

    #[inline]
    fn site(&self, KnownOperator { stack, work, .. }: KnownOperator) -> Site {
        let stream = self.stream.get().copied().unwrap_or(StreamId(0));
        Site { caller: Caller { stack, thread: self.thread }, stream, work }
    }

    /// Ends the innermost operator's present interval of self time.
    #[inline(always)]
    fn pause(&mut self, time_ns: u64, aggregates: &mut Aggregates) {
        let Some(resumed_ns) = self.resumed_ns.take() else { return };
        let interval_ns = self.counted(resumed_ns)..self.counted(time_ns);
        if let Some(open) = self.open.last_mut().filter(|open| open.is_kernel) {
            open.kernel_ns += interval_ns.end.saturating_sub(interval_ns.start);
            if interval_ns.end >= self.unsampled_until_ns {
                self.expect_samples(interval_ns, aggregates);
            }
        }
    }

    #[inline(never)]
    fn expect_samples(&mut self, interval_ns: Range<u64>, aggregates: &mut Aggregates) {
        let Some(open) = self.open.last().filter(|_| !interval_ns.is_empty()) else { return };
        let Range { start: start_ns, end: end_ns } = interval_ns;
        let (site, what) = (self.site(open.operator), Running::Operator { tid: self.tid });
        aggregates.expect_samples(Execution { site, what, start_ns, end_ns });
        self.unsampled_until_ns =
            if aggregates.is_sampling { aggregates.matcher.unsampled_until_ns(end_ns) } else { u64::MAX };
    }

    #[inline(always)]
    fn add(&mut self, open: &Open, outcome: Outcome, end_ns: u64, aggregates: &mut Aggregates) {
        let &Open { operator, is_kernel, kernel_ns, .. } = open;
        if outcome == Outcome::Unrecorded || end_ns < self.counted_ns.start || open.start_ns >= self.counted_ns.end {
            return;
        }
        if self.seen.last().is_some_and(|innermost| open.start_ns <= innermost.start_ns) {
            self.seen.retain(|seen| (seen.depth, seen.start_ns) != (open.depth, open.start_ns));
        }
        let (start_ns, thread, site) = (self.counted(open.start_ns), self.thread, self.site(operator));
        let is_call = outcome == Outcome::Call && start_ns == open.start_ns;
        let (count, duration_ns) = (u64::from(is_call), self.counted(end_ns).saturating_sub(start_ns));
        let mut unknown = Known { operator, host_row: None, kernel_row: None };
        let known = self.known.get_mut(open.index as usize).filter(|known| known.operator.id == operator.id);
        let Known { host_row, kernel_row, .. } = known.unwrap_or(&mut unknown);
        let mut add = |row: &mut Option<Row>, key, ns| {
            let sums = Sums { count, timed: count, ns, bytes: 0 };
            match *row {
                Some(row) => aggregates.totals.add_to(row, sums),
                None => *row = Some(aggregates.totals.add(key, sums)),
            }
        };
        add(host_row, Key::Operators { operator: operator.id, thread }, duration_ns);
        if is_kernel {
            add(kernel_row, Key::Launches(site), kernel_ns);
        }
        let call =
            OperatorCall { operator: operator.id, thread, start_ns, duration_ns, only_forwards: !is_call, is_kernel };
        aggregates.log(&Span::Operator(call));
    }

    #[cold]
    fn end_counted_time(&mut self, aggregates: &mut Aggregates) {
        let (end_ns, resumed_ns) = (self.counted_ns.end, self.resumed_ns);
        self.pause(end_ns, aggregates);
        let mut all = std::mem::take(&mut self.open);
        for open in all.iter_mut().rev() {
            self.add(open, if open.only_forwards { Outcome::Part } else { Outcome::Call }, end_ns, aggregates);
            open.kernel_ns = 0;
        }
        (self.open, self.resumed_ns) = (all, resumed_ns);
        self.ended_from_ns = Some(std::mem::replace(&mut self.counted_ns, NEVER).start);
    }
}

#[cfg(test)]
mod tests {
    use format::records::{OperatorId, StackId, WorkId};

    use super::*;
    use crate::queue::Outbox;
    use crate::transitions::{Entrance, Role};

    struct Thread(Outbox<Transition, 512>, OperatorTimes, Aggregates);

    impl Thread {
        fn new() -> Self {
            static STREAM: OnceLock<StreamId> = OnceLock::new();
            // SAFETY: only the test's thread uses it.
            let (outbox, inbox) = unsafe { Outbox::new() };
            for number in 0..2 {
                let operator = KnownOperator { id: OperatorId(number), stack: StackId(0), work: WorkId(number) };
                outbox.push(|| Transition::Define(operator));
            }
            Self(outbox, OperatorTimes::new(inbox, &STREAM), Aggregates::default())
        }

        /// The operator of each depth has that number.
        fn begin(&self, depth: u16, time_ns: u64) {
            let how = Entrance::new(Role::Kernel, false);
            self.0.push(|| Transition::Begin { index: depth.into(), depth, how, time_ns });
        }

        fn end(&self, depth: u16, time_ns: u64) {
            self.0.push(|| Transition::End { depth, outcome: Outcome::Call, time_ns });
        }

        /// Returns each operator's calls, time and self time so far.
        fn read(&mut self, counted_ns: Range<u64>) -> [(u64, u64, u64); 2] {
            self.1.read(counted_ns, &mut self.2);
            [0, 1].map(|number| {
                let operator = self.1.state.known[number].operator;
                let host = self.2.totals.get(Key::Operators { operator: operator.id, thread: ThreadId(0) });
                (host.count, host.ns, self.2.totals.get(Key::Launches(self.1.state.site(operator))).ns)
            })
        }
    }

    #[test]
    fn self_time_leaves_out_callees_and_pauses() {
        let mut thread = Thread::new();
        thread.begin(0, 100);
        thread.0.push(|| Transition::Pause { time_ns: 110 });
        thread.begin(1, 130);
        thread.end(1, 170);
        assert_eq!(thread.read(0..u64::MAX), [(0, 0, 0), (1, 40, 40)]);
        thread.end(0, 175);
        assert_eq!(thread.read(0..u64::MAX), [(1, 75, 15), (1, 40, 40)]);
    }

    #[test]
    fn an_operator_that_outlasts_a_stop_stays_listed_with_its_time_until_then() {
        let (mut thread, mut list) = (Thread::new(), Vec::new());
        thread.begin(0, 100);
        thread.begin(1, 110);
        thread.read(0..u64::MAX);
        thread.1.see(150, &mut thread.2);
        thread.end(1, 160);
        thread.0.push(|| Transition::End { depth: 0, outcome: Outcome::Unrecorded, time_ns: 900 });
        assert_eq!(thread.read(0..u64::MAX), [(0, 0, 0), (1, 50, 50)]);
        thread.1.list(150, 0, &mut thread.2.totals, &mut list);
        assert!(matches!(
            list[..],
            [Unfinished { elapsed_ns: 50, work: UnfinishedWork::Operator { kernel: Some((_, 10)), .. }, .. }]
        ));
    }

    #[test]
    fn an_operator_counts_for_its_time_in_each_window_and_as_a_call_where_it_began() {
        let mut thread = Thread::new();
        thread.begin(0, 10);
        thread.begin(1, 20);
        thread.end(1, 30);
        assert_eq!(thread.read(0..5), [(0, 0, 0); 2]);
        thread.begin(1, 150);
        assert_eq!(thread.read(100..200), [(0, 100, 50), (1, 50, 50)]);
        assert_eq!(thread.read(100..200), [(0, 100, 50), (1, 50, 50)]);
        thread.end(1, 1010);
        thread.end(0, 1030);
        assert_eq!(thread.read(1000..u64::MAX), [(0, 130, 70), (1, 60, 60)]);
    }
}
