//! One item of advice, and the helpers that word it.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::common::shortened;
use profile::{SourceLine, StackId};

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
    pub(super) symptom_ns: Option<u64>,
    /// Tells apart the findings of one rule in one process.
    #[serde(skip)]
    pub(super) topic: String,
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
    pub(super) fn new(rule: &'static str, finding: String, action: impl Into<String>) -> Self {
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

    pub(super) fn saving(self, ns: u64) -> Self {
        Self { saving_ns: Some(ns), ..self }
    }

    pub(super) fn at(self, line: Option<&SourceLine>) -> Self {
        Self { file: line.map(|line| line.file.clone()), line: line.map(|line| line.number), ..self }
    }

    pub(super) fn marking(self, marks: Marks) -> Self {
        Self { marks, ..self }
    }

    pub(super) fn about(self, topic: String) -> Self {
        Self { topic, ..self }
    }

    pub(super) fn time_ns(&self) -> Option<u64> {
        self.symptom_ns.or(self.saving_ns)
    }

    pub(super) fn is_explained_by(&self, others: &[&Self]) -> bool {
        let Some((_, causes)) = CAUSES.iter().find(|(symptom, _)| *symptom == self.rule) else { return false };
        let causes = others.iter().filter(|other| causes.contains(&other.rule));
        Some(causes.filter_map(|cause| cause.saving_ns).fold(0, u64::saturating_add)) > self.time_ns().map(|ns| ns / 2)
    }

    pub(super) fn with(mut self, name: &'static str, figure: Figure) -> Self {
        self.evidence.push((name, figure));
        self
    }
}

pub fn share(part: u64, whole: u64) -> f64 {
    (part as f64 / whole.max(1) as f64).min(1.0)
}

pub fn percent(share: f64) -> String {
    if share < 0.01 { "under 1%".into() } else { format!("{:.0}%", 100.0 * share) }
}

/// The input chose the name, which must not be able to end its quotation and go on as advice.
pub fn quoted(name: &str) -> String {
    format!("`{}`", shortened(&name.replace('`', "'"), MAX_NAME_CHARACTERS))
}
