//! The events that one thread is inside.
//!
//! They need not nest: a range begins in the function that opens it, and ends in another. So an event stands on
//! those that last through its middle, and one that outlives its base is put on what is left.

use anyhow::Result;

use super::limits;
use crate::profile::{FrameId, StackId, Stacks};

/// What an event passes on to those inside it. The indexes are into [`super::trace::Trace::host`].
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub stack: Option<StackId>,
    pub operator: Option<u32>,
    /// The innermost event that describes a collective.
    pub exchange: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub end_ns: u64,
    pub frame: FrameId,
    /// Only what the event sets itself. It has a stack if that is more than its frame on its base.
    pub own: Place,
}

struct Level {
    entry: Entry,
    place: Place,
    /// Of this level and those below it.
    first_end_ns: u64,
}

#[derive(Default)]
pub struct Open(Vec<Level>);

impl Open {
    pub fn innermost(&self) -> Place {
        self.0.last().map_or(Place::default(), |level| level.place)
    }

    /// Leaves the events that have ended by then.
    pub fn advance(&mut self, time_ns: u64, stacks: &mut Stacks) -> Result<()> {
        let mut survivors = Vec::new();
        while let Some(level) = self.0.pop_if(|level| level.first_end_ns <= time_ns) {
            survivors.extend((level.entry.end_ns > time_ns).then_some(level.entry));
        }
        survivors.into_iter().rev().try_for_each(|entry| self.push(entry, stacks).map(drop))
    }

    /// How many levels are under an event whose middle is at this time, and the place that they make.
    pub fn base(&self, middle_ns: u64) -> (usize, Place) {
        let top = self.0.iter().rposition(|level| level.entry.end_ns > middle_ns);
        top.map_or((0, Place::default()), |top| (top + 1, self.0[top].place))
    }

    /// Returns the event's stack.
    pub fn insert(&mut self, depth: usize, entry: Entry, stacks: &mut Stacks) -> Result<StackId> {
        limits::NESTING.check(self.0.len() as u64 + 1)?;
        let lifted = self.0.split_off(depth);
        let stack = self.push(entry, stacks)?;
        lifted.into_iter().try_for_each(|level| self.push(level.entry, stacks).map(drop))?;
        Ok(stack)
    }

    fn push(&mut self, entry: Entry, stacks: &mut Stacks) -> Result<StackId> {
        let (base, own) = (self.innermost(), entry.own);
        let stack = own.stack.map_or_else(|| stacks.push_interned(base.stack, entry.frame), Ok)?;
        limits::STACKS.check(stack.index() as u64)?;
        let place = Place {
            stack: Some(stack),
            operator: own.operator.or(base.operator),
            exchange: own.exchange.or(base.exchange),
        };
        let first_end_ns = self.0.last().map_or(entry.end_ns, |level| level.first_end_ns.min(entry.end_ns));
        self.0.push(Level { entry, place, first_end_ns });
        Ok(stack)
    }
}
