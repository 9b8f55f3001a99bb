//! Idle time by the user's line, with the range, operator or call in which it was spent.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Cause, Idle, NO_LAUNCH_FOLLOWED, UNKNOWN_HOST_CODE, UNSEEN_WORK};
use crate::analysis::study::Study;
use crate::analysis::summary::call_site;
use crate::profile::{Frame, FrameKind, StackId, Stacks};

/// The longest first.
pub fn by_place(study: &Study) -> Vec<(String, u64)> {
    let mut by_stack = FxHashMap::<_, (&Idle, u64)>::default();
    for idle in &study.idle {
        let (_, sum_ns) = by_stack.entry((idle.stack, idle.cause)).or_insert((idle, 0));
        *sum_ns = sum_ns.saturating_add(idle.ns);
    }
    let mut places = BTreeMap::<_, u64>::new();
    for (idle, ns) in by_stack.into_values() {
        let sum_ns = places.entry(place(idle, &study.profile.stacks)).or_default();
        *sum_ns = sum_ns.saturating_add(ns);
    }
    let mut places = Vec::from_iter(places);
    places.sort_by_key(|&(_, ns)| Reverse(ns));
    places
}

fn place(idle: &Idle, stacks: &Stacks) -> String {
    match (idle.cause, idle.stack) {
        (Cause::Latency, _) => "[work was on its way to the device]".into(),
        (Cause::Unseen, _) => UNSEEN_WORK.into(),
        (Cause::Unknown { before, after, function }, stack) => {
            let function = function.map(|function| stacks.frame(function).name_without_line());
            let around = between(stacks, before, after).or_else(|| {
                let caller = function.or(stack.map(|stack| stacks.leaf(stack).name.clone()));
                Some(format!("< {}", caller.filter(|caller| caller != Frame::PROFILER_STEP)?))
            });
            around.map_or(UNKNOWN_HOST_CODE.into(), |around| format!("{UNKNOWN_HOST_CODE} {around}"))
        }
        (Cause::Host, Some(stack)) => {
            let site = call_site(stacks.leaf_to_root(stack));
            let inside = stacks.leaf_to_root(stack).take_while(|frame| !frame.in_program);
            let outermost =
                inside.filter(|frame| frame.kind == FrameKind::Annotation && frame.name != Frame::PROFILER_STEP).last();
            match outermost.filter(|_| stacks.users_line(stack).is_some()) {
                Some(frame) => format!("{} < {site}", frame.name),
                None if site.is_empty() => stacks.leaf(stack).name.clone(),
                None => site,
            }
        }
        (Cause::Host | Cause::AfterLastLaunch, _) => NO_LAUNCH_FOLLOWED.into(),
    }
}

/// The user's lines around unknown code, as in `between train.py:9 and train.py:12`.
pub fn between(stacks: &Stacks, before: Option<StackId>, after: Option<StackId>) -> Option<String> {
    let line = |stack: Option<StackId>| {
        // The lines of backward work are those of its forward pass.
        let is_backward = stacks.leaf_to_root(stack?).any(|frame| frame.name == Frame::BACKWARD);
        let line = stacks.users_line(stack?)?.line.as_ref()?;
        Some(if is_backward { "backward work".into() } else { format!("{}:{}", line.file, line.number) })
    };
    match (line(before), line(after)) {
        (Some(before), Some(after)) if before == after => Some(format!("between {before} and the same again")),
        (Some(before), Some(after)) => Some(format!("between {before} and {after}")),
        (Some(before), None) => Some(format!("after {before}")),
        (None, after) => Some(format!("before {}", after?)),
    }
}
