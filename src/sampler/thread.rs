//! One sampled thread: when it needs a new look, and where its time goes.

use format::records::{
    Frame, HostSample, SampleMark, SampledProcessId, SampledThreadId, Stack, StackId, ThreadState, Wait,
};
use guest::clock::monotonic_ns;
use guest::threads::WORKER_NAME;

use crate::account::{Account, Found};
use crate::frames::Look;
use crate::look::{Tools, Viewer};
use crate::output::{Output, other_threads};
use crate::procfs::{ProcFile, Schedule, Stat};
use crate::program::Program;

/// A thread that keeps waking while it is read gets this many tries.
const MAX_TRIES: usize = 3;
/// A blocked thread that has not moved at this many visits is left to the sweeps.
const COLD_AFTER_VISITS: u32 = 3;
const LATELY_NS: u64 = 1_000_000_000;

pub struct Thread {
    pub tid: u32,
    pub viewer: Viewer,
    counters: Counters,
    pub account: Account,
    name: String,
    id: Option<SampledThreadId>,
    looks: u64,
    /// The scheduler's counts at the last look, if that found the thread blocked or left its event armed.
    looked_at: Option<Schedule>,
    still_visits: u32,
    pub latest_stack: Vec<(Frame, StackId)>,
    /// When it was last seen running.
    ran_ns: u64,
    pub has_ended: bool,
    is_main: bool,
}

struct Counters {
    schedstat: ProcFile,
    stat: ProcFile,
    latest: Schedule,
    /// The account has yet to get this much CPU time and time in the queue.
    new_ns: (u64, u64),
}

impl Counters {
    fn read(&mut self) -> Option<Schedule> {
        let exact = self.schedstat.parse(Schedule::parse).ok().filter(|schedule| schedule.turns > 0);
        let now =
            exact.or_else(|| Some(Schedule { cpu_ns: Stat::read(&mut self.stat)?.cpu_ns, ..Schedule::default() }))?;
        let before = std::mem::replace(&mut self.latest, now);
        self.new_ns.0 += now.cpu_ns.saturating_sub(before.cpu_ns);
        self.new_ns.1 += now.queued_ns.saturating_sub(before.queued_ns);
        Some(now)
    }
}

impl Thread {
    /// `born_ns` is `None` for a thread that is older than the sampling, whose past does not count.
    pub fn new(pid: u32, tid: u32, is_in_own_namespace: bool, born_ns: Option<u64>) -> Self {
        let [schedstat, stat] = ["schedstat", "stat"].map(|name| ProcFile::of_thread(pid, tid, name));
        let mut counters = Counters { schedstat, stat, latest: Schedule::default(), new_ns: (0, 0) };
        if born_ns.is_none() {
            counters.read();
            counters.new_ns = (0, 0);
        }
        Self {
            tid,
            viewer: Viewer::new(pid, tid, is_in_own_namespace),
            counters,
            account: Account::starting_at(born_ns.unwrap_or_else(monotonic_ns)),
            name: String::new(),
            id: None,
            looks: 0,
            looked_at: None,
            still_visits: 0,
            latest_stack: Vec::new(),
            ran_ns: 0,
            has_ended: false,
            is_main: tid == pid,
        }
    }

    pub fn cpu_ns(&self) -> u64 {
        self.counters.latest.cpu_ns
    }

    pub fn has_exact_counts(&self) -> bool {
        self.counters.latest.turns > 0
    }

    pub fn has_had_a_look(&self) -> bool {
        self.looks > 0
    }

    pub fn has_run_lately(&self, now_ns: u64) -> bool {
        self.ran_ns + LATELY_NS > now_ns
    }

    /// Events are few, and even a disarmed one costs its thread a little at each switch.
    pub fn release_idle_event(&mut self, now_ns: u64) {
        if !self.has_run_lately(now_ns) && self.viewer.armed.is_none() {
            self.viewer.event = None;
        }
    }

    pub fn is_cold(&self) -> bool {
        self.still_visits >= COLD_AFTER_VISITS
    }

    /// Our own threads are counted, so that their CPU time is explained, but not shown.
    pub fn is_ours(&self) -> bool {
        !self.is_main && self.name.starts_with(WORKER_NAME)
    }

    /// Reads the scheduler's counts, and returns whether the last look still holds.
    pub fn is_still(&mut self) -> bool {
        let (now_ns, schedule) = (monotonic_ns(), self.counters.read());
        self.has_ended |= schedule.is_none();
        let is_still = self.has_exact_counts() && schedule.is_some() && schedule == self.looked_at;
        if is_still && self.viewer.armed.is_none() {
            self.account.hold(now_ns);
            self.still_visits = self.still_visits.saturating_add(1);
        } else {
            self.still_visits = 0;
        }
        is_still
    }

    /// Takes a new look, and returns it with its time. There is none if the thread has ended, or has no processor yet.
    pub fn look(&mut self, is_stopped: bool, program: &mut Program, tools: &mut Tools) -> Option<(u64, Look)> {
        program.space.memory.tid = self.tid;
        self.looks += 1;
        // A thread usually names itself just after its start.
        if self.looks.is_power_of_two() {
            let name = Stat::read(&mut self.counters.stat)?.name;
            self.id.take_if(|_| name != self.name);
            self.name = name;
            self.viewer.try_again();
        }
        self.looked_at = Some(self.counters.latest);
        if self.is_ours() {
            return None;
        }
        let mut blocked_call = None;
        for _ in 0..MAX_TRIES {
            let (seen_ns, before) = (monotonic_ns(), self.counters.latest);
            let at = match self.viewer.position(&mut tools.output) {
                Some(Some(at)) if at.ip != 0 => Some(at),
                Some(None) => return self.look_at_running(program, tools),
                // Linux did not say, or the thread has no registers any more.
                _ => match Stat::read(&mut self.counters.stat).filter(|stat| !stat.has_ended()) {
                    Some(stat) if stat.state == b'R' => return self.look_at_running(program, tools),
                    Some(_) => None,
                    None => {
                        self.has_ended = true;
                        return None;
                    }
                },
            };
            blocked_call = at.and_then(|at| at.call);
            if let Some(look) = self.viewer.blocked(at, program, tools, || self.counters.read() == Some(before)) {
                self.looked_at = Some(before).filter(|_| !look.is_provisional);
                return Some((
                    seen_ns,
                    Look { wait: if is_stopped { Some(Wait::Stopped) } else { look.wait }, ..look },
                ));
            }
        }
        // Its waits are briefer than a look. The Python frames check themselves, but nothing vouches for native ones.
        self.looked_at = None;
        let futex_avma = blocked_call.filter(|&(number, _)| number == libc::SYS_futex).map(|(_, [avma, ..])| avma);
        let wait = futex_avma
            .and_then(|avma| program.gil_holder(avma))
            .map_or(crate::waits::wait_of(blocked_call, &[]), |_| Wait::Gil);
        let (python, scopes) = self.viewer.python_in_scopes(program);
        let wait = crate::device_waits::of_blocked(wait, blocked_call, &scopes);
        Some((monotonic_ns(), Look { python, scopes, wait: Some(wait), ..Look::default() }))
    }

    fn look_at_running(&mut self, program: &mut Program, tools: &mut Tools) -> Option<(u64, Look)> {
        self.ran_ns = monotonic_ns();
        let look = self.viewer.running(program, tools);
        self.looked_at = Some(self.counters.latest).filter(|_| look.is_none());
        look
    }

    pub fn id(&mut self, process: SampledProcessId, output: &mut Output) -> SampledThreadId {
        *self.id.get_or_insert_with(|| output.define_thread(process, self.tid, &self.name))
    }

    pub fn enter(&mut self, state: ThreadState, found: Found, seen_ns: u64, output: &mut Output) {
        self.looked_at.take_if(|_| found != Found::Blocked);
        self.pay_in();
        self.account.take_held_long_before(seen_ns).into_iter().for_each(|entry| output.add(entry));
        self.account.see(state, found, seen_ns).into_iter().for_each(|entry| output.add(entry));
    }

    fn pay_in(&mut self) {
        let (cpu_ns, queued_ns) = std::mem::take(&mut self.counters.new_ns);
        self.account.add(cpu_ns, queued_ns, self.has_exact_counts());
    }

    /// Hands out the time that is known by now. With `end_ns`, that is all until then.
    pub fn settle(&mut self, end_ns: Option<u64>, process: SampledProcessId, output: &mut Output) {
        self.pay_in();
        end_ns
            .and_then(|end_ns| self.account.take_held_long_before(end_ns))
            .into_iter()
            .for_each(|entry| output.add(entry));
        let entry = match end_ns {
            Some(seen_ns) if self.has_ended => self.account.end_before(seen_ns),
            Some(end_ns) => self.account.end_at(end_ns),
            None => self.account.take_held(),
        };
        entry.into_iter().for_each(|entry| output.add(entry));
        let now_ns = monotonic_ns();
        let cpu_ns = self.account.take_unclaimed_ns(now_ns, end_ns.is_some());
        // Only a thread that no look has found has any wall time left.
        let start_ns = end_ns.filter(|_| entry.is_none()).map(|end_ns| self.account.skip_to(end_ns));
        let unseen_ns = start_ns.zip(end_ns).map_or(0, |(start_ns, end_ns)| end_ns - start_ns);
        if (cpu_ns > 0 || unseen_ns > 0) && !self.is_ours() {
            let thread =
                if self.has_had_a_look() { self.id(process, output) } else { output.define(other_threads(process)) };
            add_unsampled(thread, start_ns.unwrap_or(now_ns), unseen_ns, cpu_ns, output);
        }
    }

    /// Accounts for a time in which the sampler could not look, unless the thread has not moved at all.
    pub fn miss(&mut self, start_ns: u64, end_ns: u64, process: SampledProcessId, output: &mut Output) {
        if !self.is_still() && !self.has_ended && self.looks > 0 && !self.is_ours() {
            self.viewer.give_up(false);
            self.settle(Some(start_ns), process, output);
            let (thread, start_ns) = (self.id(process, output), self.account.skip_to(end_ns));
            add_unsampled(thread, start_ns, end_ns - start_ns, 0, output);
        }
    }
}

/// Adds wall time or CPU time that no look stands for.
pub fn add_unsampled(thread: SampledThreadId, start_ns: u64, duration_ns: u64, cpu_ns: u64, output: &mut Output) {
    let stack = output.define(Stack { caller: None, frame: Frame::Mark(SampleMark::Unsampled) });
    let state = ThreadState { thread, stack, gil_holder: None };
    output.add((HostSample { state, start_ns, duration_ns, seen_after_ns: None, cpu_ns, queued_ns: 0 }, 0));
}
