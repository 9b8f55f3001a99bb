//! Walks through a device's gaps, and says what the timeline's own events show of each moment.

use rustc_hash::FxHashMap;

use super::Cause;
use super::cursor::Cursor;
use super::estimate::ScopeKind;
use crate::common::IntervalSet;
use profile::{HostEvent, HostKind, Interval, Profile, StackId, WorkEvent};

/// A part of a gap that has one charge.
pub struct Part<'a> {
    pub span: Interval,
    pub gap: Interval,
    pub charge: Charge,
    pub previous: Option<&'a WorkEvent>,
    pub next: Option<&'a WorkEvent>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Charge {
    Host {
        stack: StackId,
        thread: u32,
        scope: Option<ScopeKind>,
    },
    Sampled {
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

/// Visits the parts of the gaps in a device's `work`, in order.
pub fn for_each_part<'a>(
    profile: &Profile,
    device: usize,
    work: &[&'a WorkEvent],
    period: &IntervalSet,
    mut visit: impl FnMut(Part<'a>),
) {
    let timeline = &profile.processes[profile.devices[device].process].timeline;
    let threads = timeline.threads().map(|events| (events[0].thread as usize, Cursor::new(events))).collect();
    let mut host = Host { profile, threads };
    let busy: IntervalSet = work.iter().map(|event| event.span).collect();
    let unseen = Vec::from_iter(IntervalSet::from_iter(timeline.unseen.iter().copied()).parts().zip(0..));

    let mut after = 0;
    for gap in period.parts().flat_map(|part| busy.gaps(part)).filter(|_| !work.is_empty()) {
        after += work[after..].iter().take_while(|event| event.span.start_ns < gap.end_ns).count();
        let (previous, next) = (work[..after].last().copied(), work.get(after).copied());
        let mut now_ns = gap.start_ns;
        while now_ns < gap.end_ns {
            let (missing, missing_until_ns) = span_at(&unseen, now_ns);
            let (charge, charge_until_ns) = match missing {
                Some(_) => (Charge::Other(Cause::Unseen), u64::MAX),
                None => host.charge(now_ns, previous, next),
            };
            let span = Interval::between(now_ns, gap.end_ns.min(missing_until_ns).min(charge_until_ns));
            visit(Part { span, gap, charge, previous, next });
            now_ns = span.end_ns;
        }
    }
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
            Some(event) if !holds_launch(event) => {
                Charge::Host { stack: event.stack, thread: event.thread, scope: ScopeKind::of(event.kind) }
            }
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
pub fn span_at(spans: &[(Interval, u64)], time_ns: u64) -> (Option<u64>, u64) {
    let after = spans.partition_point(|(span, _)| span.start_ns <= time_ns);
    let next_ns = spans.get(after).map_or(u64::MAX, |(next, _)| next.start_ns);
    match spans[..after].last().filter(|(span, _)| span.contains(time_ns)) {
        Some(&(span, number)) => (Some(number), span.end_ns.min(next_ns)),
        None => (None, next_ns),
    }
}
