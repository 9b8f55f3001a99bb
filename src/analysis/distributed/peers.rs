//! Which ranks make their collectives together, where the input does not say.
//!
//! No rank leaves an all-reduce before every other has come, so the spans of true peers overlap, call after call, once
//! one clock is set off against the other by a constant.

use std::collections::BTreeMap;

use profile::Interval;

/// Enough for several steps, and over before clocks drift far.
pub const MAX_CALLS: usize = 256;
const MIN_SHARE_THAT_OVERLAPS: f64 = 0.8;
/// A profiler converts the device's clock to the host's only so well.
const CLOCK_ERROR_NS: i128 = 10_000;
/// Between the ends of peers that share a clock, beyond the time of the transfer.
const MAX_OFFSET_ON_A_HOST_NS: i128 = 500_000;
/// Clocks of two machines part by up to one part in so many.
const CLOCK_DRIFT: i128 = 20_000;
/// Groups that a rank is tried against. Its own is made by the ranks next to it.
const MAX_GROUPS_TRIED: usize = 64;

/// One rank's first collectives of one kind.
#[derive(Default)]
pub struct Calls<'a> {
    pub rank: Option<u32>,
    /// The machine, if that is known and the calls are kernels, which no scheduler holds up.
    pub host: Option<&'a str>,
    /// By a number that is the same for calls that may be one collective.
    pub spans: BTreeMap<usize, Interval>,
}

/// For each, the number of its group. `must_overlap` is false for a collective whose root need not wait.
pub fn groups(all: &[Calls], must_overlap: bool) -> Vec<usize> {
    // Each with its first member, and the rank of its last. They come by rank.
    let mut groups = Vec::<(&Calls, Option<u32>)>::new();
    let numbers = all.iter().map(|calls| {
        let candidates = groups.iter().enumerate().rev().take(MAX_GROUPS_TRIED);
        let open = candidates.filter(|(_, (_, rank))| rank.is_none() || *rank != calls.rank);
        let best = open.filter_map(|(number, (first, _))| Some((misfit(first, calls, must_overlap)?, number))).min();
        let number = best.map_or(groups.len(), |(_, number)| number);
        groups.resize(groups.len().max(number + 1), (calls, None));
        groups[number].1 = calls.rank;
        number
    });
    numbers.collect()
}

/// How much the difference between their ends varies, then how large it is. `None` if they cannot be peers.
fn misfit(a: &Calls, b: &Calls, must_overlap: bool) -> Option<(i128, i128)> {
    let ends = |span: &Interval| [span.start_ns, span.end_ns].map(i128::from);
    let pairs = Vec::from_iter(a.spans.iter().filter_map(|(call, a)| Some((ends(a), ends(b.spans.get(call)?)))));
    let Some(earliest_ns) = pairs.iter().map(|([start_ns, _], _)| *start_ns).min() else { return Some((i128::MAX, 0)) };

    // Each pair overlaps under one range of offsets.
    let mut edges = Vec::from_iter(pairs.iter().flat_map(|([a_start_ns, a_end_ns], [b_start_ns, b_end_ns])| {
        let error_ns = CLOCK_ERROR_NS + (a_end_ns - earliest_ns) / CLOCK_DRIFT;
        [(a_start_ns - b_end_ns - error_ns, 1), (a_end_ns - b_start_ns + error_ns, -1)]
    }));
    edges.sort_unstable();
    let counts = edges.iter().scan(0, |count, (_, change)| {
        *count += change;
        Some(*count)
    });
    if must_overlap && f64::from(counts.max().unwrap_or(0)) < pairs.len() as f64 * MIN_SHARE_THAT_OVERLAPS {
        return None;
    }
    let mut offsets_ns = Vec::from_iter(pairs.iter().map(|([_, a_end_ns], [_, b_end_ns])| a_end_ns - b_end_ns));
    let (_, &mut median_ns, _) = offsets_ns.select_nth_unstable(pairs.len() / 2);
    if must_overlap && a.host.is_some() && a.host == b.host {
        let mut shorter_ns = Vec::from_iter(
            pairs.iter().map(|([a_start, a_end], [b_start, b_end])| (a_end - a_start).min(b_end - b_start)),
        );
        let (_, &mut transfer_ns, _) = shorter_ns.select_nth_unstable(pairs.len() / 2);
        (median_ns.abs() <= transfer_ns + MAX_OFFSET_ON_A_HOST_NS).then_some(())?;
    }
    let deviation_ns = offsets_ns.iter().map(|ns| (ns - median_ns).abs()).sum::<i128>() / pairs.len() as i128;
    Some((deviation_ns, median_ns.abs()))
}
