//! Paces the rounds, so that the sampler keeps to a share of one processor.

use guest::clock::{monotonic_ns, thread_cpu_ns};

const INTERVAL_NS: u64 = 10_000_000;
/// This is the share of a processor, in thousandths, for each group of this many busy processes.
const PER_MILLE: u64 = 24;
const PROCESSES_PER_SHARE: usize = 4;
/// A job that uses all its processors loses every moment that we take, and all its threads wait for the one that we
/// displace. Once it has done so for this long, there are samples enough, and we take this share while it goes on.
const SATURATED_NS: u64 = 15_000_000_000;
const SATURATED_PER_MILLE: u64 = 6;
/// The job's use of processors is averaged over about this time.
const LOAD_NS: f64 = 500e6;
/// A quiet time saves at most this much for a busy one.
const MAX_CREDIT_NS: i64 = 10_000_000;
/// Each debt of this size adds one interval between rounds. Paying a debt at once would leave a hole in the samples.
const DEBT_PER_INTERVAL_NS: u64 = 10_000_000;
const MAX_INTERVALS: u64 = 25;
/// In each round, the threads that take turns get between these two times.
const TURNS_NS: (i64, i64) = (100_000, 1_000_000);
/// In debt, only one round in this many is a full one.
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
}

/// What the job did between two rounds.
#[derive(Clone, Copy, Default)]
pub struct JobUse {
    pub busy_processes: usize,
    pub cpu_ns: u64,
}

impl Budget {
    pub fn new() -> Self {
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
        }
    }

    pub fn begin_round(&mut self) {
        self.rounds += 1;
        // A dear turn is paid for out of the next rounds' turns.
        let owed_ns = self.left_for_turns_ns.clamp(-TURNS_NS.1, 0);
        self.left_for_turns_ns = owed_ns + self.credit_ns.clamp(TURNS_NS.0, TURNS_NS.1);
    }

    /// Whether this round is for main threads alone. They drive the job, so their edges matter most.
    pub fn is_lean(&self) -> bool {
        self.credit_ns < 0 && !self.rounds.is_multiple_of(FULL_ROUND_EVERY)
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
            self.credit_ns += (thread_cpu_ns() - before_ns) as i64;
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
        self.load += (job.cpu_ns as f64 - self.load * elapsed_ns as f64) / LOAD_NS.max(elapsed_ns as f64);
        // Time in which we were held up earns no credit.
        let elapsed_ns = elapsed_ns.min(self.planned_ns + used_ns);
        let is_saturated = self.load > self.processors - 0.5;
        self.saturated_ns += if is_saturated { elapsed_ns } else { 0 };
        let per_mille = if is_saturated && self.saturated_ns > SATURATED_NS { SATURATED_PER_MILLE } else { PER_MILLE };
        let shares = job.busy_processes.div_ceil(PROCESSES_PER_SHARE).max(1) as u64;
        let max_debt_ns = ((MAX_INTERVALS - 1) * DEBT_PER_INTERVAL_NS) as i64;
        self.credit_ns += (elapsed_ns * shares * per_mille / 1000) as i64 - used_ns as i64;
        self.credit_ns = self.credit_ns.clamp(-max_debt_ns, MAX_CREDIT_NS);
        let mean_ns = INTERVAL_NS + INTERVAL_NS * self.credit_ns.min(0).unsigned_abs() / DEBT_PER_INTERVAL_NS;
        // Jitter over a whole interval keeps the rounds out of step even with a program that has their own period.
        self.random = self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        self.planned_ns = mean_ns / 2 + (self.random >> 33) % mean_ns;
        self.planned_ns
    }

    /// Returns the sampler's time on a processor since the last call.
    pub fn take_used_ns(&mut self) -> u64 {
        let cpu_ns = thread_cpu_ns();
        cpu_ns - std::mem::replace(&mut self.reported_cpu_ns, cpu_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the rounds in a second, and the share of a processor, once the pace has settled.
    /// The job keeps one of the 16 processors busy for each process.
    fn settled(round_ns: u64, busy_processes: usize) -> (f64, f64) {
        let (mut budget, mut interval_ns) = (Budget { processors: 16.0, ..Budget::new() }, 0);
        let times_ns = Vec::from_iter((0..4000).map(|_| {
            let job = JobUse { busy_processes, cpu_ns: (interval_ns + round_ns) * busy_processes as u64 };
            interval_ns = budget.interval_ns(interval_ns + round_ns, round_ns, job);
            interval_ns + round_ns
        }));
        let mean_ns = times_ns[2000..].iter().sum::<u64>() as f64 / 2000.0;
        (1e9 / mean_ns, round_ns as f64 / mean_ns)
    }

    #[test]
    fn cheap_rounds_come_a_hundred_times_a_second() {
        assert!((97.0..101.0).contains(&settled(100_000, 1).0));
    }

    #[test]
    fn dear_rounds_are_spread_out_to_keep_the_share() {
        assert!((0.023..0.025).contains(&settled(2_000_000, 1).1));
        assert!((0.046..0.050).contains(&settled(2_000_000, 8).1));
    }

    #[test]
    fn a_job_that_fills_the_machine_loses_less_once_there_are_samples_enough() {
        assert!((0.023..0.025).contains(&settled(2_000_000, 16).1));
    }
}
