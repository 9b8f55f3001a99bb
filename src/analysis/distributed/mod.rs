//! What the ranks of a run spent on computing, on communicating and on waiting for each other.

mod lateness;
mod links;
mod matching;
mod members;
mod peers;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use self::lateness::{LateRank, Lateness};
pub use self::links::RankLink;
use self::matching::Match;
use self::members::{Member, members};
use super::steps::{Breakdown, Owners};
use super::study::Study;
use profile::{Collective, StepMark};

#[derive(Serialize)]
pub struct Distributed<'a> {
    pub ranks: Vec<Rank<'a>>,
    /// By rank, then by time.
    pub steps: Vec<RankStep>,
    /// By rank, then most time first.
    pub collectives: Vec<RankCollective<'a>>,
    /// By rank. `None` without any, and under the flags that choose work, which collectives do not follow.
    pub links: Option<Vec<RankLink<'a>>>,
    pub late_rank: Option<LateRank>,
}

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

    fn add(&mut self, collective: &Collective, found: Option<Match>) {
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

impl<'a> Distributed<'a> {
    /// `None` if no process has a rank or a collective.
    pub fn of(study: &'a Study) -> Option<Self> {
        let profile = &study.profile;
        let members = members(study);
        let matches = matching::matches(study, &members);
        let mut devices = vec![Vec::new(); profile.processes.len()];
        for device in study.devices.iter().map(|used| &profile.devices[used.device]) {
            devices[device.process].push(device);
        }

        let (mut ranks, mut steps, mut collectives) = (Vec::new(), Vec::new(), Vec::new());
        for &Member { rank, ref processes } in &members {
            let first = processes[0];
            let (mut exchanges, mut by_name) = (Exchanges::default(), BTreeMap::<_, Exchanges>::new());
            let mut lateness = Lateness::default();
            for &process in processes {
                let own = &profile.processes[process].timeline.collectives;
                for (collective, &found) in own.iter().zip(&matches[process]) {
                    exchanges.add(collective, found);
                    by_name.entry(&*collective.name).or_default().add(collective, found);
                }
                lateness.add(own, &matches[process]);
                steps.extend(steps_of(study, process, first, &matches[process]));
            }
            collectives.extend(by_name.into_iter().map(|(name, exchanges)| RankCollective {
                rank,
                process: first,
                name,
                exchanges,
            }));
            let devices = processes.iter().flat_map(|&process| &devices[process]);
            ranks.push(Rank {
                rank,
                process: first,
                processes: processes.clone(),
                host: processes.iter().find_map(|&process| profile.processes[process].host.as_deref()),
                devices: devices.map(|device| RankDevice { device: device.ordinal, name: &device.name }).collect(),
                time: processes.iter().map(|&process| study.periods[process].breakdown).sum::<Breakdown>().into(),
                exchanges,
                lateness,
            });
        }
        collectives.sort_by_key(|row| (row.rank, row.process, Reverse(row.exchanges.collective_ns)));
        let links = members.iter().flat_map(|member| links::of_rank(profile, member.rank, &member.processes));
        let links = Some(Vec::from_iter(links)).filter(|links| !links.is_empty() && !study.selection.narrows_work());
        (!ranks.is_empty()).then(|| Self {
            late_rank: LateRank::among(&ranks, profile, &matches),
            ranks,
            steps,
            collectives,
            links,
        })
    }
}

/// `first` is the process that stands for its row.
fn steps_of(study: &Study, process: usize, first: usize, matches: &[Option<Match>]) -> Vec<RankStep> {
    let (steps, process) = (study.steps_of(process), &study.profile.processes[process]);
    let rows = steps.iter().map(|step| RankStep {
        rank: process.rank,
        process: first,
        step: step.mark.number,
        time: step.breakdown.into(),
        exchanges: Exchanges::default(),
    });
    let mut rows: Vec<_> = rows.collect();
    // A collective has no thread.
    let owners = Owners::of(&Vec::from_iter(steps.iter().map(|step| StepMark { thread: None, ..step.mark })));
    for (collective, &found) in process.timeline.collectives.iter().zip(matches) {
        if let Some(step) = owners.at(collective.call_ns, None) {
            rows[step].exchanges.add(collective, found);
        }
    }
    rows
}
