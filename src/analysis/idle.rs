//! What the host was doing while a device had no work.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cover::Cover;
use super::study::Study;
use super::summary::call_site;
use crate::profile::{Frame, FrameKind, HostEvent, HostKind, Interval, Profile, StackId, Work, WorkEvent};

pub const NO_LAUNCH_FOLLOWED: &str = "[after the last launch]";

pub struct Idle {
    /// Index into [`Profile::devices`].
    pub device: usize,
    /// Index into [`Profile::threads`].
    pub thread: Option<usize>,
    /// Only if steps were asked for.
    pub step: Option<u64>,
    /// What the host was doing, else the launch that ended the gap. `None` if none did.
    pub stack: Option<StackId>,
    /// The work that ended the gap, and its stream.
    pub next: Option<(Work, Option<u64>)>,
    /// Whether the stack is that of the next work's launch.
    pub is_at_launch: bool,
    /// Whether that work had been submitted already, so that the host was not to blame.
    pub is_latency: bool,
    pub ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Charge {
    Host { stack: StackId, thread: u32 },
    Launch,
    Latency,
}

/// `work` is the device's. `steps` are numbered spans of its process, by start, and may be left empty.
pub fn idle_of(
    profile: &Profile,
    device: usize,
    work: &[&WorkEvent],
    period: &Cover,
    steps: &[(Interval, u64)],
) -> Vec<Idle> {
    let timeline = &profile.processes[profile.devices[device].process].timeline;
    let mut threads: FxHashMap<_, _> =
        timeline.threads().map(|events| (events[0].thread as usize, Cursor::new(events))).collect();
    let busy: Cover = work.iter().map(|event| event.span).collect();
    let thread_of = |event: &&WorkEvent| profile.launches[event.launches as usize].thread;
    let mut sums = IndexMap::<_, u64, FxBuildHasher>::default();

    for gap in period.parts().flat_map(|part| busy.gaps(part)).filter(|_| !work.is_empty()) {
        let after = work.partition_point(|event| event.span.start_ns < gap.end_ns);
        let (previous, next) = (work[..after].last(), work.get(after));
        let submit_ns = next.and_then(|next| next.submit_ns);
        // A backward pass has a thread of its own, which does nothing until the forward pass is over.
        let suspects = [next.and_then(thread_of), previous.and_then(thread_of)];
        let mut now_ns = gap.start_ns;
        while now_ns < gap.end_ns {
            let (step, mut until_ns) = step_at(steps, now_ns);
            until_ns = until_ns.min(gap.end_ns);
            let charge = if submit_ns.is_some_and(|submit_ns| submit_ns <= now_ns) {
                Charge::Latency
            } else {
                until_ns = until_ns.min(submit_ns.unwrap_or(u64::MAX));
                let event = suspects.iter().flatten().find_map(|thread| {
                    let (event, change_ns) = threads.get_mut(thread)?.innermost(now_ns);
                    until_ns = until_ns.min(change_ns);
                    event
                });
                // The launch's stack holds such a range too, and says more.
                let holds_launch = |event: &&HostEvent| {
                    event.kind == HostKind::Range
                        && submit_ns.is_some_and(|ns| event.span.contains(ns))
                        && suspects[0] == Some(event.thread as usize)
                };
                event
                    .filter(|event| !holds_launch(event))
                    .map_or(Charge::Launch, |event| Charge::Host { stack: event.stack, thread: event.thread })
            };
            *sums.entry((charge, next.map(|next| next.launches), step)).or_default() += until_ns - now_ns;
            now_ns = until_ns;
        }
    }

    let rows = sums.into_iter().map(|((charge, launches, step), ns)| {
        let launches = launches.map(|launches| &profile.launches[launches as usize]);
        let (stack, thread) = match charge {
            Charge::Host { stack, thread } => (Some(stack), Some(thread as usize)),
            Charge::Launch | Charge::Latency => (launches.map(|row| row.stack), launches.and_then(|row| row.thread)),
        };
        let (is_at_launch, is_latency) = (!matches!(charge, Charge::Host { .. }), charge == Charge::Latency);
        let next = launches.map(|row| (row.work.clone(), row.stream));
        Idle { device, thread, step, stack, next, is_at_launch, is_latency, ns }
    });
    rows.collect()
}

/// Idle time by the user's line, with the range, operator or call in which it was spent. The longest first.
pub fn by_place(study: &Study) -> Vec<(String, u64)> {
    let stacks = &study.profile.stacks;
    let mut by_stack = FxHashMap::<_, u64>::default();
    for idle in &study.idle {
        let sum_ns = by_stack.entry((idle.stack, idle.is_latency)).or_default();
        *sum_ns = sum_ns.saturating_add(idle.ns);
    }
    let mut places = BTreeMap::<_, u64>::new();
    for ((stack, is_latency), ns) in by_stack {
        let place = match stack {
            _ if is_latency => "[work was on its way to the device]".into(),
            None => NO_LAUNCH_FOLLOWED.into(),
            Some(stack) => {
                let site = call_site(stacks.leaf_to_root(stack));
                let inside = stacks.leaf_to_root(stack).take_while(|frame| !frame.in_program);
                let outermost = inside
                    .filter(|frame| frame.kind == FrameKind::Annotation && frame.name != Frame::PROFILER_STEP)
                    .last();
                match outermost.filter(|_| stacks.users_line(stack).is_some()) {
                    Some(frame) => format!("{} < {site}", frame.name),
                    None if site.is_empty() => stacks.leaf(stack).name.clone(),
                    None => site,
                }
            }
        };
        let sum_ns = places.entry(place).or_default();
        *sum_ns = sum_ns.saturating_add(ns);
    }
    let mut places = Vec::from_iter(places);
    places.sort_by_key(|&(_, ns)| Reverse(ns));
    places
}

/// The latest step to have begun, if it is under way, and when that may change.
fn step_at(steps: &[(Interval, u64)], time_ns: u64) -> (Option<u64>, u64) {
    let after = steps.partition_point(|(span, _)| span.start_ns <= time_ns);
    let next_ns = steps.get(after).map_or(u64::MAX, |(next, _)| next.start_ns);
    match steps[..after].last().filter(|(span, _)| span.contains(time_ns)) {
        Some(&(span, number)) => (Some(number), span.end_ns.min(next_ns)),
        None => (None, next_ns),
    }
}

/// Goes forward through the events of one thread.
struct Cursor<'a> {
    coming: &'a [HostEvent],
    /// An event that has ended stays until those above it have, as ranges need not nest.
    open: Vec<&'a HostEvent>,
}

impl<'a> Cursor<'a> {
    fn new(events: &'a [HostEvent]) -> Self {
        Self { coming: events, open: Vec::new() }
    }

    /// The event under way that began last, and when that may change.
    fn innermost(&mut self, time_ns: u64) -> (Option<&'a HostEvent>, u64) {
        let is_over = |span: Interval| span.end_ns <= time_ns;
        while let Some((event, later)) = self.coming.split_first().filter(|(event, _)| event.span.start_ns <= time_ns) {
            self.open.extend((!is_over(event.span)).then_some(event));
            self.coming = later;
        }
        while self.open.pop_if(|event| is_over(event.span)).is_some() {}
        let next_start_ns = self.coming.first().map_or(u64::MAX, |event| event.span.start_ns);
        let event = self.open.last().copied();
        (event, event.map_or(next_start_ns, |event| event.span.end_ns.min(next_start_ns)))
    }
}
