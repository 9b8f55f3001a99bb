//! Where a recording's ranges stand among the frames.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::host_stacks::Loaded;
use super::operators::OperatorStacks;
use super::recording::name_text;
use crate::profile::{Frame, FrameKind, StackId, Stacks};
use crate::recording::reader::Recording;
use crate::recording::records::{RangeId, RangeSite, RangeSiteId};

/// A range goes after the last function that the stack shares with the one that opened the range, and after at most
/// `place` frames.
pub fn with_ranges(
    frames: &[&Frame],
    mut place: usize,
    innermost: Option<RangeId>,
    recording: &Recording,
    loaded: &Loaded,
    stacks: &Stacks,
) -> Vec<Frame> {
    let mut merged: Vec<_> = frames.iter().copied().cloned().collect();
    // A parent is always defined earlier, so a damaged file cannot make this loop.
    let parent_of = |&id: &RangeId| recording.get(id)?.parent.filter(|&parent| parent < id);
    for range in std::iter::successors(innermost, parent_of).filter_map(|id| recording.get(id)) {
        place = place.min(shared_functions(frames, &stacks.root_to_leaf(loaded.get(&range.opened_by).copied())));
        merged.insert(place, Frame::named(name_text(recording, range.name), FrameKind::Annotation));
    }
    merged
}

/// Each ends with its range's own frame, after the line that opened it.
pub fn range_stacks(
    recording: &Recording,
    loaded: &Loaded,
    operators: &mut OperatorStacks,
    stacks: &mut Stacks,
) -> Result<FxHashMap<RangeSiteId, StackId>> {
    let mut by_site = FxHashMap::default();
    for (id, site) in recording.all::<RangeSite>() {
        let Some(range) = recording.get(site.range) else { continue };
        let without_call = |stack| stacks.root_to_leaf(loaded.get(&stack).and_then(|&stack| stacks.caller(stack)));
        let mut frames = without_call(range.opened_by);
        frames.truncate(match site.closed_by {
            Some(closed_by) => shared_functions(&frames, &without_call(closed_by)),
            None => frames.iter().rposition(|frame| frame.is_users()).map_or(frames.len(), |last| last + 1),
        });
        let frames = with_ranges(&frames, frames.len(), range.parent, recording, loaded, stacks);
        let mut caller = frames.into_iter().try_fold(None, |top, frame| stacks.push(top, frame).map(Some))?;
        if let Some(operator) = site.operator {
            caller = Some(operators.inside(operator, caller, loaded, stacks)?);
        }
        by_site.insert(id, stacks.push(caller, Frame::named(name_text(recording, range.name), FrameKind::Annotation))?);
    }
    Ok(by_site)
}

fn shared_functions(a: &[&Frame], b: &[&Frame]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a.function() == b.function()).count()
}
