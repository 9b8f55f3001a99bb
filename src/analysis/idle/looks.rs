//! Lists the looks at one thread, so that those in any interval, however short, are a fair sample of it.

use rustc_hash::FxHashMap;

use crate::common::IntervalSet;
use profile::{Frame, HostSample, Interval, Profile};

/// The sampler's rounds are never closer than this, on average.
const MIN_ROUND_NS: u64 = 10_000_000;

#[derive(Clone, Copy)]
pub struct Look {
    pub unix_span: Interval,
    /// It is `None` if the thread is known to have been in this state throughout the span.
    pub seen_unix_ns: Option<u64>,
    /// Index into [`Profile::sampled`].
    pub row: u32,
    /// For this share of the span, the thread had no processor.
    pub queued_share: f64,
}

impl Look {
    /// Returns how much of an interval the look speaks for. The chance that it is taken there is the inverse of its span.
    pub fn weight_ns(&self, interval: Interval) -> u64 {
        match self.seen_unix_ns {
            Some(seen_ns) if interval.contains(seen_ns) => self.unix_span.duration_ns(),
            Some(_) => 0,
            None => self.unix_span.within(interval).duration_ns(),
        }
    }

    pub fn queued_part(&self, ns: u64) -> u64 {
        ((ns as f64 * self.queued_share).round() as u64).min(ns)
    }
}

pub struct Looks {
    /// They are in order, and their spans do not overlap.
    looks: Vec<Look>,
    /// The thread was being sampled in this time.
    pub covered: IntervalSet,
    /// This is the usual time between two looks.
    pub round_ns: u64,
}

impl Looks {
    /// Returns the looks at each of a process's threads that `is_wanted`.
    pub fn by_thread(profile: &Profile, process: usize, is_wanted: impl Fn(usize) -> bool) -> FxHashMap<usize, Self> {
        let thread_of = |sample: &HostSample| profile.sampled[sample.row as usize].thread;
        let threads = profile.processes[process].timeline.samples.chunk_by(|a, b| thread_of(a) == thread_of(b));
        let wanted = threads.filter(|samples| is_wanted(thread_of(&samples[0])));
        wanted.map(|samples| (thread_of(&samples[0]), Self::of(profile, samples))).collect()
    }

    fn of(profile: &Profile, samples: &[HostSample]) -> Self {
        let mut whole = Vec::<Look>::new();
        for sample in samples {
            let row = &profile.sampled[sample.row as usize];
            let free_ns = whole.last().map_or(0, |last| last.unix_span.end_ns);
            let unix_span = sample.unix_span.within(Interval::between(free_ns, u64::MAX));
            if unix_span.duration_ns() == 0 || profile.stacks.leaf(row.stack).name == Frame::UNSAMPLED {
                continue;
            }
            let seen_unix_ns = sample.seen_unix_ns.map(|ns| ns.clamp(unix_span.start_ns, unix_span.end_ns - 1));
            let queued_share = sample.queued_ns as f64 / sample.unix_span.duration_ns() as f64;
            match whole.last_mut().filter(|last| last.row == sample.row && free_ns == unix_span.start_ns) {
                // Each flush of the sampler cuts a long wait.
                Some(last) if last.seen_unix_ns.or(seen_unix_ns).is_none() => last.unix_span.end_ns = unix_span.end_ns,
                _ => whole.push(Look { unix_span, seen_unix_ns, row: sample.row, queued_share }),
            }
        }
        let round_ns = usual_round_ns(samples);
        let mut looks = Vec::with_capacity(whole.len());
        for (index, &look) in whole.iter().enumerate() {
            match look.seen_unix_ns {
                Some(_) => looks.push(look),
                None => looks.extend(visits(look, whole[..index].last(), whole.get(index + 1), round_ns)),
            }
        }
        Self { covered: looks.iter().map(|look| look.unix_span).collect(), looks, round_ns }
    }

    /// Returns the looks whose spans overlap the interval.
    pub fn around(&self, interval: Interval) -> &[Look] {
        let later = &self.looks[self.looks.partition_point(|look| look.unix_span.end_ns <= interval.start_ns)..];
        &later[..later.iter().take_while(|look| look.unix_span.start_ns < interval.end_ns).count()]
    }
}

/// Returns the median time between looks, weighed by time, since a few dense seconds would outnumber a sparse hour.
pub fn usual_round_ns<'a>(samples: impl IntoIterator<Item = &'a HostSample>) -> u64 {
    let single = samples.into_iter().filter(|sample| sample.seen_unix_ns.is_some());
    let mut rounds_ns = Vec::from_iter(single.map(|sample| sample.unix_span.duration_ns()));
    rounds_ns.sort_unstable();
    let mut left_ns = rounds_ns.iter().copied().fold(0, u64::saturating_add) / 2;
    let is_middle = |&ns: &u64| {
        left_ns = left_ns.saturating_sub(ns);
        left_ns == 0
    };
    rounds_ns.into_iter().find(is_middle).unwrap_or(0).max(MIN_ROUND_NS)
}

/// Splits a long wait into its first visit, the time in which it is certain, and its last visit. The span's edges are only
/// estimates, so without this the wait would claim the short gap that follows it, in which the thread already runs.
fn visits(wait: Look, before: Option<&Look>, after: Option<&Look>, round_ns: u64) -> impl Iterator<Item = Look> {
    let (Interval { start_ns, end_ns }, half_ns) = (wait.unix_span, round_ns / 2);
    // An edge lies halfway between two visits, so a neighbour's time gives this wait's own.
    let margin_ns = |neighbour: Option<&Look>, edge_ns: u64| {
        let touching = neighbour.filter(|it| it.unix_span.start_ns == edge_ns || it.unix_span.end_ns == edge_ns);
        let known_ns = touching.and_then(|it| Some(it.seen_unix_ns?.abs_diff(edge_ns)));
        known_ns.unwrap_or(half_ns).min(wait.unix_span.duration_ns() / 2)
    };
    let (first_ns, last_ns) = (start_ns + margin_ns(before, start_ns), end_ns - margin_ns(after, end_ns));
    let reach_ns = half_ns.min((last_ns - first_ns) / 2);
    let parts = [
        (start_ns, first_ns + reach_ns, Some(first_ns)),
        (first_ns + reach_ns, last_ns - reach_ns, None),
        (last_ns - reach_ns, end_ns, Some(last_ns)),
    ];
    parts.into_iter().filter(|(start_ns, end_ns, _)| start_ns < end_ns).map(move |(start_ns, end_ns, seen_ns)| Look {
        unix_span: Interval { start_ns, end_ns },
        seen_unix_ns: seen_ns.map(|ns| ns.min(end_ns - 1)),
        ..wait
    })
}
