//! What the host was doing while a device had no work.

mod cursor;
pub mod places;
mod shared_frames;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::cursor::Cursor;
use crate::common::Cover;
use profile::{FrameId, HostEvent, HostKind, Interval, Profile, StackId, Work, WorkEvent};

pub const NO_LAUNCH_FOLLOWED: &str = "[after the last launch]";
pub const UNKNOWN_HOST_CODE: &str = "[unknown host code]";
pub const NO_LAUNCH: &str = "[unknown: the input lacks the next launch]";
pub const UNSEEN_WORK: &str = "[unknown: the input lacks some work]";
/// In a longer time, the host does more than prepare a launch.
pub const MAX_LAUNCH_GAP_NS: u64 = 500_000;

pub struct Idle {
    /// Index into [`Profile::devices`].
    pub device: usize,
    /// Index into [`Profile::threads`].
    pub thread: Option<usize>,
    /// Only if steps were asked for.
    pub step: Option<u64>,
    pub cause: Cause,
    pub stack: Option<StackId>,
    /// The work that ended the gap, and its stream.
    pub next: Option<(Work, Option<u64>)>,
    pub ns: u64,
    pub intervals: Intervals,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The thread was in the event whose stack it is.
    Host,
    /// The thread was in no event, between these two stacks. The stack has the frames that they share, and `function`
    /// is one more, in which they were at different lines.
    Unknown {
        before: Option<StackId>,
        after: Option<StackId>,
        function: Option<FrameId>,
    },
    /// The next work had been submitted, from the stack, so the host was not to blame.
    Latency,
    /// The device may not have been idle at all.
    Unseen,
    /// The input does not say when the next work was submitted.
    NoLaunch,
    AfterLastLaunch,
}

#[derive(Clone, Copy, Default)]
pub struct Intervals {
    pub count: u64,
    /// These two are of those that were longer than [`MAX_LAUNCH_GAP_NS`].
    pub long_count: u64,
    pub long_ns: u64,
    pub longest_ns: u64,
}

impl Intervals {
    fn one(ns: u64) -> Self {
        let is_long = ns > MAX_LAUNCH_GAP_NS;
        Self { count: 1, long_count: is_long.into(), long_ns: if is_long { ns } else { 0 }, longest_ns: ns }
    }

    pub fn add(&mut self, other: Self) {
        (self.count, self.long_count) = (self.count + other.count, self.long_count + other.long_count);
        self.long_ns = self.long_ns.saturating_add(other.long_ns);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Charge {
    Host {
        stack: StackId,
        thread: u32,
    },
    Unknown {
        before: Option<StackId>,
        after: Option<StackId>,
        range: Option<StackId>,
        thread: Option<usize>,
    },
    Latency,
    /// One of those without a stack.
    Other(Cause),
}

/// A moment at which a thread's stack is known.
#[derive(Clone, Copy)]
struct Sighting {
    time_ns: u64,
    thread: usize,
    stack: StackId,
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
    let threads = timeline.threads().map(|events| (events[0].thread as usize, Cursor::new(events))).collect();
    let mut host = Host { profile, threads };
    let busy: Cover = work.iter().map(|event| event.span).collect();
    let unseen = Vec::from_iter(Cover::from_iter(timeline.unseen.iter().copied()).parts().zip(0..));
    let mut sums = IndexMap::<_, (u64, Intervals), FxBuildHasher>::default();

    for gap in period.parts().flat_map(|part| busy.gaps(part)).filter(|_| !work.is_empty()) {
        let after = work.partition_point(|event| event.span.start_ns < gap.end_ns);
        let (previous, next) = (work[..after].last().copied(), work.get(after).copied());
        let mut now_ns = gap.start_ns;
        while now_ns < gap.end_ns {
            let ((step, step_until_ns), (blind, blind_until_ns)) = (span_at(steps, now_ns), span_at(&unseen, now_ns));
            let (charge, charge_until_ns) = if blind.is_some() {
                (Charge::Other(Cause::Unseen), u64::MAX)
            } else {
                host.charge(now_ns, previous, next)
            };
            let ns = gap.end_ns.min(step_until_ns).min(blind_until_ns).min(charge_until_ns) - now_ns;
            let (sum_ns, intervals) = sums.entry((charge, next.map(|next| next.launches), step)).or_default();
            intervals.add(Intervals::one(ns));
            (*sum_ns, now_ns) = (*sum_ns + ns, now_ns + ns);
        }
    }

    let mut shared = FxHashMap::default();
    let rows = sums.into_iter().map(|((charge, launches, step), (ns, intervals))| {
        let launches = launches.map(|launches| &profile.launches[launches as usize]);
        let (cause, stack, thread) = match charge {
            Charge::Host { stack, thread } => (Cause::Host, Some(stack), Some(thread as usize)),
            Charge::Unknown { before, after, range, thread } => {
                let new = || shared_frames::of(&profile.stacks, before, after, range);
                let shared = *shared.entry((before, after, range)).or_insert_with(new);
                (Cause::Unknown { before, after, function: shared.function }, shared.stack, thread)
            }
            Charge::Latency => (Cause::Latency, launches.map(|row| row.stack), launches.and_then(|row| row.thread)),
            Charge::Other(cause) => (cause, None, None),
        };
        Idle {
            device,
            thread,
            step,
            cause,
            stack,
            next: launches.map(|row| (row.work.clone(), row.stream)),
            ns,
            intervals,
        }
    });
    rows.collect()
}

struct Host<'a> {
    profile: &'a Profile,
    threads: FxHashMap<usize, Cursor<'a>>,
}

impl<'a> Host<'a> {
    /// For a moment between two pieces of work, and until when that holds. Ask in the order of time.
    fn charge(&mut self, now_ns: u64, previous: Option<&WorkEvent>, next: Option<&WorkEvent>) -> (Charge, u64) {
        let submit_ns = next.and_then(|next| next.submit_ns);
        if submit_ns.is_some_and(|submit_ns| submit_ns <= now_ns) {
            return (Charge::Latency, u64::MAX);
        }
        let mut until_ns = submit_ns.unwrap_or(u64::MAX);
        // A backward pass has a thread of its own, which does nothing until the forward pass is over.
        let suspects = [next, previous].map(|event| self.profile.launches[event?.launches as usize].thread);
        let event = suspects.iter().flatten().find_map(|thread| {
            let (event, change_ns) = self.threads.get_mut(thread)?.innermost(now_ns);
            until_ns = until_ns.min(change_ns);
            event
        });
        // The stacks around the moment hold such a range too, and say more.
        let holds_launch = |event: &HostEvent| {
            event.kind == HostKind::Range
                && submit_ns.is_some_and(|ns| event.span.contains(ns))
                && suspects[0] == Some(event.thread as usize)
        };
        let charge = match event {
            Some(event) if !holds_launch(event) => Charge::Host { stack: event.stack, thread: event.thread },
            None if next.is_none() => Charge::Other(Cause::AfterLastLaunch),
            None if submit_ns.is_none() => Charge::Other(Cause::NoLaunch),
            range => {
                let suspects = &suspects[..if range.is_some() { 1 } else { 2 }];
                self.unknown(suspects, [previous, next].map(|event| self.launch(event?)), range)
            }
        };
        (charge, until_ns)
    }

    fn launch(&self, event: &WorkEvent) -> Option<Sighting> {
        let row = &self.profile.launches[event.launches as usize];
        Some(Sighting { time_ns: event.submit_ns?, thread: row.thread?, stack: row.stack })
    }

    /// Of the thread that was seen last.
    fn unknown(
        &self,
        suspects: &[Option<usize>],
        [previous, next]: [Option<Sighting>; 2],
        range: Option<&HostEvent>,
    ) -> Charge {
        let seen = |event: &HostEvent, time_ns| Sighting { time_ns, thread: event.thread as usize, stack: event.stack };
        let ended = suspects.iter().filter_map(|thread| self.threads.get(&(*thread)?)?.ended);
        let before = previous.filter(|launch| suspects.contains(&Some(launch.thread)));
        let before = before.into_iter().chain(ended.map(|event| seen(event, event.span.end_ns)));
        let before = before.max_by_key(|sighting| sighting.time_ns);
        let thread = before.or(next).map(|sighting| sighting.thread);
        let coming =
            thread.and_then(|thread| self.threads.get(&thread)?.next()).map(|event| seen(event, event.span.start_ns));
        let after = coming.into_iter().chain(next.filter(|launch| Some(launch.thread) == thread));
        let after = after.min_by_key(|sighting| sighting.time_ns);
        let [before, after] = [before, after].map(|sighting| Some(sighting?.stack));
        Charge::Unknown { before, after, range: range.map(|range| range.stack), thread }
    }
}

/// The number of the latest span to have begun, if it is under way, and when that may change.
fn span_at(spans: &[(Interval, u64)], time_ns: u64) -> (Option<u64>, u64) {
    let after = spans.partition_point(|(span, _)| span.start_ns <= time_ns);
    let next_ns = spans.get(after).map_or(u64::MAX, |(next, _)| next.start_ns);
    match spans[..after].last().filter(|(span, _)| span.contains(time_ns)) {
        Some(&(span, number)) => (Some(number), span.end_ns.min(next_ns)),
        None => (None, next_ns),
    }
}
