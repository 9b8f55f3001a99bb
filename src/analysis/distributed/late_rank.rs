//! Finds the rank that the others wait for. All ranks leave a collective together, so the last has the shortest span.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::matching::Match;
use super::rows::{Lateness, Rank};
use profile::Profile;

/// The late rank's delay must be this many times that of any other rank.
const MIN_RATIO: u64 = 3;
/// A delay below this share of the rank's time is jitter.
const MIN_SHARE_OF_TIME: f64 = 0.05;

#[derive(Clone, Copy, Serialize)]
pub struct LateRank {
    pub rank: Option<u32>,
    /// This equals [`Rank::process`].
    pub process: usize,
    pub late_calls: u64,
    pub matched_calls: u64,
    pub delay_ns: u64,
}

impl LateRank {
    /// Compares the latest rank with the others only in collectives that it joins: another group may be late too.
    pub(super) fn among(ranks: &[Rank], profile: &Profile, matches: &[Vec<Option<Match>>]) -> Option<Self> {
        let latest = ranks.iter().max_by_key(|rank| rank.lateness.recurring_delay_ns())?;
        let delay_ns = latest.lateness.recurring_delay_ns();
        let shared = latest.processes.iter().flat_map(|&process| matches[process].iter().flatten());
        let shared = FxHashSet::from_iter(shared.map(|found| found.call));
        let rival_delay_ns = |other: &Rank| {
            let mut lateness = Lateness::default();
            for &process in &other.processes {
                let own = matches[process].iter().map(|found| found.filter(|found| shared.contains(&found.call)));
                lateness.add(&profile.processes[process].timeline.collectives, &Vec::from_iter(own));
            }
            lateness.recurring_delay_ns()
        };
        let mut others = ranks.iter().filter(|other| other.process != latest.process);
        let is_clear = delay_ns as f64 > latest.time.total_ns as f64 * MIN_SHARE_OF_TIME
            && others.all(|other| rival_delay_ns(other) <= delay_ns / MIN_RATIO);
        is_clear.then_some(Self {
            rank: latest.rank,
            process: latest.process,
            late_calls: latest.lateness.late_calls?,
            matched_calls: latest.stats.matched_calls(),
            delay_ns: latest.lateness.delay_ns?,
        })
    }
}
