//! Shares out the slices of one thread or stream among lanes in which they nest: a viewer drops a slice that does not.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use profile::Interval;

/// The lane of each slice. They come by start, an outer one first, each with its claim to lane 0. Of two that cross,
/// the one with the lower claim leaves it, or else the later one.
pub fn lanes<Claim: Ord>(count: usize, slice: impl Fn(usize) -> (Interval, Claim)) -> Vec<u32> {
    let mut is_displaced = vec![false; count];
    // The ends of the slices under way, outermost first, so that they never rise.
    let mut open = Vec::<(u64, Claim, usize)>::new();
    for index in 0..count {
        let (span, claim) = slice(index);
        while open.pop_if(|(end_ns, ..)| *end_ns <= span.start_ns).is_some() {}
        let first_crossed = open.partition_point(|(end_ns, ..)| *end_ns >= span.end_ns);
        if open[first_crossed..].iter().all(|(_, other, _)| *other < claim) {
            open.drain(first_crossed..).for_each(|(.., crossed)| is_displaced[crossed] = true);
            open.push((span.end_ns, claim, index));
        } else {
            is_displaced[index] = true;
        }
    }
    let mut overflow = Overflow::default();
    (0..count).map(|index| if is_displaced[index] { overflow.place(slice(index).0) } else { 0 }).collect()
}

/// The lanes from 1 up.
#[derive(Default)]
struct Overflow {
    /// Each lane, by when it is empty again.
    free_at_ns: BinaryHeap<Reverse<(u64, u32)>>,
    latest: u32,
    /// In the latest lane.
    open_ends_ns: Vec<u64>,
}

impl Overflow {
    fn place(&mut self, span: Interval) -> u32 {
        while self.open_ends_ns.pop_if(|end_ns| *end_ns <= span.start_ns).is_some() {}
        if self.open_ends_ns.last().is_none_or(|&end_ns| end_ns < span.end_ns) {
            let lanes = self.free_at_ns.len() as u32;
            let has_free = self.free_at_ns.peek().is_some_and(|&Reverse((free_ns, _))| free_ns <= span.start_ns);
            let free = has_free.then(|| self.free_at_ns.pop()).flatten();
            self.latest = free.map_or(lanes + 1, |Reverse((_, lane))| lane);
            self.free_at_ns.push(Reverse((span.end_ns, self.latest)));
            self.open_ends_ns.clear();
        }
        self.open_ends_ns.push(span.end_ns);
        self.latest
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_lane_has_slices_that_cross_and_none_leaves_lane_0_needlessly(
            slices in prop::collection::vec((0..60_u64, 0..25_u64, 0..3_u8), 0..30),
        ) {
            let mut slices = Vec::from_iter(slices.into_iter().map(|(start, ns, claim)| (Interval::lasting(start, ns), claim)));
            slices.sort_by_key(|(span, _)| (span.start_ns, Reverse(span.end_ns)));
            let lanes = lanes(slices.len(), |index| slices[index]);
            let enters = |a: Interval, b: Interval| a.start_ns < b.start_ns && b.start_ns < a.end_ns && a.end_ns < b.end_ns;
            for (&(span, claim), lane) in slices.iter().zip(&lanes) {
                let crossed = slices.iter().zip(&lanes).filter(|((other, _), _)| enters(span, *other) || enters(*other, span));
                prop_assert!(crossed.clone().all(|(_, other)| other != lane));
                prop_assert!(*lane == 0 || crossed.clone().any(|((_, other), _)| *other >= claim));
            }
        }
    }
}
