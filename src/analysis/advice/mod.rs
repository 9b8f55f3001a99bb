//! What to change, each with its evidence. `docs/advice.md` has every rule's trigger and bound.

mod cores;
mod distributed;
mod feeding;
mod hardware;
mod idleness;
mod late_rank;
mod runs;
mod samples;
mod subject;
mod waits;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::Serialize;

use self::subject::{Culprit, Subject, subjects};
use super::distributed::Distributed;
use super::study::Study;
use super::tensor_cores::TensorCores;
use crate::short_name::shortened;
use profile::{SourceLine, StackId};

const MAX_ITEMS_OF_A_RULE: usize = 3;
/// Template names run to thousands of characters.
const MAX_NAME_CHARACTERS: usize = 80;
const CAUSES_OF_IDLENESS: &[&str] = &[
    "data-loader",
    "host-code",
    "launch-bound",
    "synchronisation",
    "small-copies",
    "communication",
    "late-rank",
    "operator-compilation",
];
/// A symptom is left out where its causes account for more than half of its time.
const CAUSES: [(&str, &[&str]); 3] =
    [("low-utilisation", CAUSES_OF_IDLENESS), ("long-gap", CAUSES_OF_IDLENESS), ("communication", &["late-rank"])];

#[derive(Serialize)]
pub struct Advice {
    pub rule: &'static str,
    pub finding: String,
    pub action: String,
    /// The most by which the period could be shorter. The savings of several items may overlap.
    pub saving_ns: Option<u64>,
    /// The same, as a share of the period.
    pub saving_share: Option<f64>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The one that the figures are of, as an index into the profile's.
    pub process: usize,
    /// How many have this finding.
    pub processes: usize,
    #[serde(serialize_with = "as_object")]
    pub evidence: Vec<(&'static str, Figure)>,
    #[serde(skip)]
    pub marks: Marks,
    /// The time that it is about, where that is not its saving.
    #[serde(skip)]
    symptom_ns: Option<u64>,
    /// Tells apart the findings of one rule in one process.
    #[serde(skip)]
    topic: String,
}

/// What an item is about, for an output that can point at it. With both, it is those kernels under those stacks.
#[derive(Default)]
pub struct Marks {
    /// Each with all that it calls.
    pub stacks: BTreeSet<StackId>,
    /// The names of kernels and transfers.
    pub work: BTreeSet<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Figure {
    Ns(u64),
    Bytes(u64),
    Count(u64),
    Share(f64),
    Name(String),
}

fn as_object<S: serde::Serializer>(evidence: &[(&str, Figure)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(evidence.iter().map(|(name, figure)| (name, figure)))
}

impl Advice {
    fn new(rule: &'static str, finding: String, action: impl Into<String>) -> Self {
        Self {
            rule,
            finding,
            action: action.into(),
            saving_ns: None,
            saving_share: None,
            file: None,
            line: None,
            process: 0,
            processes: 1,
            evidence: Vec::new(),
            marks: Marks::default(),
            symptom_ns: None,
            topic: String::new(),
        }
    }

    fn saving(self, ns: u64) -> Self {
        Self { saving_ns: Some(ns), ..self }
    }

    fn at(self, line: Option<&SourceLine>) -> Self {
        Self { file: line.map(|line| line.file.clone()), line: line.map(|line| line.number), ..self }
    }

    fn blaming(self, culprit: Culprit) -> Self {
        self.at(culprit.line).marking(culprit.marks)
    }

    fn marking(self, marks: Marks) -> Self {
        Self { marks, ..self }
    }

    fn about(self, topic: String) -> Self {
        Self { topic, ..self }
    }

    fn time_ns(&self) -> Option<u64> {
        self.symptom_ns.or(self.saving_ns)
    }

    fn is_explained_by(&self, others: &[&Self]) -> bool {
        let Some((_, causes)) = CAUSES.iter().find(|(symptom, _)| *symptom == self.rule) else { return false };
        let causes = others.iter().filter(|other| causes.contains(&other.rule));
        Some(causes.filter_map(|cause| cause.saving_ns).fold(0, u64::saturating_add)) > self.time_ns().map(|ns| ns / 2)
    }

    fn with(mut self, name: &'static str, figure: Figure) -> Self {
        self.evidence.push((name, figure));
        self
    }
}

/// Those about the most time first. `None` if the selection leaves out work from between the rest.
pub fn advice(study: &Study) -> Option<Vec<Advice>> {
    if study.selection.narrows_work() {
        return None;
    }
    let tensor_cores = TensorCores::of(&study.profile);
    let run = Distributed::of(study);
    let subjects = subjects(study, &tensor_cores, run.as_ref().map_or(&[], |run| &run.ranks));
    let mut items: Vec<_> = subjects.flat_map(|subject| of_process(&subject)).collect();
    if let Some(late) = run.as_ref().and_then(|run| late_rank::advise(study, run)) {
        let is_waiting = |item: &Advice| item.process != late.process && item.is_explained_by(&[&late]);
        items.retain(|item| !is_waiting(item));
        items.push(late);
    }
    items.sort_by_key(|item| Reverse(item.time_ns()));

    // Ranks run side by side, so their savings do not add up: the worst speaks for all.
    let mut distinct = IndexMap::<_, Advice>::new();
    for item in items {
        distinct.entry((item.rule, item.topic.clone())).and_modify(|worst| worst.processes += 1).or_insert(item);
    }
    let mut counts = IndexMap::<_, usize>::new();
    let is_among_the_first =
        |item: &Advice| *counts.entry(item.rule).and_modify(|count| *count += 1).or_insert(1) <= MAX_ITEMS_OF_A_RULE;
    Some(distinct.into_values().filter(is_among_the_first).collect())
}

fn of_process(subject: &Subject) -> Vec<Advice> {
    let of_gaps = [feeding::advise, idleness::advise, runs::advise, waits::advise, distributed::advise];
    let of_gaps = of_gaps.into_iter().filter(|_| subject.gaps_are_telling());
    let families = of_gaps.chain([hardware::advise, samples::advise, cores::advise]);
    let items: Vec<_> = families.flat_map(|advise| advise(subject)).collect();
    let all = Vec::from_iter(&items);
    let are_needed: Vec<_> = items.iter().map(|item| !item.is_explained_by(&all)).collect();
    let items = items.into_iter().zip(are_needed).filter_map(|(item, is_needed)| is_needed.then_some(item));
    let saving_share = |item: &Advice| item.saving_ns.filter(|_| subject.period_ns() > 0).map(|ns| subject.share(ns));
    items.map(|item| Advice { process: subject.process, saving_share: saving_share(&item), ..item }).collect()
}

fn share(part: u64, whole: u64) -> f64 {
    (part as f64 / whole.max(1) as f64).min(1.0)
}

fn percent(share: f64) -> String {
    if share < 0.01 { "under 1%".into() } else { format!("{:.0}%", 100.0 * share) }
}

/// The input chose the name, which must not be able to end its quotation and go on as advice.
fn quoted(name: &str) -> String {
    format!("`{}`", shortened(&name.replace('`', "'"), MAX_NAME_CHARACTERS))
}
