//! Which rank the others wait for. A collective ends in all ranks at once, so the last to arrive has the shortest span.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::Rank;
use super::matching::Match;
use crate::cover::Cover;
use profile::{Collective, Interval, Profile};

/// How many times the delay of any other rank the late one's must be.
const MIN_LEAD: u64 = 3;
/// A delay that is a smaller share of the rank's time is jitter.
const MIN_SHARE_OF_TIME: f64 = 0.05;

/// `None` where none of the rank's collectives was matched.
#[derive(Default, Serialize)]
pub struct Lateness {
    /// The collectives at which it arrived last.
    pub late_calls: Option<u64>,
    /// How long all the other ranks waited for it alone. Waits that overlap count once.
    pub delay_ns: Option<u64>,
    #[serde(skip)]
    longest_delay_ns: u64,
}

impl Lateness {
    /// Takes those of one process.
    pub(super) fn add(&mut self, collectives: &[Collective], matches: &[Option<Match>]) {
        let Some(latest_ns) = collectives.iter().map(|collective| collective.span.start_ns).max() else { return };
        // The others waited just before it arrived. Time runs backwards here, as that may be before its timeline began.
        let delays = collectives.iter().zip(matches).filter_map(|(collective, found)| {
            Some(Interval::lasting(latest_ns - collective.span.start_ns, found.as_ref()?.delay_ns))
        });
        let Some(longest_ns) = delays.clone().map(Interval::duration_ns).max() else { return };
        self.longest_delay_ns = self.longest_delay_ns.max(longest_ns);
        *self.late_calls.get_or_insert(0) += delays.clone().filter(|delay| delay.duration_ns() > 0).count() as u64;
        self.delay_ns = Some(self.delay_ns.unwrap_or(0).saturating_add(Cover::from_iter(delays).total_ns()));
    }

    /// Without the longest, since some rank is always the last to start up.
    fn habitual_delay_ns(&self) -> u64 {
        self.delay_ns.unwrap_or(0).saturating_sub(self.longest_delay_ns)
    }
}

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
