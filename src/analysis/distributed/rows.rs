//! Defines the rows of the tables of ranks, and how collectives add up in them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::matching::Match;
use crate::common::{IntervalSet, add_measured, add_to};
use crate::timeline::steps::Breakdown;
use profile::{Collective, Interval};

#[derive(Serialize)]
pub struct Rank<'a> {
    /// This is `None` for a process that has collectives and no rank.
    pub rank: Option<u32>,
    /// This is the first of `processes`. It tells apart the rows of one rank, here and in the other lists.
    pub process: usize,
    /// These index the profile's processes, which ran one after another.
    #[serde(skip)]
    pub processes: Vec<usize>,
    pub host: Option<&'a str>,
    pub devices: BTreeSet<RankDevice<'a>>,
    #[serde(flatten)]
    pub time: TimeSplit,
    #[serde(flatten)]
    pub stats: CollectiveStats,
    #[serde(flatten)]
    pub lateness: Lateness,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RankDevice<'a> {
    /// This is the device's ordinal in its process.
    pub device: u32,
    pub name: &'a str,
}

#[derive(Serialize)]
pub struct RankStep {
    pub rank: Option<u32>,
    pub process: usize,
    pub step: u64,
    #[serde(flatten)]
    pub time: TimeSplit,
    #[serde(flatten)]
    pub stats: CollectiveStats,
}

#[derive(Serialize)]
pub struct RankCollective<'a> {
    pub rank: Option<u32>,
    pub process: usize,
    pub name: &'a str,
    #[serde(flatten)]
    pub stats: CollectiveStats,
}

/// The four parts add up to the total.
#[derive(Clone, Copy, Serialize)]
pub struct TimeSplit {
    pub total_ns: u64,
    pub compute_ns: u64,
    pub overlap_ns: u64,
    pub communication_ns: u64,
    pub other_ns: u64,
}

impl From<Breakdown> for TimeSplit {
    fn from(Breakdown { total_ns, kernel_ns, overlap_ns, communication_ns, .. }: Breakdown) -> Self {
        let other_ns = total_ns.saturating_sub(kernel_ns).saturating_sub(communication_ns);
        Self { total_ns, compute_ns: kernel_ns.saturating_sub(overlap_ns), overlap_ns, communication_ns, other_ns }
    }
}

/// Sums collectives of one rank. Transfer and waiting come from the library if it reports them, or else from a match.
#[derive(Clone, Copy, Default, Serialize)]
pub struct CollectiveStats {
    pub calls: u64,
    pub unmatched_calls: u64,
    pub bytes: Option<u64>,
    pub collective_ns: u64,
    pub transfer_ns: Option<u64>,
    pub waiting_ns: Option<u64>,
    /// The library counted this time as neither transfer nor waiting.
    pub idle_ns: Option<u64>,
    /// The library itself reported transfer and waiting for this many calls.
    #[serde(skip)]
    pub accounted_calls: u64,
    /// This many calls have neither the library's figures nor a match.
    #[serde(skip)]
    pub unsplit_calls: u64,
}

impl CollectiveStats {
    pub fn matched_calls(&self) -> u64 {
        self.calls - self.unmatched_calls
    }

    pub(super) fn add(&mut self, collective: &Collective, found: Option<Match>) {
        let duration_ns = collective.span.duration_ns();
        self.calls += 1;
        self.unmatched_calls += u64::from(found.is_none());
        add_to(&mut self.collective_ns, duration_ns);
        add_measured(&mut self.bytes, collective.bytes);
        // The library's figures win, because a match counts a wait for a rank that is not in the input as transfer.
        let own = collective.traffic.as_ref().map(|traffic| (traffic.transfer_ns, traffic.waiting_ns));
        let split = own.or(found.map(|found| (found.transfer_ns, duration_ns - found.transfer_ns)));
        self.accounted_calls += u64::from(own.is_some());
        self.unsplit_calls += u64::from(split.is_none());
        if let Some((transfer_ns, waiting_ns)) = split {
            add_measured(&mut self.transfer_ns, Some(transfer_ns));
            add_measured(&mut self.waiting_ns, Some(waiting_ns));
            add_measured(&mut self.idle_ns, own.map(|_| duration_ns.saturating_sub(transfer_ns + waiting_ns)));
        }
    }
}

/// The figures are `None` if none of the rank's collectives was matched.
#[derive(Default, Serialize)]
pub struct Lateness {
    /// This counts the collectives at which the rank arrived last.
    pub late_calls: Option<u64>,
    /// All other ranks waited this long for this rank alone. Overlapping waits count once.
    pub delay_ns: Option<u64>,
    #[serde(skip)]
    longest_delay_ns: u64,
}

impl Lateness {
    /// Adds the collectives of one process.
    pub(super) fn add(&mut self, collectives: &[Collective], matches: &[Option<Match>]) {
        let Some(latest_ns) = collectives.iter().map(|collective| collective.span.start_ns).max() else { return };
        // A delay precedes the rank's arrival, perhaps even its timeline. Time is mirrored here to stay unsigned.
        let delays = collectives.iter().zip(matches).filter_map(|(collective, found)| {
            Some(Interval::lasting(latest_ns - collective.span.start_ns, found.as_ref()?.delay_ns))
        });
        let Some(longest_ns) = delays.clone().map(Interval::duration_ns).max() else { return };
        self.longest_delay_ns = self.longest_delay_ns.max(longest_ns);
        *self.late_calls.get_or_insert(0) += delays.clone().filter(|delay| delay.duration_ns() > 0).count() as u64;
        add_measured(&mut self.delay_ns, Some(IntervalSet::from_iter(delays).total_ns()));
    }

    /// Returns the delay without its longest part, because some rank is always the last to start up.
    pub(super) fn recurring_delay_ns(&self) -> u64 {
        self.delay_ns.unwrap_or(0).saturating_sub(self.longest_delay_ns)
    }
}
