//! Measures what the ranks of a run spent on computing, on communicating and on waiting for each other.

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
use crate::timeline::steps::{Breakdown, StepIndex};
use profile::StepMark;

#[derive(Serialize)]
pub struct Distributed<'a> {
    pub ranks: Vec<Rank<'a>>,
    /// These are sorted by rank, then by time.
    pub steps: Vec<RankStep>,
    /// These are sorted by rank, then with the most time first.
    pub collectives: Vec<RankCollective<'a>>,
    /// This is `None` if no link is known, and under flags such as `--kernel`, which do not filter collectives.
    pub links: Option<Vec<RankLink<'a>>>,
    pub late_rank: Option<LateRank>,
}

impl<'a> Distributed<'a> {
    /// Returns `None` if no process has a rank or a collective.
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
            let (mut stats, mut by_name) = (CollectiveStats::default(), BTreeMap::<_, CollectiveStats>::new());
            let mut lateness = Lateness::default();
            for &process in processes {
                let own = &profile.processes[process].timeline.collectives;
                for (collective, &found) in own.iter().zip(&matches[process]) {
                    stats.add(collective, found);
                    by_name.entry(&*collective.name).or_default().add(collective, found);
                }
                lateness.add(own, &matches[process]);
                steps.extend(steps_of(study, process, first, &matches[process]));
            }
            let collective_row = |(name, stats)| RankCollective { rank, process: first, name, stats };
            collectives.extend(by_name.into_iter().map(collective_row));
            let devices = processes.iter().flat_map(|&process| &devices[process]);
            ranks.push(Rank {
                rank,
                process: first,
                processes: processes.clone(),
                host: processes.iter().find_map(|&process| profile.processes[process].host.as_deref()),
                devices: devices.map(|device| RankDevice { device: device.ordinal, name: &device.name }).collect(),
                time: processes.iter().map(|&process| study.periods[process].breakdown).sum::<Breakdown>().into(),
                stats,
                lateness,
            });
        }
        collectives.sort_by_key(|row| (row.rank, row.process, Reverse(row.stats.collective_ns)));
        let links = members.iter().flat_map(|member| links::of_rank(profile, member.rank, &member.processes));
        let links = Some(Vec::from_iter(links)).filter(|links| !links.is_empty() && !study.selection.narrows_work());
        let late_rank = LateRank::among(&ranks, profile, &matches);
        (!ranks.is_empty()).then_some(Self { ranks, steps, collectives, links, late_rank })
    }
}

/// Returns the steps of one process. `first` is the process that identifies its rank's row.
fn steps_of(study: &Study, process: usize, first: usize, matches: &[Option<Match>]) -> Vec<RankStep> {
    let (steps, process) = (study.steps_of(process), &study.profile.processes[process]);
    let rows = steps.iter().map(|step| RankStep {
        rank: process.rank,
        process: first,
        step: step.mark.number,
        time: step.breakdown.into(),
        stats: CollectiveStats::default(),
    });
    let mut rows: Vec<_> = rows.collect();
    // A collective has no thread, so the steps' threads are ignored.
    let step_index = StepIndex::of(&Vec::from_iter(steps.iter().map(|step| StepMark { thread: None, ..step.mark })));
    for (collective, &found) in process.timeline.collectives.iter().zip(matches) {
        if let Some(step) = step_index.at(collective.call_ns, None) {
            rows[step].stats.add(collective, found);
        }
    }
    rows
}
