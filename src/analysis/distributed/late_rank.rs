//! Which rank the others wait for. A collective ends in all ranks at once, so the last to arrive has the shortest span.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::matching::Match;
use super::rows::{Lateness, Rank};
use profile::Profile;

/// How many times the delay of any other rank the late one's must be.
const MIN_LEAD: u64 = 3;
/// A delay that is a smaller share of the rank's time is jitter.
const MIN_SHARE_OF_TIME: f64 = 0.05;

#[derive(Clone, Copy, Serialize)]
pub struct LateRank {
    pub rank: Option<u32>,
    /// As in its row.
    pub process: usize,
    pub late_calls: u64,
    pub matched_calls: u64,
    pub delay_ns: u64,
}

impl LateRank {
    /// A rank is held against the others in the collectives that it has a part in, as another group may have a late rank too.
    pub(super) fn among(ranks: &[Rank], profile: &Profile, matches: &[Vec<Option<Match>>]) -> Option<Self> {
        let latest = ranks.iter().max_by_key(|rank| rank.lateness.habitual_delay_ns())?;
        let delay_ns = latest.lateness.habitual_delay_ns();
        let shared = latest.processes.iter().flat_map(|&process| matches[process].iter().flatten());
        let shared = FxHashSet::from_iter(shared.map(|found| found.call));
        let rival_delay_ns = |other: &Rank| {
            let mut lateness = Lateness::default();
            for &process in &other.processes {
                let own = matches[process].iter().map(|found| found.filter(|found| shared.contains(&found.call)));
                lateness.add(&profile.processes[process].timeline.collectives, &Vec::from_iter(own));
            }
            lateness.habitual_delay_ns()
        };
        let mut others = ranks.iter().filter(|other| other.process != latest.process);
        let is_clear = delay_ns as f64 > latest.time.total_ns as f64 * MIN_SHARE_OF_TIME
            && others.all(|other| rival_delay_ns(other) <= delay_ns / MIN_LEAD);
        is_clear.then_some(Self {
            rank: latest.rank,
            process: latest.process,
            late_calls: latest.lateness.late_calls?,
            matched_calls: latest.exchanges.matched_calls(),
            delay_ns: latest.lateness.delay_ns?,
        })
    }
}
