//! Attributes each gap in a device's work to what the host was doing then.

mod cursor;
mod estimate;
mod gaps;
pub(crate) mod looks;
pub mod places;
mod shared_frames;
pub(crate) mod stretches;
#[cfg(test)]
mod tests;
pub(crate) mod workers;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::estimate::{Piece, Scope, ScopeKind, Setting, estimate};
use self::gaps::{Charge, Part, for_each_part, span_at};
use self::looks::Looks;
pub use self::stretches::Stretch;
use crate::common::{IntervalSet, add_to};
use profile::{FrameId, Interval, Profile, StackId, Stacks, Work, WorkEvent};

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
    /// Samples found the thread on this stack, which may go on to the thread or process that it waited for.
    Sampled,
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

/// Attributes the gaps in one device's `work`. They are also divided among `steps`, which are sorted numbered spans.
/// `stretches` is the result of [`stretches_of`].
pub(crate) fn idle_of(
    profile: &Profile,
    device: usize,
    work: &[&WorkEvent],
    period: &IntervalSet,
    steps: &[(Interval, u64)],
    stretches: &[Stretch],
) -> Vec<Idle> {
    let mut sums = IndexMap::<_, (u64, GapStats), FxBuildHasher>::default();
    for_each_idle(profile, device, work, period, steps, stretches, |key, ns| {
        let (sum_ns, gaps) = sums.entry(key).or_default();
        gaps.add(GapStats::one(ns));
        *sum_ns += ns;
    });
    let mut rows = IdleRows::new(profile, device);
    sums.into_iter().map(|(key, (ns, gaps))| Idle { ns, gaps, ..rows.empty(key) }).collect()
}

/// The moments that agree in this belong to one [`Idle`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct IdleKey {
    charge: Charge,
    /// The work that ended the gap has this row of launches.
    next: Option<u32>,
    pub step: Option<u64>,
}

/// Visits the lengths that [`idle_of`] adds up, in order of time.
pub(crate) fn for_each_idle(
    profile: &Profile,
    device: usize,
    work: &[&WorkEvent],
    period: &IntervalSet,
    steps: &[(Interval, u64)],
    mut stretches: &[Stretch],
    mut visit: impl FnMut(IdleKey, u64),
) {
    let origin_ns = profile.processes[profile.devices[device].process].timeline.origin_unix_ns;
    let span_of = |stretch: &Stretch| stretch.unix_span.counted_from(origin_ns);
    for_each_part(profile, device, work, period, |Part { span, charge, next, .. }| {
        let mut now_ns = span.start_ns;
        while now_ns < span.end_ns {
            stretches = &stretches[stretches.iter().take_while(|it| span_of(it).end_ns <= now_ns).count()..];
            let (charge, charge_until_ns) = match stretches.first().map(|stretch| (span_of(stretch), stretch)) {
                Some((own, &Stretch { stack, thread, .. })) if own.contains(now_ns) => {
                    (Charge::Sampled { stack, thread }, own.end_ns)
                }
                later => (charge, later.map_or(u64::MAX, |(own, _)| own.start_ns)),
            };
            let (step, step_until_ns) = span_at(steps, now_ns);
            let ns = span.end_ns.min(step_until_ns).min(charge_until_ns) - now_ns;
            visit(IdleKey { charge, next: next.map(|next| next.launches), step }, ns);
            now_ns += ns;
        }
    });
}

/// Makes the rows of one device.
pub(crate) struct IdleRows<'a> {
    profile: &'a Profile,
    device: usize,
    /// The key has the stacks before and after a moment, and that of its range.
    shared: FxHashMap<[Option<StackId>; 3], shared_frames::SharedFrames>,
}

impl<'a> IdleRows<'a> {
    pub fn new(profile: &'a Profile, device: usize) -> Self {
        Self { profile, device, shared: FxHashMap::default() }
    }

    /// Returns a key's row, without any time.
    pub fn empty(&mut self, IdleKey { charge, next, step }: IdleKey) -> Idle {
        let launches = next.map(|launches| &self.profile.launches[launches as usize]);
        let (cause, stack, thread) = match charge {
            Charge::Sampled { stack, thread } => (Cause::Sampled, Some(stack), Some(thread as usize)),
            Charge::Host { stack, thread, .. } => (Cause::Host, Some(stack), Some(thread as usize)),
            Charge::Unknown { before, after, range, thread } => {
                let new = || shared_frames::of(&self.profile.stacks, before, after, range);
                let shared = *self.shared.entry([before, after, range]).or_insert_with(new);
                (Cause::Unknown { before, after, function: shared.function }, shared.stack, thread)
            }
            Charge::Latency => (Cause::Latency, launches.map(|row| row.stack), launches.and_then(|row| row.thread)),
            Charge::Other(cause) => (cause, None, None),
        };
        let next = launches.map(|row| (row.work.clone(), row.stream));
        Idle { device: self.device, thread, step, cause, stack, next, ns: 0, gaps: GapStats::default() }
    }
}

/// Says what the samples show of a device's gaps in each of the sets of Unix time, which must not overlap. The result is
/// sorted, and its stacks are added to the profile.
pub(crate) fn stretches_of(profile: &mut Profile, device: usize, unix_times: &[IntervalSet]) -> Vec<Stretch> {
    let process = profile.devices[device].process;
    let timeline = &profile.processes[process].timeline;
    if timeline.samples.is_empty() {
        return Vec::new();
    }
    let row_of = |event: &WorkEvent| &profile.launches[event.launches as usize];
    let work = Vec::from_iter(timeline.work.iter().filter(|event| row_of(event).device == Some(device)));
    let launchers = rustc_hash::FxHashSet::from_iter(work.iter().filter_map(|event| row_of(event).thread));
    let threads = Looks::by_thread(profile, process, |thread| launchers.contains(&thread));
    let mut charged = Vec::new();
    for times in unix_times {
        // The timeline begins with the first launch or range, and the host was at work before that too.
        let setting = Setting { threads: [work.first().and_then(|first| row_of(first).thread), None], scope: None };
        let early = times.parts().map(|part| part.within(Interval::between(0, timeline.origin_unix_ns)));
        let mut pieces =
            Vec::from_iter(early.map(|unix_span| Piece { unix_span, gap_unix_ns: 0, setting, neighbours: [None; 2] }));
        let period = times.parts().map(|part| part.counted_from(timeline.origin_unix_ns)).collect();
        for_each_part(profile, device, &work, &period, |part| {
            let launchers = [part.next, part.previous].map(|event| row_of(event?).thread);
            pieces.extend(piece_of(&part, launchers, timeline.origin_unix_ns, &profile.stacks));
        });
        charged.extend(estimate(profile, &threads, &pieces));
    }
    charged.sort_by_key(|charged| charged.piece.unix_span);
    stretches::of(profile, process, charged)
}

/// Returns `None` if samples have nothing to add to the part's charge.
fn piece_of(part: &Part, [next, previous]: [Option<usize>; 2], origin_unix_ns: u64, stacks: &Stacks) -> Option<Piece> {
    let (scope, neighbours) = match part.charge {
        Charge::Host { stack, thread, scope } => {
            (Some(Scope { thread: thread as usize, stack, kind: scope? }), [None; 2])
        }
        Charge::Unknown { before, after, range, .. } => {
            (next.zip(range).map(|(thread, stack)| Scope { thread, stack, kind: ScopeKind::Range }), [before, after])
        }
        Charge::Other(Cause::AfterLastLaunch) => (None, [None; 2]),
        Charge::Sampled { .. } | Charge::Latency | Charge::Other(_) => return None,
    };
    // The layers of a model share their looks, as each alone may have too few.
    let neighbours = neighbours.map(|stack| stack.map(|stack| stacks.first_alike(stack)));
    // In an operator or a data loader, the next launcher is not waiting for the previous one.
    let is_occupied = scope.is_some_and(|scope| Some(scope.thread) == next && scope.kind != ScopeKind::Range);
    let threads = [next, previous.filter(|_| previous != next && !is_occupied)];
    let (unix_span, gap_unix_ns) = (part.span.later_by(origin_unix_ns), part.gap.later_by(origin_unix_ns).start_ns);
    Some(Piece { unix_span, gap_unix_ns, setting: Setting { threads, scope }, neighbours })
}
