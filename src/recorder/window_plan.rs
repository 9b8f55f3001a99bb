//! Chooses how long the windows of `--overhead` are, how far apart, and where.
//!
//! Lengths are powers of two, on the wall clock, and the choice follows from the time alone. So the ranks of a job, which
//! wait for each other, are slowed at the same moments, and a rank with fewer windows has them among those of the others.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// That is 34 ms. Shorter windows would go mostly on switching.
const SHORTEST_WINDOW_NS: u64 = 1 << 25;
const SHORTEST_LEAD_NS: u64 = 1_000_000;
const LONGEST_LEAD_NS: u64 = 20_000_000_000;
const MAX_WINDOWS_IN_A_CYCLE: f64 = 4096.0;
/// This much is recorded whole and for free, so a short run stays exact. Its first half has the costs that come only once.
const WARM_UP_NS: u64 = 1_000_000_000;
/// A process saves up the budget of at most this much time.
const MAX_SAVED_NS: f64 = 10e9;
/// Operators that have this share of the time between them may be longer than the lead-in.
const UNCOVERED_SHARE: f64 = 0.02;
/// A few long operators are those of a program's start.
const MIN_CALLS: f64 = 4.0;

/// The time in outermost operators, by the number of bits in their durations.
#[derive(Clone)]
pub struct Lengths([f64; u64::BITS as usize + 1]);

impl Default for Lengths {
    fn default() -> Self {
        Self([0.0; _])
    }
}

impl Lengths {
    #[inline]
    pub fn add(&mut self, duration_ns: u64) {
        self.0[(u64::BITS - duration_ns.leading_zeros()) as usize] += duration_ns as f64;
    }

    /// Returns a duration that nearly all of the time is in shorter operators than.
    fn bound_ns(&self) -> u64 {
        let (uncovered_ns, mut longer_ns) = (self.0.iter().sum::<f64>() * UNCOVERED_SHARE, 0.0);
        let matters = |&bits: &usize| {
            longer_ns += self.0[bits];
            longer_ns > uncovered_ns && self.0[bits] >= MIN_CALLS * (1_u64 << bits) as f64
        };
        (0..u64::BITS as usize).rev().find(matters).map_or(0, |bits| 1 << bits)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cycle {
    /// The window stands for this time. If it fills it, the recording goes on without a break.
    pub covered_ns: Range<u64>,
    pub window_ns: Range<u64>,
    /// Operators are followed for this long before the window, so that it sees those that are under way as it opens.
    pub lead_ns: u64,
}

pub struct Planner {
    /// The budget, as a share of the time.
    share: f64,
    age_ns: u64,
    /// What may still be spent. It is negative while there is a debt.
    balance_ns: f64,
    /// The cost of recording and the time awake, with the older windows fading.
    cost_ns: f64,
    awake_ns: f64,
    lengths: Lengths,
    pub step_ns: u64,
}

impl Planner {
    pub fn new(share: f64) -> Self {
        Self { share, age_ns: 0, balance_ns: 0.0, cost_ns: 0.0, awake_ns: 0.0, lengths: Lengths::default(), step_ns: 0 }
    }

    pub fn spend(&mut self, cost_ns: u64, awake_ns: u64, elapsed_ns: u64) {
        let age_ns = self.age_ns;
        self.age_ns += elapsed_ns;
        if age_ns >= WARM_UP_NS / 2 {
            let kept = 1.0 / (1.0 + awake_ns as f64 / (4 * self.window_ns()) as f64);
            self.cost_ns = self.cost_ns * kept + cost_ns as f64;
            self.awake_ns = self.awake_ns * kept + awake_ns as f64;
        }
        if age_ns >= WARM_UP_NS {
            let earned_ns = self.share * elapsed_ns as f64;
            self.balance_ns = (self.balance_ns + earned_ns - cost_ns as f64).min(self.share * MAX_SAVED_NS);
        }
    }

    /// `weight` is that of the window that saw them, and `kept` the share of the earlier ones that still counts.
    pub fn add_lengths(&mut self, lengths: &Lengths, weight: f64, kept: f64) {
        self.lengths.0.iter_mut().zip(lengths.0).for_each(|(all_ns, ns)| *all_ns = *all_ns * kept + ns * weight);
    }

    /// A whole step comes first, so that a backward pass in the window has had its forward pass seen.
    fn lead_ns(&self) -> u64 {
        self.lengths
            .bound_ns()
            .max(self.step_ns.saturating_add(self.step_ns / 4))
            .clamp(SHORTEST_LEAD_NS, LONGEST_LEAD_NS)
    }

    fn window_ns(&self) -> u64 {
        (2 * self.lead_ns()).max(SHORTEST_WINDOW_NS).next_power_of_two()
    }

    /// Returns the next cycle, or `None` if the budget allows recording all the time. Times are since 1970.
    pub fn cycle_from(&self, start_ns: u64) -> Option<Cycle> {
        let (lead_ns, window_ns) = (self.lead_ns(), self.window_ns());
        // A part of the balance is used up or paid back in each cycle.
        let cycle_for = |awake_ns: u64| {
            let cost_ns = self.cost_ns / self.awake_ns.max(1.0) * awake_ns as f64;
            (cost_ns - self.balance_ns / 4.0) / self.share / window_ns as f64
        };
        (self.age_ns >= WARM_UP_NS && cycle_for(window_ns) > 1.0).then_some(())?;
        let windows = cycle_for(window_ns + lead_ns).clamp(2.0, MAX_WINDOWS_IN_A_CYCLE);
        let cycle_ns = window_ns << ((windows * std::f64::consts::SQRT_2) as u64).ilog2();
        let first_ns = start_ns / cycle_ns * cycle_ns;
        let mut candidates = [first_ns, first_ns + cycle_ns].into_iter().map(|block_ns| {
            let opens_ns = window_in(block_ns, cycle_ns, window_ns);
            Cycle { covered_ns: start_ns..block_ns + cycle_ns, window_ns: opens_ns..opens_ns + window_ns, lead_ns }
        });
        candidates.find(|cycle| cycle.window_ns.start >= start_ns)
    }
}

/// Takes one half of the time at random, and again, until a window is left.
fn window_in(mut start_ns: u64, mut length_ns: u64, window_ns: u64) -> u64 {
    while length_ns > window_ns {
        length_ns /= 2;
        start_ns += length_ns * (xxh3_64_with_seed(&start_ns.to_le_bytes(), length_ns) & 1);
    }
    start_ns
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_NS: u64 = 1_800_000_000_000_000_000;
    const HOUR_NS: u64 = 3_600_000_000_000;

    /// Runs a program for an hour, on which recording costs `cost` of the time awake. Returns the share spent.
    fn spent(budget: f64, cost: f64, step_ns: u64) -> f64 {
        let (mut planner, mut now_ns, mut spent_ns) = (Planner { step_ns, ..Planner::new(budget) }, NOW_NS, 0);
        while now_ns < NOW_NS + HOUR_NS {
            let (awake_ns, end_ns) = planner.cycle_from(now_ns).map_or((50_000_000, now_ns + 50_000_000), |cycle| {
                assert!(cycle.covered_ns.start <= cycle.window_ns.start && cycle.window_ns.end <= cycle.covered_ns.end);
                assert!(cycle.window_ns.end - cycle.window_ns.start >= 2 * step_ns);
                (cycle.window_ns.end - cycle.window_ns.start + cycle.lead_ns, cycle.covered_ns.end)
            });
            let cost_ns = (awake_ns as f64 * cost) as u64;
            planner.spend(cost_ns, awake_ns, end_ns - now_ns);
            (now_ns, spent_ns) = (end_ns, spent_ns + cost_ns);
        }
        spent_ns as f64 / (now_ns - NOW_NS) as f64
    }

    #[test]
    fn the_budget_is_used_and_kept() {
        for (budget, cost, step_ns) in [(0.01, 0.3, 0), (0.01, 0.013, 0), (0.001, 1.0, 0), (0.05, 0.3, 400_000_000)] {
            let share = spent(budget, cost, step_ns) / budget;
            assert!((0.9..1.02 + cost / budget / 3600.0).contains(&share), "{budget} {cost}: {share}");
        }
    }

    #[test]
    fn a_program_that_is_cheap_to_record_is_recorded_all_the_time() {
        assert_eq!(spent(0.01, 0.008, 0), 0.008);
    }

    #[test]
    fn windows_lie_evenly_and_the_rarer_ones_are_among_the_commoner() {
        let mut counts = [0; 8];
        for block in 0..8000 {
            let rare_ns = window_in(block << 28, 1 << 28, 1 << 25);
            counts[(rare_ns >> 25) as usize % 8] += 1;
            assert_eq!(window_in(rare_ns >> 27 << 27, 1 << 27, 1 << 25), rare_ns);
        }
        assert!(counts.iter().all(|count| (900..1100).contains(count)), "{counts:?}");
    }

    #[test]
    fn the_lead_in_outlasts_the_operators_that_matter() {
        let lead_ns = |calls: &[(u64, u64)]| {
            let (mut planner, mut lengths) = (Planner::new(0.01), Lengths::default());
            calls.iter().for_each(|&(count, ns)| (0..count).for_each(|_| lengths.add(ns)));
            planner.add_lengths(&lengths, 1.0, 1.0);
            planner.lead_ns()
        };
        assert_eq!(lead_ns(&[(100_000, 10_000), (10, 100_000_000)]), 1 << 27);
        assert_eq!(lead_ns(&[(100_000, 10_000), (1, 500_000_000)]), SHORTEST_LEAD_NS);
        assert_eq!(lead_ns(&[(1_000_000, 100_000), (10, 100_000_000)]), SHORTEST_LEAD_NS);
    }
}
