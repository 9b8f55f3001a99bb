//! Infers a thread's stack between two moments at which the stack is known.

use profile::{Frame, FrameId, FrameKind, StackId, Stacks};

#[derive(Clone, Copy, Default)]
pub struct SharedFrames {
    pub stack: Option<StackId>,
    /// Both stacks were in this function too, but the line in between is unknown.
    pub function: Option<FrameId>,
}

/// `range` is the innermost range that was open in between. No operator or runtime call was open.
pub fn of(stacks: &Stacks, before: Option<StackId>, after: Option<StackId>, range: Option<StackId>) -> SharedFrames {
    let [before, after, range] = [before, after, range].map(|stack| stacks.path(stack));
    let common = before.iter().zip(&after).take_while(|(before, after)| before == after).count();
    if !before[..common].starts_with(&range) {
        return SharedFrames { stack: range.last().copied(), function: None };
    }
    let has_ended = |&stack: &StackId| {
        let frame = stacks.leaf(stack);
        let is_timed = frame.kind == FrameKind::Annotation && frame.module_name().is_none();
        (is_timed && frame.name != Frame::PROFILER_STEP)
            || frame.kind == FrameKind::RuntimeCall
            || frame.name == Frame::UNKNOWN_CALLER
    };
    let open = &before[range.len()..common];
    // The frames after an origin frame are a stack from an earlier time, so they are cut off.
    let origin = open.iter().position(|&stack| stacks.leaf(stack).kind == FrameKind::Origin);
    let kept = match (open.iter().position(has_ended), origin) {
        (ended, Some(origin)) if ended.is_none_or(|ended| origin < ended) => origin + 1,
        // The same call was made twice, so a loop iterated. That loop is more likely in the program than in a library.
        (Some(ended), _) => {
            open[..ended].iter().rposition(|&stack| stacks.leaf(stack).in_program).map_or(ended, |own| own + 1)
        }
        (None, _) => {
            let next = before.get(common).zip(after.get(common)).map(|(&a, &b)| (stacks.leaf_id(a), stacks.leaf_id(b)));
            if let Some((function, _)) = next.filter(|&(a, b)| stacks.share_function(a, b)) {
                return SharedFrames { stack: before[..common].last().copied(), function: Some(function) };
            }
            open.len()
        }
    };
    // The thread may have been at any line of the innermost function, so that frame's line is dropped.
    match before[..range.len() + kept].last() {
        Some(&last) if stacks.leaf(last).line.is_some() => {
            SharedFrames { stack: stacks.caller(last), function: Some(stacks.leaf_id(last)) }
        }
        last => SharedFrames { stack: last.copied(), function: None },
    }
}
