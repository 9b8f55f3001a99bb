//! Recognises a stack that the thread has had before.
//!
//! An unwind depends on the stack pointer, the loaded code, and the slots that it read. Which slot it reads next follows
//! from the values so far. Past unwinds therefore form a decision tree, and a stack that passes every check on one path
//! would unwind to the same frames again.
//!
//! Programs launch in loops, so the memo first tries the path that followed the previous one last time. That saves
//! walking the tree, whose branches the processor cannot predict.

use std::mem::take;
use std::ops::Range;

use guest::prefetch::prefetch;
use rustc_hash::FxHashMap;

use crate::window::{Check, Slot, StackWindow};
use crate::witness::Witness;

/// The checks take 6 MiB for each thread. Past this limit, the memo forgets all its stacks.
const MAX_CHECKS: usize = 1 << 19;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub sp: u64,
    pub label: usize,
    /// Stands for the slots that are left unchecked, or is 0.
    pub base: u64,
}

/// What an unwind depended on, besides its key.
pub struct Inputs {
    pub checks: Vec<Check>,
    pub witnesses: Vec<Witness>,
}

/// A path to try first, from a caller that can predict better than the memo.
#[derive(Clone, Copy)]
pub struct Prediction(usize);

struct Path<T> {
    key: Key,
    /// A range of `slots` and `values`.
    checks: Range<usize>,
    last_slot: Slot,
    witnesses: Range<usize>,
    stack: T,
    /// The path that was taken after this one, last time.
    successor: usize,
    /// It came twice running. Trying a successor that keeps changing would only delay the search.
    is_successor_steady: bool,
}

pub struct Memo<T> {
    paths: Vec<Path<T>>,
    slots: Vec<Slot>,
    values: Vec<u64>,
    witnesses: Vec<Witness>,
    roots: FxHashMap<Key, usize>,
    /// Maps a check that failed, and the value found instead, to the path that expects that value.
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
    pub fn recall(&mut self, key: Key, window: &StackWindow, prediction: Option<Prediction>) -> Option<T> {
        let predicted = match prediction {
            Some(Prediction(path)) if path < self.paths.len() => Some(path),
            _ => self.paths.get(self.last_path).filter(|last| last.is_successor_steady).map(|last| last.successor),
        };
        let path = match predicted {
            Some(path) if self.holds(path, key, window) => path,
            _ => self.search(key, window)?,
        };
        if !self.witnesses[self.paths[path].witnesses.clone()].iter().all(Witness::holds) {
            self.forget();
            return None;
        }
        self.take(path);
        Some(self.paths[path].stack)
    }

    #[inline(always)]
    fn holds(&self, path: usize, key: Key, window: &StackWindow) -> bool {
        let Path { key: its_key, checks, last_slot, .. } = &self.paths[path];
        // SAFETY: `last_slot` is the greatest of the path's slots.
        *its_key == key
            && unsafe { window.holds(&self.slots[checks.clone()], *last_slot, &self.values[checks.clone()]) }
    }

    /// Starts to load a path's checks, for a caller that has other work to do before it recalls.
    #[inline]
    pub fn prefetch(&self, Prediction(path): Prediction) {
        if let Some(Path { checks, .. }) = self.paths.get(path) {
            prefetch(&self.slots[checks.clone()]);
            prefetch(&self.values[checks.clone()]);
        }
    }

    /// This keeps the memory of the checks, since faulting it in again took a tenth of a new stack's time.
    #[cold]
    fn forget(&mut self) {
        self.slots.clear();
        self.values.clear();
        *self = Self { slots: take(&mut self.slots), values: take(&mut self.values), ..Self::default() };
    }

    pub fn last(&self) -> Prediction {
        Prediction(self.last_path)
    }

    #[inline(never)]
    fn search(&self, key: Key, window: &StackWindow) -> Option<usize> {
        let (mut path, mut passed) = (*self.roots.get(&key)?, 0);
        while let Some(check) = self.first_failure(path, passed, window) {
            passed = check - self.paths[path].checks.start + 1;
            path = *self.branches.get(&(check, window.read(self.slots[check])?))?;
        }
        Some(path)
    }

    /// Finds the first of a path's checks that fails, skipping the first `passed`.
    #[inline]
    fn first_failure(&self, path: usize, passed: usize, window: &StackWindow) -> Option<usize> {
        let Range { start, end } = self.paths[path].checks;
        let mut checks = self.slots[start + passed..end].iter().zip(&self.values[start + passed..end]);
        checks.position(|(&slot, &value)| window.read(slot) != Some(value)).map(|index| start + passed + index)
    }

    fn take(&mut self, path: usize) {
        let last = &mut self.paths[self.last_path];
        (last.is_successor_steady, last.successor) = (last.successor == path, path);
        self.last_path = path;
    }

    pub fn remember(&mut self, key: Key, inputs: &Inputs, stack: T) {
        if self.slots.len() > MAX_CHECKS || self.link_next_path(key, inputs).is_none() {
            self.forget();
            self.link_next_path(key, inputs);
        }
        let start = self.slots.len();
        self.slots.extend(inputs.checks.iter().map(|check| check.slot));
        self.values.extend(inputs.checks.iter().map(|check| check.value));
        let witnesses = self.witnesses.len()..self.witnesses.len() + inputs.witnesses.len();
        self.witnesses.extend(&inputs.witnesses);
        let last_slot = self.slots[start..].iter().copied().max().unwrap_or(0);
        self.paths.push(Path {
            key,
            checks: start..self.slots.len(),
            last_slot,
            witnesses,
            stack,
            successor: self.paths.len(),
            is_successor_steady: false,
        });
        self.take(self.paths.len() - 1);
    }

    /// Adds the branch to the next path. Returns `None` if the tree expects other slots than the unwind read, which
    /// means that the tree is out of date.
    fn link_next_path(&mut self, key: Key, inputs: &Inputs) -> Option<()> {
        let next_path = self.paths.len();
        let mut path = *self.roots.entry(key).or_insert(next_path);
        let mut passed = 0;
        while path != next_path {
            let Range { start, end } = self.paths[path].checks;
            let known = self.slots[start + passed..end].iter().zip(&self.values[start + passed..end]);
            passed += known
                .zip(&inputs.checks[passed..])
                .position(|((&slot, &value), new)| (slot, value) != (new.slot, new.value))?;
            let new = Some(inputs.checks[passed]).filter(|new| new.slot == self.slots[start + passed])?;
            path = *self.branches.entry((start + passed, new.value)).or_insert(next_path);
            passed += 1;
        }
        Some(())
    }
}
