//! Attributes each gap in a device's work to what the host was doing then.

mod cursor;
pub mod places;
mod shared_frames;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::cursor::Cursor;
use crate::common::{IntervalSet, add_to};
use profile::{FrameId, HostEvent, HostKind, Interval, Profile, StackId, Work, WorkEvent};

pub(crate) const NO_LAUNCH_FOLLOWED: &str = "[after the last launch]";
pub(crate) const UNKNOWN_HOST_CODE: &str = "[unknown host code]";
pub(crate) const NO_LAUNCH: &str = "[unknown: the input lacks the next launch]";
pub(crate) const UNSEEN_WORK: &str = "[unknown: the input lacks some work]";
/// In a longer gap than this, the host does more than prepare a launch.
pub(crate) const MAX_LAUNCH_GAP_NS: u64 = 500_000;

pub struct Idle {
    /// Index into [`Profile::devices`].
    pub device: usize,
    /// Index into [`Profile::threads`].
    pub thread: Option<usize>,
    /// This is set only if the caller passed steps.
    pub step: Option<u64>,
    pub cause: Cause,
    pub stack: Option<StackId>,
    /// This work, on this stream, ended the gap.
    pub next: Option<(Work, Option<u64>)>,
    pub ns: u64,
    pub gaps: GapStats,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The thread was in the event that has this stack.
    Host,
    /// The thread was between events with these two stacks. [`Idle::stack`] has the frames that they share, and
    /// `function` is one more shared function, in which their lines differ.
    Unknown {
        before: Option<StackId>,
        after: Option<StackId>,
        function: Option<FrameId>,
    },
    /// The next work had been submitted from this stack already, so the host did not cause the gap.
    Latency,
    /// The input lacks some work at this time, so the device may not have been idle.
    Unseen,
    /// The input does not say when the next work was submitted.
    NoLaunch,
    AfterLastLaunch,
}

#[derive(Clone, Copy, Default)]
pub struct GapStats {
    pub count: u64,
    /// These two fields count only the gaps that are longer than [`MAX_LAUNCH_GAP_NS`].
    pub long_count: u64,
    pub long_ns: u64,
    pub longest_ns: u64,
}

impl GapStats {
    fn one(ns: u64) -> Self {
        let is_long = ns > MAX_LAUNCH_GAP_NS;
        Self { count: 1, long_count: is_long.into(), long_ns: if is_long { ns } else { 0 }, longest_ns: ns }
    }

    pub(crate) fn add(&mut self, other: Self) {
        (self.count, self.long_count) = (self.count + other.count, self.long_count + other.long_count);
        add_to(&mut self.long_ns, other.long_ns);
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
    /// The cause has no stack.
    Other(Cause),
}

/// Records a moment at which a thread's stack is known.
#[derive(Clone, Copy)]
struct Observation {
    time_ns: u64,
    thread: usize,
    stack: StackId,
}

/// Attributes the gaps in one device's `work`. They are also divided among `steps`, which are sorted numbered spans.
pub(crate) fn idle_of(
    profile: &Profile,
    device: usize,
    work: &[&WorkEvent],
    period: &IntervalSet,
    steps: &[(Interval, u64)],
) -> Vec<Idle> {
    let timeline = &profile.processes[profile.devices[device].process].timeline;
    let threads = timeline.threads().map(|events| (events[0].thread as usize, Cursor::new(events))).collect();
    let mut host = Host { profile, threads };
    let busy: IntervalSet = work.iter().map(|event| event.span).collect();
    let unseen = Vec::from_iter(IntervalSet::from_iter(timeline.unseen.iter().copied()).parts().zip(0..));
    let mut sums = IndexMap::<_, (u64, GapStats), FxBuildHasher>::default();

    for gap in period.parts().flat_map(|part| busy.gaps(part)).filter(|_| !work.is_empty()) {
        let after = work.partition_point(|event| event.span.start_ns < gap.end_ns);
        let (previous, next) = (work[..after].last().copied(), work.get(after).copied());
        let mut now_ns = gap.start_ns;
        while now_ns < gap.end_ns {
            let ((step, step_until_ns), (missing, missing_until_ns)) =
                (span_at(steps, now_ns), span_at(&unseen, now_ns));
            let (charge, charge_until_ns) = match missing {
                Some(_) => (Charge::Other(Cause::Unseen), u64::MAX),
                None => host.charge(now_ns, previous, next),
            };
            let ns = gap.end_ns.min(step_until_ns).min(missing_until_ns).min(charge_until_ns) - now_ns;
            let (sum_ns, gaps) = sums.entry((charge, next.map(|next| next.launches), step)).or_default();
            gaps.add(GapStats::one(ns));
            (*sum_ns, now_ns) = (*sum_ns + ns, now_ns + ns);
        }
    }

    let mut shared = FxHashMap::default();
    let rows = sums.into_iter().map(|((charge, launches, step), (ns, gaps))| {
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
        let next = launches.map(|row| (row.work.clone(), row.stream));
        Idle { device, thread, step, cause, stack, next, ns, gaps }
    });
    rows.collect()
}

struct Host<'a> {
    profile: &'a Profile,
    threads: FxHashMap<usize, Cursor<'a>>,
}

impl<'a> Host<'a> {
    /// Attributes a moment between two pieces of work, and says until when that holds. Calls must be in order of time.
    fn charge(&mut self, now_ns: u64, previous: Option<&WorkEvent>, next: Option<&WorkEvent>) -> (Charge, u64) {
        let submit_ns = next.and_then(|next| next.submit_ns);
        if submit_ns.is_some_and(|submit_ns| submit_ns <= now_ns) {
            return (Charge::Latency, u64::MAX);
        }
        let mut until_ns = submit_ns.unwrap_or(u64::MAX);
        // The previous launcher is checked too, because the backward pass's thread is idle until the forward pass ends.
        let launchers = [next, previous].map(|event| self.profile.launches[event?.launches as usize].thread);
        let event = launchers.iter().flatten().find_map(|thread| {
            let (event, change_ns) = self.threads.get_mut(thread)?.innermost(now_ns);
            until_ns = until_ns.min(change_ns);
            event
        });
        // A range around the next launch is too coarse: the stacks before and after the moment include it and say more.
        let holds_launch = |event: &HostEvent| {
            event.kind == HostKind::Range
                && submit_ns.is_some_and(|ns| event.span.contains(ns))
                && launchers[0] == Some(event.thread as usize)
        };
        let charge = match event {
            Some(event) if !holds_launch(event) => Charge::Host { stack: event.stack, thread: event.thread },
            None if next.is_none() => Charge::Other(Cause::AfterLastLaunch),
            None if submit_ns.is_none() => Charge::Other(Cause::NoLaunch),
            range => {
                let launchers = &launchers[..if range.is_some() { 1 } else { 2 }];
                self.unknown(launchers, [previous, next].map(|event| self.launch(event?)), range)
            }
        };
        (charge, until_ns)
    }

    fn launch(&self, event: &WorkEvent) -> Option<Observation> {
        let row = &self.profile.launches[event.launches as usize];
        Some(Observation { time_ns: event.submit_ns?, thread: row.thread?, stack: row.stack })
    }

    /// Attributes a moment outside all events to the thread that was observed last, between its nearest known stacks.
    fn unknown(
        &self,
        launchers: &[Option<usize>],
        [previous, next]: [Option<Observation>; 2],
        range: Option<&HostEvent>,
    ) -> Charge {
        let seen =
            |event: &HostEvent, time_ns| Observation { time_ns, thread: event.thread as usize, stack: event.stack };
        let ended = launchers.iter().filter_map(|thread| self.threads.get(&(*thread)?)?.ended);
        let before = previous.filter(|launch| launchers.contains(&Some(launch.thread)));
        let before = before.into_iter().chain(ended.map(|event| seen(event, event.span.end_ns)));
        let before = before.max_by_key(|observation| observation.time_ns);
        let thread = before.or(next).map(|observation| observation.thread);
        let coming =
            thread.and_then(|thread| self.threads.get(&thread)?.next()).map(|event| seen(event, event.span.start_ns));
        let after = coming.into_iter().chain(next.filter(|launch| Some(launch.thread) == thread));
        let after = after.min_by_key(|observation| observation.time_ns);
        let [before, after] = [before, after].map(|observation| Some(observation?.stack));
        Charge::Unknown { before, after, range: range.map(|range| range.stack), thread }
    }
}

/// Returns the number of the latest span to begin if it is still running, and the next time at which that may change.
fn span_at(spans: &[(Interval, u64)], time_ns: u64) -> (Option<u64>, u64) {
    let after = spans.partition_point(|(span, _)| span.start_ns <= time_ns);
    let next_ns = spans.get(after).map_or(u64::MAX, |(next, _)| next.start_ns);
    match spans[..after].last().filter(|(span, _)| span.contains(time_ns)) {
        Some(&(span, number)) => (Some(number), span.end_ns.min(next_ns)),
        None => (None, next_ns),
    }
}
