//! Divides one thread's time among the looks at it.
//!
//! A look stands for the time from halfway since the look before to halfway to the next, so no wall time is lost or
//! counted twice. The thread's CPU time goes only to looks that found it running: charged to the next look, a burst of
//! work would show under the wait that followed it.
//!
//! Where waits are briefer than a round, chance decides how many looks find one. The scheduler knows how long the thread
//! could run, so the ends of such waits move until the looks agree with it.

use format::records::{HostSample, ThreadState};

/// Up to this much CPU time waits for a look that finds the thread running. Beyond it, the work is too brief to be seen.
const MAX_UNCLAIMED_NS: u64 = 100_000_000;
const MAX_QUEUED_NS: u64 = 200_000_000;
/// A wait's sample reaches at most this far past the time until which it is certain. A longer rest is a sample of its own.
const MAX_TAIL_NS: u64 = 10_000_000;
/// No more than this is made up for, so that one phase of a program hardly affects the next.
const MAX_SHORTFALL_NS: i64 = 100_000_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Found {
    #[default]
    Blocked,
    Running,
    /// The thread could run, and its sample came late. Where it lost its processor says little of where it uses one.
    Queued,
}

struct Latest {
    state: ThreadState,
    found: Found,
    seen_ns: u64,
    /// The thread is known not to have moved until this time.
    held_until_ns: u64,
    is_counted: bool,
}

pub struct Account {
    /// All time before this has been handed out.
    start_ns: u64,
    latest: Option<Latest>,
    cpu_ns: u64,
    queued_ns: u64,
    /// The thread could run for this much longer than the looks say. It is `None` if the scheduler's counts are coarse.
    shortfall_ns: Option<i64>,
    /// It is the shortfall at the last wait. A running thread's counts lag, and would favour some of its stacks.
    owed_ns: i64,
}

/// A sample, and how many looks it adds.
pub type Entry = (HostSample, u64);

impl Account {
    pub fn starting_at(start_ns: u64) -> Self {
        Self { start_ns, latest: None, cpu_ns: 0, queued_ns: 0, shortfall_ns: None, owed_ns: 0 }
    }

    pub fn add(&mut self, cpu_ns: u64, queued_ns: u64, is_exact: bool) {
        (self.cpu_ns, self.queued_ns) = (self.cpu_ns + cpu_ns, self.queued_ns + queued_ns);
        self.shortfall_ns = is_exact.then(|| self.shortfall_ns.unwrap_or(0) + (cpu_ns + queued_ns) as i64);
    }

    /// Notes a new look, and returns the sample of the one before.
    pub fn see(&mut self, state: ThreadState, found: Found, seen_ns: u64) -> Option<Entry> {
        let ended = match self.end_of_brief_wait_ns(seen_ns).filter(|_| found != Found::Blocked) {
            Some(end_ns) => self.end_at(end_ns),
            None => self.end_before(seen_ns),
        };
        if found == Found::Blocked {
            self.shortfall_ns = self.shortfall_ns.map(|ns| ns.clamp(-MAX_SHORTFALL_NS, MAX_SHORTFALL_NS));
            self.owed_ns = self.shortfall_ns.unwrap_or(0);
        }
        let seen_ns = seen_ns.max(self.start_ns);
        self.latest = Some(Latest { state, found, seen_ns, held_until_ns: seen_ns, is_counted: false });
        ended
    }

    /// Returns `None` unless the last look found a wait that was over by the next visit, at `seen_ns`.
    fn end_of_brief_wait_ns(&self, seen_ns: u64) -> Option<u64> {
        let wait = self.latest.as_ref().filter(|it| it.found == Found::Blocked && it.held_until_ns == it.seen_ns)?;
        // Each look stays inside its own time.
        let reach_ns = (seen_ns.saturating_sub(wait.seen_ns) * 7 / 16) as i64;
        Some(wait.seen_ns.midpoint(seen_ns).saturating_add_signed(-self.owed_ns.clamp(-reach_ns, reach_ns)))
    }

    /// Notes that the thread had not moved since the last look by this time.
    pub fn hold(&mut self, until_ns: u64) {
        self.latest.iter_mut().for_each(|latest| latest.held_until_ns = latest.held_until_ns.max(until_ns));
    }

    /// Ends the last look's time, where the thread was found to have moved or ended at `seen_ns`.
    pub fn end_before(&mut self, seen_ns: u64) -> Option<Entry> {
        let end_ns = self.latest.as_ref()?.held_until_ns.midpoint(seen_ns);
        self.end_at(end_ns)
    }

    pub fn end_at(&mut self, end_ns: u64) -> Option<Entry> {
        let entry = self.take_until(end_ns);
        self.latest = None;
        entry
    }

    /// Returns the time so far of a thread that stays blocked, which may be for hours.
    pub fn take_held(&mut self) -> Option<Entry> {
        let latest = self.latest.as_ref().filter(|latest| latest.held_until_ns > latest.seen_ns.max(self.start_ns))?;
        self.take_until(latest.held_until_ns)
    }

    /// Call it before a wait is ended. If the next look came late, the time since the last is not known to be the wait's.
    pub fn take_held_long_before(&mut self, seen_ns: u64) -> Option<Entry> {
        (seen_ns > self.latest.as_ref()?.held_until_ns + MAX_TAIL_NS).then(|| self.take_held())?
    }

    fn take_until(&mut self, end_ns: u64) -> Option<Entry> {
        let latest = self.latest.as_mut()?;
        let (start_ns, duration_ns) = (self.start_ns, end_ns.saturating_sub(self.start_ns));
        self.start_ns += duration_ns;
        let (cpu_ns, queued_ns) = match latest.found {
            Found::Blocked => (0, 0),
            Found::Running => {
                let cpu_ns = self.cpu_ns.min(duration_ns);
                (cpu_ns, self.queued_ns.min(duration_ns - cpu_ns))
            }
            Found::Queued => {
                let queued_ns = self.queued_ns.min(duration_ns);
                (self.cpu_ns.min(duration_ns - queued_ns), queued_ns)
            }
        };
        (self.cpu_ns, self.queued_ns) =
            (self.cpu_ns - cpu_ns, (self.queued_ns - queued_ns).min(MAX_QUEUED_NS + duration_ns));
        if latest.found != Found::Blocked {
            self.shortfall_ns = self.shortfall_ns.map(|ns| ns - duration_ns as i64);
        }
        let has_held = latest.held_until_ns > latest.seen_ns && end_ns <= latest.held_until_ns + MAX_TAIL_NS;
        let seen_after_ns = (!has_held).then(|| latest.held_until_ns.saturating_sub(start_ns).min(duration_ns));
        let sample = HostSample { state: latest.state, start_ns, duration_ns, seen_after_ns, cpu_ns, queued_ns };
        Some((sample, u64::from(!std::mem::replace(&mut latest.is_counted, true))))
    }

    /// Gives up the time until `end_ns`, for which there is no look, and returns when that began.
    pub fn skip_to(&mut self, end_ns: u64) -> u64 {
        self.shortfall_ns = None;
        std::mem::replace(&mut self.start_ns, end_ns).min(end_ns)
    }

    /// Returns the CPU time that no look is going to claim.
    pub fn take_unclaimed_ns(&mut self, now_ns: u64, is_last: bool) -> u64 {
        let kept_ns = if is_last { 0 } else { MAX_UNCLAIMED_NS + now_ns.saturating_sub(self.start_ns) };
        let unclaimed_ns = self.cpu_ns.saturating_sub(kept_ns);
        self.cpu_ns -= unclaimed_ns;
        unclaimed_ns
    }
}

#[cfg(test)]
mod tests {
    use format::records::{SampledThreadId, StackId};

    use super::*;

    fn state(stack: u32) -> ThreadState {
        ThreadState { thread: SampledThreadId(0), stack: StackId(stack), gil_holder: None }
    }

    fn times(entry: Option<Entry>) -> (u32, u64, u64, Option<u64>, u64, u64, u64) {
        let (HostSample { state, start_ns, duration_ns, seen_after_ns, cpu_ns, queued_ns }, looks) = entry.unwrap();
        (state.stack.0, start_ns, duration_ns, seen_after_ns, cpu_ns, queued_ns, looks)
    }

    #[test]
    fn looks_meet_halfway_and_a_wait_gets_no_cpu_time() {
        let mut account = Account::starting_at(0);
        assert!(account.see(state(1), Found::Blocked, 4).is_none());
        account.add(6, 0, true);
        assert_eq!(times(account.see(state(2), Found::Running, 16)), (1, 0, 10, Some(4), 0, 0, 1));
        account.add(2, 0, true);
        assert_eq!(times(account.see(state(3), Found::Blocked, 24)), (2, 10, 10, Some(6), 8, 0, 1));
    }

    /// Returns how long a thread seems to run in 1,000 rounds of 160 ns, when every other look finds it running.
    fn running_ns(cpu_ns_per_round: u64, is_exact: bool) -> u64 {
        let mut account = Account::starting_at(0);
        let samples = (0..=1000).filter_map(|round| {
            account.add(cpu_ns_per_round, 0, is_exact);
            let found = [Found::Blocked, Found::Running][round as usize % 2];
            account.see(state(round % 2), found, u64::from(round) * 160)
        });
        samples.filter(|(sample, _)| sample.state == state(1)).map(|(sample, _)| sample.duration_ns).sum()
    }

    #[test]
    fn brief_waits_follow_the_schedulers_counts_if_those_are_exact() {
        assert!(running_ns(60, true).abs_diff(60_000) < 200);
        assert!(running_ns(100, true).abs_diff(100_000) < 200);
        assert_eq!(running_ns(100, false), 80_000);
    }

    #[test]
    fn a_long_wait_is_handed_out_in_parts_and_counted_once() {
        let mut account = Account::starting_at(0);
        account.see(state(1), Found::Blocked, 5);
        assert!(account.take_held().is_none());
        account.hold(400);
        assert_eq!(times(account.take_held()), (1, 0, 400, None, 0, 0, 1));
        assert!(account.take_held().is_none());
        account.hold(500);
        assert_eq!(times(account.end_before(510)), (1, 400, 105, None, 0, 0, 0));
    }

    #[test]
    fn the_time_until_a_late_look_is_not_passed_off_as_certain() {
        const MS: u64 = 1_000_000;
        let mut account = Account::starting_at(0);
        account.see(state(1), Found::Blocked, 5 * MS);
        account.hold(100 * MS);
        assert!(account.take_held_long_before(105 * MS).is_none());
        assert_eq!(times(account.take_held_long_before(180 * MS)), (1, 0, 100 * MS, None, 0, 0, 1));
        assert_eq!(times(account.end_before(180 * MS)), (1, 100 * MS, 40 * MS, Some(0), 0, 0, 0));
    }

    #[test]
    fn a_thread_that_shares_its_processor_is_queued_for_the_rest() {
        let mut account = Account::starting_at(0);
        account.see(state(2), Found::Queued, 0);
        account.add(75, 150, true);
        assert_eq!(times(account.see(state(1), Found::Running, 200)), (2, 0, 100, Some(0), 0, 100, 1));
        assert_eq!(times(account.see(state(1), Found::Running, 200)), (1, 100, 100, Some(100), 75, 25, 1));
        account.add(25, 0, true);
        assert_eq!((account.take_unclaimed_ns(200, false), account.take_unclaimed_ns(200, true)), (0, 25));
    }
}
