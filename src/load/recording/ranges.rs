//! Inserts a recording's ranges among the frames of its stacks.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::names::name_text;
use super::operators::{OperatorStacks, StackMap};
use format::reader::Recording;
use format::records::{RangeId, RangeSite, RangeSiteId};
use profile::{Frame, FrameId, FrameKind, StackId, Stacks};

/// Inserts a range and its parents. Each goes after the last function that the stack shares with the stack that opened
/// the range, and after at most `place` frames.
pub fn with_ranges(
    frames: &[FrameId],
    mut place: usize,
    innermost: Option<RangeId>,
    recording: &Recording,
    loaded: &StackMap,
    stacks: &mut Stacks,
) -> Vec<FrameId> {
    let mut merged = frames.to_vec();
    // A parent is always defined earlier, so a damaged file cannot make this loop.
    let parent_of = |&id: &RangeId| recording.get(id)?.parent.filter(|&parent| parent < id);
    for range in std::iter::successors(innermost, parent_of).filter_map(|id| recording.get(id)) {
        place = place.min(shared_functions(frames, &stacks.frame_ids(loaded.get(&range.opened_by).copied()), stacks));
        merged.insert(place, stacks.intern(Frame::named(name_text(recording, range.name), FrameKind::Annotation)));
    }
    merged
}

/// Returns a stack for each range site. It ends with the range's own frame, after the line that opened the range.
pub fn range_stacks(
    recording: &Recording,
    loaded: &StackMap,
    operators: &mut OperatorStacks,
    stacks: &mut Stacks,
) -> Result<FxHashMap<RangeSiteId, StackId>> {
    let mut by_site = FxHashMap::default();
    for (id, site) in recording.all::<RangeSite>() {
        let Some(range) = recording.get(site.range) else { continue };
        let without_call = |stack| stacks.frame_ids(loaded.get(&stack).and_then(|&stack| stacks.caller(stack)));
        let mut frames = without_call(range.opened_by);
        frames.truncate(match site.closed_by {
            Some(closed_by) => shared_functions(&frames, &without_call(closed_by), stacks),
            None => {
                frames.iter().rposition(|&frame| stacks.frame(frame).is_users()).map_or(frames.len(), |last| last + 1)
            }
        });
        let frames = with_ranges(&frames, frames.len(), range.parent, recording, loaded, stacks);
        let mut caller = stacks.push_all(None, frames)?;
        if let Some(operator) = site.operator {
            caller = Some(operators.inside(operator, caller, loaded, stacks)?);
        }
        by_site.insert(id, stacks.push(caller, Frame::named(name_text(recording, range.name), FrameKind::Annotation))?);
    }
    Ok(by_site)
}

fn shared_functions(a: &[FrameId], b: &[FrameId], stacks: &Stacks) -> usize {
    a.iter().zip(b).take_while(|&(&a, &b)| stacks.share_function(a, b)).count()
}
