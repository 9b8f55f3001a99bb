//! Paces the rounds, so that the sampler keeps to a share of one processor.

use guest::clock::{monotonic_ns, thread_cpu_ns};

const INTERVAL_NS: u64 = 10_000_000;
/// This is the share of a processor, in thousandths, for each group of this many busy processes.
const PER_MILLE: u64 = 24;
const PROCESSES_PER_SHARE: usize = 4;
/// A job that uses all its processors loses every moment that we take, and all its threads wait for the one that we
/// displace. So we take only this share then.
const SATURATED_SHARE: f64 = 0.006;
/// The samples are the only graph of a job that launches nothing, so it keeps the full share for this much such time.
const SATURATED_NS: u64 = 15_000_000_000;
/// The share from `--overhead` applies only after this time, so that a short run still has samples enough.
const UNLIMITED_NS: u64 = 2_000_000_000;
/// The job's use of processors is averaged over about this time, and the cost of a round over about this many.
const LOAD_NS: u64 = 50_000_000;
const COST_ROUNDS: u64 = 6;
/// If a round is later than this, the job has probably been stopped with us, which says nothing of its load.
const MAX_LATENESS_NS: u64 = 25_000_000;
/// A quiet time saves at most this much for a busy one.
const MAX_CREDIT_NS: i64 = 10_000_000;
/// Each debt of this size adds one interval between rounds. Paying a debt at once would leave a hole in the samples.
const DEBT_PER_INTERVAL_NS: u64 = 10_000_000;
const MAX_INTERVALS: u64 = 25;
/// In each round, the threads that take turns get between these two times.
const TURNS_NS: (i64, i64) = (100_000, 1_000_000);
/// At a lowered pace, only one round in this many is a full one.
const FULL_ROUND_EVERY: u64 = 3;

pub struct Budget {
    credit_ns: i64,
    /// Both clocks at the end of the last round.
    monotonic_ns: u64,
    cpu_ns: u64,
    reported_cpu_ns: u64,
    left_for_turns_ns: i64,
    random: u64,
    rounds: u64,
    planned_ns: u64,
    processors: f64,
    /// How many processors the job has used lately.
    load: f64,
    saturated_ns: u64,
    age_ns: u64,
    round_cost_ns: u64,
    /// This is what `--overhead` leaves for sampling.
    max_share: Option<f64>,
    /// A lowered share, and not the debt, sets the pace.
    is_held_back: bool,
}

/// What the job did between two rounds.
#[derive(Clone, Copy, Default)]
pub struct JobUse {
    pub busy_processes: usize,
    pub cpu_ns: u64,
    pub has_launched: bool,
}

impl Budget {
    pub fn new(max_share: Option<f64>) -> Self {
        let (monotonic_ns, cpu_ns) = (monotonic_ns(), thread_cpu_ns());
        Self {
            credit_ns: 0,
            monotonic_ns,
            cpu_ns,
            reported_cpu_ns: cpu_ns,
            left_for_turns_ns: 0,
            random: monotonic_ns | 1,
            rounds: 0,
            planned_ns: INTERVAL_NS,
            processors: std::thread::available_parallelism().map_or(1, usize::from) as f64,
            load: 0.0,
            saturated_ns: 0,
            age_ns: 0,
            round_cost_ns: 0,
            max_share,
            is_held_back: false,
        }
    }

    pub fn begin_round(&mut self) {
        self.rounds += 1;
        // A dear turn is paid for out of the next rounds' turns.
        let owed_ns = self.left_for_turns_ns.clamp(-TURNS_NS.1, 0);
        let spare_ns = if self.is_held_back { 0 } else { self.credit_ns };
        self.left_for_turns_ns = owed_ns + spare_ns.clamp(TURNS_NS.0, TURNS_NS.1);
    }

    /// Whether this round is for main threads alone. They drive the job, so their edges matter most.
    pub fn is_lean(&self) -> bool {
        (self.credit_ns < 0 || self.is_held_back) && !self.rounds.is_multiple_of(FULL_ROUND_EVERY)
    }

    /// Whether the job would lose the time that we take.
    pub fn is_saturated(&self) -> bool {
        self.load > self.processors - 0.5
    }

    /// Does the work of one thread's turn, or returns false if this round has no time left for any.
    pub fn take_turn(&mut self, work: impl FnOnce()) -> bool {
        if self.left_for_turns_ns <= 0 {
            return false;
        }
        let before_ns = thread_cpu_ns();
        work();
        self.left_for_turns_ns -= (thread_cpu_ns() - before_ns) as i64;
        true
    }

    /// Does work that is done once in a run, without slowing the rounds for it. The work says whether there was any.
    pub fn excusing(&mut self, work: impl FnOnce() -> bool) {
        let before_ns = thread_cpu_ns();
        if work() {
            self.cpu_ns += thread_cpu_ns() - before_ns;
        }
    }

    /// Returns how long to wait for the next round.
    pub fn end_round(&mut self, job: JobUse) -> u64 {
        let (now_ns, cpu_ns) = (monotonic_ns(), thread_cpu_ns());
        let elapsed_ns = now_ns - std::mem::replace(&mut self.monotonic_ns, now_ns);
        let used_ns = cpu_ns - std::mem::replace(&mut self.cpu_ns, cpu_ns);
        self.interval_ns(elapsed_ns, used_ns, job)
    }

    fn interval_ns(&mut self, elapsed_ns: u64, used_ns: u64, job: JobUse) -> u64 {
        // Time in which we were held up earns no credit.
        let awake_ns = elapsed_ns.min(self.planned_ns + used_ns);
        if elapsed_ns < awake_ns + MAX_LATENESS_NS {
            self.load += (job.cpu_ns as f64 - self.load * elapsed_ns as f64) / LOAD_NS.max(elapsed_ns) as f64;
        }
        self.age_ns += awake_ns;
        self.saturated_ns += if self.is_saturated() { awake_ns } else { 0 };
        self.round_cost_ns = (self.round_cost_ns * (COST_ROUNDS - 1) + used_ns) / COST_ROUNDS;
        let shares = job.busy_processes.div_ceil(PROCESSES_PER_SHARE).max(1) as u64;
        let max_debt_ns = ((MAX_INTERVALS - 1) * DEBT_PER_INTERVAL_NS) as i64;
        self.credit_ns += (awake_ns * shares * PER_MILLE / 1000) as i64 - used_ns as i64;
        self.credit_ns = self.credit_ns.clamp(-max_debt_ns, MAX_CREDIT_NS);
        let paced_ns = INTERVAL_NS + INTERVAL_NS * self.credit_ns.min(0).unsigned_abs() / DEBT_PER_INTERVAL_NS;
        let held_ns = self.lowered_share(job).map_or(0, |share| (self.round_cost_ns as f64 / share) as u64 / shares);
        self.is_held_back = held_ns > paced_ns;
        let mean_ns = paced_ns.max(held_ns.min(MAX_INTERVALS * INTERVAL_NS));
        // Jitter over a whole interval keeps the rounds out of step even with a program that has their own period.
        self.random = self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        self.planned_ns = mean_ns / 2 + (self.random >> 33) % mean_ns;
        self.planned_ns
    }

    /// Unlike the usual share, this one is kept to at once, and given up at once.
    fn lowered_share(&self, job: JobUse) -> Option<f64> {
        let gives_way = self.is_saturated() && (job.has_launched || self.saturated_ns > SATURATED_NS);
        let max_share = self.max_share.filter(|_| self.age_ns > UNLIMITED_NS);
        max_share.into_iter().chain(gives_way.then_some(SATURATED_SHARE)).reduce(f64::min)
    }

    /// Returns the sampler's time on a processor since the last call.
    pub fn take_used_ns(&mut self) -> u64 {
        let cpu_ns = thread_cpu_ns();
        cpu_ns - std::mem::replace(&mut self.reported_cpu_ns, cpu_ns)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Returns the share of a processor that rounds of this cost take in these seconds of a job.
    /// The job keeps one of the 16 processors busy for each process.
    fn share_in(seconds: Range<f64>, round_ns: u64, job: JobUse, max_share: Option<f64>) -> f64 {
        let (mut budget, mut interval_ns, mut now_ns) = (Budget { processors: 16.0, ..Budget::new(max_share) }, 0, 0);
        let moments = std::iter::repeat_with(|| {
            let elapsed_ns = interval_ns + round_ns;
            let job = JobUse { cpu_ns: elapsed_ns * job.busy_processes as u64, ..job };
            (interval_ns, now_ns) = (budget.interval_ns(elapsed_ns, round_ns, job), now_ns + elapsed_ns);
            now_ns as f64 / 1e9
        });
        let rounds = moments.take_while(|&moment| moment < seconds.end).filter(|it| seconds.contains(it)).count();
        rounds as f64 * round_ns as f64 / 1e9 / (seconds.end - seconds.start)
    }

    fn job(busy_processes: usize) -> JobUse {
        JobUse { busy_processes, ..JobUse::default() }
    }

    const SETTLED: Range<f64> = 200.0..600.0;

    #[test]
    fn cheap_rounds_come_a_hundred_times_a_second() {
        assert!((0.0097..0.0101).contains(&share_in(SETTLED, 100_000, job(1), None)));
    }

    #[test]
    fn dear_rounds_are_spread_out_to_keep_the_share() {
        assert!((0.023..0.025).contains(&share_in(SETTLED, 2_000_000, job(1), None)));
        assert!((0.046..0.050).contains(&share_in(SETTLED, 2_000_000, job(8), None)));
    }

    #[test]
    fn a_job_that_fills_the_machine_loses_less_once_there_are_samples_enough_or_it_has_launched() {
        assert!((0.023..0.025).contains(&share_in(SETTLED, 2_000_000, job(16), None)));
        assert!(share_in(0.2..10.0, 500_000, job(16), None) > 0.04);
        assert!(share_in(0.2..10.0, 500_000, JobUse { has_launched: true, ..job(16) }, None) < 0.026);
    }

    #[test]
    fn a_sampler_that_is_held_back_spends_no_credit_on_turns() {
        for (is_held_back, turns_ns) in [(false, TURNS_NS.1), (true, TURNS_NS.0)] {
            let mut budget = Budget { credit_ns: MAX_CREDIT_NS, is_held_back, ..Budget::new(None) };
            budget.begin_round();
            assert_eq!(budget.left_for_turns_ns, turns_ns);
        }
    }

    #[test]
    fn a_budget_for_the_overhead_lowers_the_share_after_the_start_and_never_raises_it() {
        assert!(share_in(0.0..2.0, 300_000, job(1), Some(0.002)) > 0.02);
        assert!((0.0018..0.0022).contains(&share_in(2.0..60.0, 300_000, job(1), Some(0.002))));
        assert!((0.023..0.025).contains(&share_in(SETTLED, 2_000_000, job(1), Some(0.1))));
    }
}
