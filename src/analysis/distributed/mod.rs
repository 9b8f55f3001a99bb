//! What the ranks of a run spent on computing, on communicating and on waiting for each other.

mod late_rank;
mod links;
mod matching;
mod members;
mod peers;
mod rows;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

pub use self::late_rank::LateRank;
pub use self::links::RankLink;
use self::matching::Match;
use self::members::{Member, members};
pub use self::rows::*;
use crate::study::Study;
use crate::timeline::steps::{Breakdown, Owners};
use profile::StepMark;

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
