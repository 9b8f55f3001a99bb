//! Assigns the slices of one thread or stream to lanes in which they nest, because a viewer drops any that do not.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use profile::Interval;

/// Returns the lane of each slice. Slices must be sorted by start, with outer ones first. Of two slices that cross, the
/// one with the lower priority leaves lane 0; on a tie, the later one does.
pub fn lanes<Priority: Ord>(count: usize, slice: impl Fn(usize) -> (Interval, Priority)) -> Vec<u32> {
    let mut is_displaced = vec![false; count];
    // This holds the running slices, outermost first, so their end times never increase.
    let mut open = Vec::<(u64, Priority, usize)>::new();
    for index in 0..count {
        let (span, priority) = slice(index);
        while open.pop_if(|(end_ns, ..)| *end_ns <= span.start_ns).is_some() {}
        let first_crossed = open.partition_point(|(end_ns, ..)| *end_ns >= span.end_ns);
        if open[first_crossed..].iter().all(|(_, other, _)| *other < priority) {
            open.drain(first_crossed..).for_each(|(.., crossed)| is_displaced[crossed] = true);
            open.push((span.end_ns, priority, index));
        } else {
            is_displaced[index] = true;
        }
    }
    let mut overflow = Overflow::default();
    (0..count).map(|index| if is_displaced[index] { overflow.place(slice(index).0) } else { 0 }).collect()
}

/// Manages the lanes from 1 up.
#[derive(Default)]
struct Overflow {
    /// This orders the lanes by the time at which each becomes empty.
    free_at_ns: BinaryHeap<Reverse<(u64, u32)>>,
    latest: u32,
    /// These are the ends of the slices that are running in the latest lane.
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
            let mut slices = Vec::from_iter(slices.into_iter().map(|(start, ns, priority)| (Interval::lasting(start, ns), priority)));
            slices.sort_by_key(|(span, _)| (span.start_ns, Reverse(span.end_ns)));
            let lanes = lanes(slices.len(), |index| slices[index]);
            let enters = |a: Interval, b: Interval| a.start_ns < b.start_ns && b.start_ns < a.end_ns && a.end_ns < b.end_ns;
            for (&(span, priority), lane) in slices.iter().zip(&lanes) {
                let crossed = slices.iter().zip(&lanes).filter(|((other, _), _)| enters(span, *other) || enters(*other, span));
                prop_assert!(crossed.clone().all(|(_, other)| other != lane));
                prop_assert!(*lane == 0 || crossed.clone().any(|((_, other), _)| *other >= priority));
            }
        }
    }
}
