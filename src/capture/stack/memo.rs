//! Recognises a stack that the thread has had before.
//!
//! An unwind is a function of the stack pointer, the loaded code, and the slots that it depended
//! on, each of whose places follows from the values before it. So past unwinds form a decision
//! tree, and a stack that passes every check on one path would unwind to the same frames again.

use rustc_hash::FxHashMap;

use super::modules::Witness;
use super::unwinder::{Check, Trace};
use super::window::{Slot, StackWindow};
use crate::recording::records::StackId;

/// 4 MiB a thread. A full memo starts again.
const MAX_CHECKS: usize = 1 << 18;
/// Ends a path. The value of this check is an index into `outcomes`.
const END: Slot = Slot::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Entry {
    pub sp: u64,
    pub label: usize,
}

struct Outcome {
    stack: StackId,
    witnesses: Box<[Witness]>,
}

#[derive(Default)]
pub struct Memo {
    /// Paths lie flat: a check that passes is followed by the next one.
    checks: Vec<Check>,
    roots: FxHashMap<Entry, usize>,
    /// Where to go on when the slot of the check at an index holds another value.
    branches: FxHashMap<(usize, u64), usize>,
    outcomes: Vec<Outcome>,
}

impl Memo {
    #[inline]
    pub fn recall(&mut self, entry: Entry, window: &StackWindow) -> Option<StackId> {
        let mut index = *self.roots.get(&entry)?;
        let last = loop {
            let check = self.checks[index];
            match window.read(check.slot) {
                Some(value) if value == check.value => index += 1,
                Some(value) => index = *self.branches.get(&(index, value))?,
                None => break check,
            }
        };
        let outcome = (last.slot == END).then(|| &self.outcomes[last.value as usize])?;
        if outcome.witnesses.iter().all(Witness::holds) {
            return Some(outcome.stack);
        }
        *self = Self::default();
        None
    }

    pub fn remember(&mut self, entry: Entry, trace: &Trace, stack: StackId) {
        if self.checks.len() > MAX_CHECKS || self.graft(entry, trace, stack).is_none() {
            *self = Self::default();
            self.graft(entry, trace, stack);
        }
    }

    /// `None` if the tree expects other slots than the trace read: code has changed since it grew.
    fn graft(&mut self, entry: Entry, trace: &Trace, stack: StackId) -> Option<()> {
        let new_path = self.checks.len();
        let mut index = *self.roots.entry(entry).or_insert(new_path);
        let mut checks = trace.checks.iter();
        while index != new_path {
            let (known, new) = (self.checks[index], checks.next()?);
            if known.slot != new.slot {
                return None;
            }
            index = if known.value == new.value {
                index + 1
            } else {
                *self.branches.entry((index, new.value)).or_insert(new_path)
            };
        }
        self.checks.extend(checks);
        self.checks.push(Check { slot: END, value: self.outcomes.len() as u64 });
        self.outcomes.push(Outcome { stack, witnesses: trace.witnesses.as_slice().into() });
        Some(())
    }
}
