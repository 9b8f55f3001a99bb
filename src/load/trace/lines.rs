//! Gives Python frames the lines being executed. Python's events have the modules but only each function's first line,
//! while an operator's call stack has the lines but no modules.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::names;
use super::records::{HostCategory, Trace};
use profile::{Frame, FrameId, StackId, Stacks};

/// Up to this many consecutive frames of a call stack may have no event.
const MAX_SKIPPED_FRAMES: usize = 8;

#[derive(Default)]
pub struct Lines {
    /// Maps an index into [`Trace::names`] to its frame.
    frames: FxHashMap<u32, FrameId>,
    stacks: FxHashMap<(StackId, u32), StackId>,
}

impl Lines {
    /// Returns `stack` with the lines of `call_stack`, which is an index into [`Trace::call_stacks`].
    pub fn executing(
        &mut self,
        stack: StackId,
        call_stack: u32,
        trace: &Trace,
        stacks: &mut Stacks,
    ) -> Result<StackId> {
        if let Some(&known) = self.stacks.get(&(stack, call_stack)) {
            return Ok(known);
        }
        let frames = stacks.frame_ids(Some(stack));
        // The frames after `[backward]` are from the forward pass, so the current lines do not apply to them.
        let is_backward = stacks.frame(frames[0]).name == Frame::BACKWARD;
        let (mut top, mut rest) = (None, if is_backward { &[][..] } else { &trace.call_stacks[call_stack] });
        for mut frame in frames {
            let candidates =
                if stacks.frame(frame).line.is_some() { rest.len().min(MAX_SKIPPED_FRAMES + 1) } else { 0 };
            for (skipped, &name) in rest[..candidates].iter().enumerate() {
                let intern = || stacks.intern(names::frame(HostCategory::Python, &trace.names[name]));
                let executing = *self.frames.entry(name).or_insert_with(intern);
                if stacks.frame(executing).function() == stacks.frame(frame).function() {
                    (frame, rest) = (executing, &rest[skipped + 1..]);
                    break;
                }
            }
            top = Some(stacks.push_interned(top, frame)?);
        }
        Ok(*self.stacks.entry((stack, call_stack)).or_insert(top.unwrap_or(stack)))
    }
}
