//! Tracks the events that are open on one thread.
//!
//! Events need not nest: a range begins in the function that opens it, and ends in another. So an event's parents are
//! those that last through its midpoint, and an event that outlives its parent moves onto those that remain.

use anyhow::Result;

use crate::file::limits;
use profile::{FrameId, StackId, Stacks};

/// What an event passes on to the events inside it. The indexes are into [`super::records::Trace::host`].
#[derive(Clone, Copy, Default)]
pub struct Context {
    pub stack: Option<StackId>,
    pub operator: Option<u32>,
    /// This is the innermost event that describes a collective.
    pub collective: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub end_ns: u64,
    pub frame: FrameId,
    /// Holds only what the event sets itself. It has a stack only if that differs from its parent's plus its frame.
    pub own: Context,
}

struct Level {
    entry: Entry,
    context: Context,
    /// This is the earliest end of this level and of those below it.
    first_end_ns: u64,
}

#[derive(Default)]
pub struct OpenEvents {
    levels: Vec<Level>,
    excess_moves: u64,
}

impl OpenEvents {
    pub fn innermost(&self) -> Context {
        self.levels.last().map_or(Context::default(), |level| level.context)
    }

    /// Closes the events that have ended by this time.
    pub fn advance(&mut self, time_ns: u64, stacks: &mut Stacks) -> Result<()> {
        let mut survivors = Vec::new();
        while let Some(level) = self.levels.pop_if(|level| level.first_end_ns <= time_ns) {
            survivors.extend((level.entry.end_ns > time_ns).then_some(level.entry));
        }
        survivors.into_iter().rev().try_for_each(|entry| self.put_back(entry, stacks))
    }

    /// Returns the depth and the context of an event whose midpoint is at this time.
    pub fn base(&self, middle_ns: u64) -> (usize, Context) {
        let top = self.levels.iter().rposition(|level| level.entry.end_ns > middle_ns);
        top.map_or((0, Context::default()), |top| (top + 1, self.levels[top].context))
    }

    pub fn insert(&mut self, depth: usize, entry: Entry, stacks: &mut Stacks) -> Result<StackId> {
        limits::NESTING.check(self.levels.len() as u64 + 1)?;
        self.excess_moves = self.excess_moves.saturating_sub(limits::MOVES_PER_EVENT);
        let lifted = self.levels.split_off(depth);
        let stack = self.push(entry, stacks)?;
        lifted.into_iter().try_for_each(|level| self.put_back(level.entry, stacks))?;
        Ok(stack)
    }

    fn put_back(&mut self, entry: Entry, stacks: &mut Stacks) -> Result<()> {
        self.excess_moves += 1;
        limits::EXCESS_MOVES.check(self.excess_moves)?;
        self.push(entry, stacks).map(drop)
    }

    fn push(&mut self, entry: Entry, stacks: &mut Stacks) -> Result<StackId> {
        let (base, own) = (self.innermost(), entry.own);
        let stack = own.stack.map_or_else(|| stacks.push_interned(base.stack, entry.frame), Ok)?;
        let context = Context {
            stack: Some(stack),
            operator: own.operator.or(base.operator),
            collective: own.collective.or(base.collective),
        };
        let first_end_ns = self.levels.last().map_or(entry.end_ns, |level| level.first_end_ns.min(entry.end_ns));
        self.levels.push(Level { entry, context, first_end_ns });
        Ok(stack)
    }
}
