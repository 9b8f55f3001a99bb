//! Builds the stacks of a backward pass: `[backward]`, then the frames of what caused it.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Frame, FrameKind, StackId, Stacks};

/// Maps a stack to its copy on top of `[backward]`.
#[derive(Default)]
pub struct BackwardStacks(FxHashMap<StackId, StackId>);

impl BackwardStacks {
    /// Returns the copy of `origin`, which may itself be in a backward pass, as a recomputed forward operator is.
    pub fn of(&mut self, origin: Option<StackId>, stacks: &mut Stacks) -> Result<StackId> {
        let callers = origin.into_iter().flat_map(|origin| stacks.with_callers(origin));
        let new = Vec::from_iter(callers.take_while(|stack| !self.0.contains_key(stack)));
        let mut top = match new.last().map_or(origin, |&outermost| stacks.caller(outermost)) {
            Some(known) => self.0[&known],
            None => stacks.push(None, Frame::named(Frame::BACKWARD, FrameKind::Origin))?,
        };
        for stack in new.into_iter().rev() {
            if stacks.leaf(stack).name != Frame::BACKWARD {
                top = stacks.push_interned(Some(top), stacks.leaf_id(stack))?;
            }
            self.0.insert(stack, top);
        }
        Ok(top)
    }
}
