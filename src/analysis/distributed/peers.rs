//! Infers which ranks share their collectives, where the input does not say.
//!
//! No rank leaves an all-reduce before all have arrived. So the spans of true peers overlap in call after call, once a
//! constant offset between their clocks is removed.

use std::collections::BTreeMap;

use profile::Interval;

/// This many calls cover several steps, but too little time for clocks to drift far.
pub const MAX_CALLS: usize = 256;
const MIN_SHARE_THAT_OVERLAPS: f64 = 0.8;
/// This allows for a profiler's error in converting the device's clock to the host's.
const CLOCK_ERROR_NS: i128 = 10_000;
/// Peers that share a clock end a collective within this time of each other, plus the time of the transfer.
const MAX_OFFSET_ON_A_HOST_NS: i128 = 500_000;
/// The clocks of two machines drift apart by at most one part in this many.
const CLOCK_DRIFT: i128 = 20_000;
/// A rank is tested against this many of the latest groups, since its peers usually have nearby ranks.
const MAX_GROUPS_TRIED: usize = 64;

/// Holds one rank's first collectives of one kind.
pub struct Calls<'a> {
    pub rank: Option<u32>,
    /// This is set only if the calls are kernels, whose times the host's scheduler cannot delay.
    pub host: Option<&'a str>,
    /// Calls that may be the same collective have the same key in every rank.
    pub spans: BTreeMap<usize, Interval>,
}

/// Returns each rank's group number. `must_overlap` is false for a collective whose root need not wait.
pub fn groups(all: &[Calls], must_overlap: bool) -> Vec<usize> {
    // Each group has its first member and the rank of its latest member. `all` is sorted by rank.
    let mut groups = Vec::<(&Calls, Option<u32>)>::new();
    let numbers = all.iter().map(|calls| {
        let candidates = groups.iter().enumerate().rev().take(MAX_GROUPS_TRIED);
        let open = candidates.filter(|(_, (_, rank))| rank.is_none() || *rank != calls.rank);
        let best =
            open.filter_map(|(number, (first, _))| Some((timing_distance(first, calls, must_overlap)?, number))).min();
        let number = best.map_or(groups.len(), |(_, number)| number);
        groups.resize(groups.len().max(number + 1), (calls, None));
        groups[number].1 = calls.rank;
        number
    });
    numbers.collect()
}

/// Returns the deviation and the median of the offset between two ranks' end times, or `None` if they are not peers.
fn timing_distance(a: &Calls, b: &Calls, must_overlap: bool) -> Option<(i128, i128)> {
    let ends = |span: &Interval| [span.start_ns, span.end_ns].map(i128::from);
    let pairs = Vec::from_iter(a.spans.iter().filter_map(|(call, a)| Some((ends(a), ends(b.spans.get(call)?)))));
    let Some(earliest_ns) = pairs.iter().map(|([start_ns, _], _)| *start_ns).min() else { return Some((i128::MAX, 0)) };

    // Each pair of spans overlaps for one range of clock offsets. A sweep finds the offset that suits the most pairs.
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
        let shorter =
            |&([a_start, a_end], [b_start, b_end]): &([i128; 2], [i128; 2])| (a_end - a_start).min(b_end - b_start);
        let mut shorter_ns = Vec::from_iter(pairs.iter().map(shorter));
        let (_, &mut transfer_ns, _) = shorter_ns.select_nth_unstable(pairs.len() / 2);
        (median_ns.abs() <= transfer_ns + MAX_OFFSET_ON_A_HOST_NS).then_some(())?;
    }
    let deviation_ns = offsets_ns.iter().map(|ns| (ns - median_ns).abs()).sum::<i128>() / pairs.len() as i128;
    Some((deviation_ns, median_ns.abs()))
}
