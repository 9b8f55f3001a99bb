//! The rows of the tables of ranks, and how collectives add up in them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::matching::Match;
use crate::common::Cover;
use crate::timeline::steps::Breakdown;
use profile::{Collective, Interval};

#[derive(Serialize)]
pub struct Rank<'a> {
    /// `None` for a process that has collectives and no rank.
    pub rank: Option<u32>,
    /// The first of `processes`. It tells apart rows of one rank, here and in the other lists.
    pub process: usize,
    /// Indexes into the profile's, which ran one after another.
    #[serde(skip)]
    pub processes: Vec<usize>,
    pub host: Option<&'a str>,
    pub devices: BTreeSet<RankDevice<'a>>,
    #[serde(flatten)]
    pub time: Split,
    #[serde(flatten)]
    pub exchanges: Exchanges,
    #[serde(flatten)]
    pub lateness: Lateness,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RankDevice<'a> {
    /// Its number in the process.
    pub device: u32,
    pub name: &'a str,
}

#[derive(Serialize)]
pub struct RankStep {
    pub rank: Option<u32>,
    pub process: usize,
    pub step: u64,
    #[serde(flatten)]
    pub time: Split,
    #[serde(flatten)]
    pub exchanges: Exchanges,
}

#[derive(Serialize)]
pub struct RankCollective<'a> {
    pub rank: Option<u32>,
    pub process: usize,
    pub name: &'a str,
    #[serde(flatten)]
    pub exchanges: Exchanges,
}

/// The four parts add up to the total.
#[derive(Clone, Copy, Serialize)]
pub struct Split {
    pub total_ns: u64,
    pub compute_ns: u64,
    pub overlap_ns: u64,
    pub communication_ns: u64,
    pub other_ns: u64,
}

impl From<Breakdown> for Split {
    fn from(Breakdown { total_ns, kernel_ns, overlap_ns, communication_ns, .. }: Breakdown) -> Self {
        let other_ns = total_ns.saturating_sub(kernel_ns).saturating_sub(communication_ns);
        Self { total_ns, compute_ns: kernel_ns.saturating_sub(overlap_ns), overlap_ns, communication_ns, other_ns }
    }
}

/// Sums over some collectives of one rank. Transfer and waiting are the library's own, else from a match in other ranks.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Exchanges {
    pub calls: u64,
    pub unmatched_calls: u64,
    pub bytes: Option<u64>,
    pub collective_ns: u64,
    pub transfer_ns: Option<u64>,
    pub waiting_ns: Option<u64>,
    /// What the library left of the time of those that it split itself.
    pub idle_ns: Option<u64>,
    /// Those that the library split itself.
    #[serde(skip)]
    pub accounted_calls: u64,
    /// Those with neither that nor a match.
    #[serde(skip)]
    pub unsplit_calls: u64,
}

impl Exchanges {
    pub fn matched_calls(&self) -> u64 {
        self.calls - self.unmatched_calls
    }

    pub(super) fn add(&mut self, collective: &Collective, found: Option<Match>) {
        let add = |sum: &mut Option<u64>, more| *sum = sum.iter().copied().chain(more).reduce(u64::saturating_add);
        let duration_ns = collective.span.duration_ns();
        self.calls += 1;
        self.unmatched_calls += u64::from(found.is_none());
        self.collective_ns = self.collective_ns.saturating_add(duration_ns);
        add(&mut self.bytes, collective.bytes);
        // A match takes a wait for a rank that is not among the inputs for transfer.
        let own = collective.traffic.as_ref().map(|traffic| (traffic.transfer_ns, traffic.waiting_ns));
        let split = own.or(found.map(|found| (found.transfer_ns, duration_ns - found.transfer_ns)));
        self.accounted_calls += u64::from(own.is_some());
        self.unsplit_calls += u64::from(split.is_none());
        if let Some((transfer_ns, waiting_ns)) = split {
            add(&mut self.transfer_ns, Some(transfer_ns));
            add(&mut self.waiting_ns, Some(waiting_ns));
            add(&mut self.idle_ns, own.map(|_| duration_ns.saturating_sub(transfer_ns + waiting_ns)));
        }
    }
}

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
    pub(super) fn habitual_delay_ns(&self) -> u64 {
        self.delay_ns.unwrap_or(0).saturating_sub(self.longest_delay_ns)
    }
}
