//! Adds up the summary that is printed at the end of a run, from batches.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::common::add_to;
use crate::timeline::slowest_steps::slowest_steps;
use crate::timeline::steps::Breakdown;
use crate::totals::host::HostTotals;
use crate::totals::operators::{self, OperatorCost};
use crate::totals::parked::parked;
use crate::totals::summary::WorkTotals;
use crate::totals::unfinished::{UnfinishedRow, unfinished};
use profile::{Process, Profile, StreamedTimeline};

pub struct SlowStep {
    pub number: u64,
    pub breakdown: Breakdown,
    pub rank: Option<u32>,
    pub pid: Option<u32>,
}

#[derive(Default)]
pub struct RunSummary {
    /// Each table lists this many rows.
    pub rows: usize,
    /// This counts the rows and stacks of all batches.
    pub records: usize,
    pub processes: u64,
    pub work: WorkTotals,
    /// This is empty in a run that has launches.
    pub host: HostTotals,
    operators: BTreeMap<String, OperatorCost>,
    pub unfinished: usize,
    pub oldest_unfinished: Vec<UnfinishedRow>,
    pub steps: usize,
    /// The timeline holds only the last steps of the run.
    pub has_partial_timeline: bool,
    pub is_scaled: bool,
    pub slowest_steps: Vec<SlowStep>,
}

impl RunSummary {
    pub fn new(rows: usize) -> Self {
        Self { rows, ..Self::default() }
    }

    pub fn add(&mut self, batch: &Profile) {
        add_to(&mut self.processes, batch.process_count());
        self.records += batch.launches.len() + batch.operators.len() + batch.sampled.len() + batch.stacks.count();
        self.is_scaled |= batch.quality.scaling.is_some();
        self.work.add(batch);
        self.host.add(batch, &parked(batch));
        for (name, cost) in operators::sums(batch, |operator| &*operator.name) {
            self.operators.entry(name.into()).or_default().add(cost);
        }
        self.unfinished += batch.unfinished.len();
        self.oldest_unfinished.extend(unfinished(batch));
        self.oldest_unfinished.sort_by_key(|row| Reverse(row.elapsed_ns));
        self.oldest_unfinished.truncate(self.rows);
    }

    pub fn add_steps(&mut self, &Process { rank, pid, .. }: &Process, timeline: &dyn StreamedTimeline) {
        self.has_partial_timeline |= !timeline.is_whole();
        self.steps += timeline.steps().len();
        let steps = slowest_steps(timeline, self.rows).into_iter();
        self.slowest_steps.extend(steps.map(|(number, breakdown)| SlowStep { number, breakdown, rank, pid }));
        self.slowest_steps.sort_by_key(|step| Reverse(step.breakdown.total_ns));
        self.slowest_steps.truncate(self.rows);
    }

    /// Returns the cost of each operator, with the most device time first.
    pub fn operators(&self) -> Vec<(&str, OperatorCost)> {
        operators::ranked(self.operators.iter().map(|(name, &cost)| (&**name, cost)))
    }
}
