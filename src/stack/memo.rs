//! Recognises a stack that the thread has had before.
//!
//! An unwind is a function of the stack pointer, the loaded code, and the slots that it depended
//! on, each of whose places follows from the values before it. So past unwinds form a decision
//! tree, and a stack that passes every check on one path would unwind to the same frames again.
//!
//! Programs launch in loops, so the path that followed the last one before is tried first. That
//! spares the processor the branches of the tree, which it cannot predict.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::modules::Witness;
use super::unwinder::Trace;
use super::window::{Slot, StackWindow};
use guest::prefetch::prefetch;

/// 6 MiB a thread. A full memo starts again.
const MAX_CHECKS: usize = 1 << 19;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Start {
    pub sp: u64,
    pub label: usize,
}

/// A path to try first, for a caller that knows better.
#[derive(Clone, Copy)]
pub struct Guess(usize);

struct Path<T> {
    entry: Start,
    /// Into `slots` and `values`.
    checks: Range<usize>,
    last_slot: Slot,
    witnesses: Range<usize>,
    stack: T,
    /// The path that was taken after this one, last time.
    successor: usize,
}

pub struct Memo<T> {
    paths: Vec<Path<T>>,
    slots: Vec<Slot>,
    values: Vec<u64>,
    witnesses: Vec<Witness>,
    roots: FxHashMap<Start, usize>,
    /// From a check that failed, and the value found instead, to the path that expects that value.
    branches: FxHashMap<(usize, u64), usize>,
    last_path: usize,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        let (paths, slots, values, witnesses, roots, branches) = Default::default();
        Self { paths, slots, values, witnesses, roots, branches, last_path: 0 }
    }
}

impl<T: Copy> Memo<T> {
    #[inline(always)]
    pub fn recall(&mut self, entry: Start, window: &StackWindow, guess: Option<Guess>) -> Option<T> {
        let guess = match guess {
            Some(Guess(path)) if path < self.paths.len() => path,
            _ => self.paths.get(self.last_path)?.successor,
        };
        let Path { entry: guessed_entry, checks, last_slot, .. } = &self.paths[guess];
        // SAFETY: `last_slot` is the greatest of the path's slots.
        let holds = || unsafe { window.holds(&self.slots[checks.clone()], *last_slot, &self.values[checks.clone()]) };
        let path = if *guessed_entry == entry && holds() { guess } else { self.search(entry, window)? };
        if !self.witnesses[self.paths[path].witnesses.clone()].iter().all(Witness::holds) {
            self.forget();
            return None;
        }
        self.take(path);
        Some(self.paths[path].stack)
    }

    /// For a caller that has other work to do before it recalls.
    #[inline]
    pub fn prefetch(&self, Guess(path): Guess) {
        if let Some(Path { checks, .. }) = self.paths.get(path) {
            prefetch(&self.slots[checks.clone()]);
            prefetch(&self.values[checks.clone()]);
        }
    }

    #[cold]
    fn forget(&mut self) {
        *self = Self::default();
    }

    pub fn last(&self) -> Guess {
        Guess(self.last_path)
    }

    #[inline(never)]
    fn search(&self, entry: Start, window: &StackWindow) -> Option<usize> {
        let (mut path, mut passed) = (*self.roots.get(&entry)?, 0);
        while let Some(check) = self.first_failure(path, passed, window) {
            passed = check - self.paths[path].checks.start + 1;
            path = *self.branches.get(&(check, window.read(self.slots[check])?))?;
        }
        Some(path)
    }

    /// Among a path's checks after the first `passed`.
    #[inline]
    fn first_failure(&self, path: usize, passed: usize, window: &StackWindow) -> Option<usize> {
        let Range { start, end } = self.paths[path].checks;
        let mut checks = self.slots[start + passed..end].iter().zip(&self.values[start + passed..end]);
        checks.position(|(&slot, &value)| window.read(slot) != Some(value)).map(|index| start + passed + index)
    }

    fn take(&mut self, path: usize) {
        self.paths[self.last_path].successor = path;
        self.last_path = path;
    }

    pub fn remember(&mut self, entry: Start, trace: &Trace, stack: T) {
        if self.slots.len() > MAX_CHECKS || self.link_next_path(entry, trace).is_none() {
            self.forget();
            self.link_next_path(entry, trace);
        }
        let start = self.slots.len();
        self.slots.extend(trace.checks.iter().map(|check| check.slot));
        self.values.extend(trace.checks.iter().map(|check| check.value));
        let witnesses = self.witnesses.len()..self.witnesses.len() + trace.witnesses.len();
        self.witnesses.extend(&trace.witnesses);
        let last_slot = self.slots[start..].iter().copied().max().unwrap_or(0);
        self.paths.push(Path {
            entry,
            checks: start..self.slots.len(),
            last_slot,
            witnesses,
            stack,
            successor: self.paths.len(),
        });
        self.take(self.paths.len() - 1);
    }

    /// `None` if the tree expects other slots than the trace read: code has changed since it grew.
    fn link_next_path(&mut self, entry: Start, trace: &Trace) -> Option<()> {
        let next_path = self.paths.len();
        let mut path = *self.roots.entry(entry).or_insert(next_path);
        let mut checks = trace.checks.iter().enumerate();
        while path != next_path {
            let (position, new) = checks.next()?;
            let known = self.paths[path].checks.clone().nth(position).filter(|&known| self.slots[known] == new.slot)?;
            if self.values[known] != new.value {
                path = *self.branches.entry((known, new.value)).or_insert(next_path);
            }
        }
        Some(())
    }
}
