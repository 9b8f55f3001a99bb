//! Finds the code that is responsible for most of a cost.

use std::collections::{BTreeMap, BTreeSet};

use super::item::{Advice, Marks, quoted};
use profile::{FrameKind, Launches, SourceLine, StackId, Stacks};

/// A cost, by the stacks that caused it.
#[derive(Default)]
pub struct Blame {
    costs_ns: BTreeMap<StackId, u64>,
    /// Of code that is not known.
    unknown_ns: u64,
    work: BTreeSet<String>,
}

/// The innermost code that is behind more than half of a cost.
#[derive(Default)]
pub struct Culprit<'a> {
    pub line: Option<&'a SourceLine>,
    /// A range, module or operator.
    pub name: Option<&'a str>,
    /// All that is behind any of the cost.
    pub marks: Marks,
}

impl Blame {
    pub fn add(&mut self, stack: StackId, ns: u64) {
        let sum_ns = self.costs_ns.entry(stack).or_default();
        *sum_ns = sum_ns.saturating_add(ns);
    }

    pub fn add_unknown(&mut self, ns: u64) {
        self.unknown_ns = self.unknown_ns.saturating_add(ns);
    }

    pub fn add_work(&mut self, row: &Launches, ns: u64) {
        self.add(row.stack, ns);
        if !self.work.contains(row.work.name()) {
            self.work.insert(row.work.name().into());
        }
    }

    pub fn culprit(mut self, stacks: &Stacks) -> Culprit<'_> {
        let total_ns = self.costs_ns.values().copied().fold(self.unknown_ns, u64::saturating_add);
        let blamed = self.costs_ns.iter().filter_map(|(&stack, &ns)| (ns > 0).then_some(stack));
        let marks = Marks { stacks: blamed.collect(), work: std::mem::take(&mut self.work) };
        // A stack comes after its caller, so each has its callees' cost by the time that it is the last.
        while let Some((stack, ns)) = self.costs_ns.pop_last() {
            if ns > total_ns / 2 {
                return Culprit { marks, ..Culprit::at(stacks, stack) };
            }
            stacks.caller(stack).into_iter().for_each(|caller| self.add(caller, ns));
        }
        Culprit { marks, ..Culprit::default() }
    }
}

impl<'a> Culprit<'a> {
    pub fn at(stacks: &'a Stacks, stack: StackId) -> Self {
        let named = stacks.leaf_to_root(stack).filter(|frame| frame.kind == FrameKind::Annotation);
        let name = named.map(|frame| &*frame.name).find(|name| !name.starts_with("ProfilerStep"));
        Self { line: stacks.users_line(stack).and_then(|frame| frame.line.as_ref()), name, marks: Marks::default() }
    }

    /// For the end of a sentence.
    pub fn mostly_in(&self) -> String {
        self.name.map_or(String::new(), |name| format!(", mostly in {}", quoted(name)))
    }
}

impl Advice {
    pub(super) fn blaming(self, culprit: Culprit) -> Self {
        self.at(culprit.line).marking(culprit.marks)
    }
}
