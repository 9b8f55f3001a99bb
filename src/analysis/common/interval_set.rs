//! Stores a union of time intervals, and measures how much of any other interval it covers.

use profile::Interval;

#[derive(Clone, Default)]
pub struct IntervalSet {
    /// The parts are sorted, and no two touch.
    parts: Vec<Interval>,
    /// This is the total length of the parts before each part.
    before_ns: Vec<u64>,
}

impl FromIterator<Interval> for IntervalSet {
    fn from_iter<I: IntoIterator<Item = Interval>>(intervals: I) -> Self {
        let absorb = |next: &Interval, last: &mut Interval| {
            let touches = (last.start_ns..=last.end_ns).contains(&next.start_ns);
            last.end_ns = if touches { last.end_ns.max(next.end_ns) } else { last.end_ns };
            touches
        };
        // Events arrive mostly sorted and nested, so merging neighbours first leaves few intervals to sort.
        let mut parts = Vec::<Interval>::new();
        for next in intervals.into_iter().filter(|interval| interval.duration_ns() > 0) {
            if !parts.last_mut().is_some_and(|last| absorb(&next, last)) {
                parts.push(next);
            }
        }
        parts.sort();
        parts.dedup_by(|next, last| absorb(next, last));
        let lengths = parts.iter().map(|part| part.duration_ns());
        let before_ns = lengths.scan(0, |sum_ns, ns| Some(std::mem::replace(sum_ns, *sum_ns + ns))).collect();
        Self { parts, before_ns }
    }
}

impl IntervalSet {
    pub fn parts(&self) -> impl Iterator<Item = Interval> {
        self.parts.iter().copied()
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        self.parts().chain(other.parts()).collect()
    }

    pub fn total_ns(&self) -> u64 {
        self.until_ns(u64::MAX)
    }

    /// Returns the shortest interval that holds the whole set.
    pub fn hull(&self) -> Option<Interval> {
        self.parts().reduce(Interval::hull)
    }

    /// Returns the length of the intersection with another set.
    pub fn overlap_ns(&self, other: &Self) -> u64 {
        other.parts().map(|part| self.within_ns(part)).sum()
    }

    /// Returns how much of the interval is in the set.
    pub fn within_ns(&self, interval: Interval) -> u64 {
        self.until_ns(interval.end_ns) - self.until_ns(interval.start_ns)
    }

    fn until_ns(&self, time_ns: u64) -> u64 {
        let Some(last) = self.parts.partition_point(|part| part.start_ns < time_ns).checked_sub(1) else { return 0 };
        self.before_ns[last] + (self.parts[last].end_ns.min(time_ns) - self.parts[last].start_ns)
    }

    /// Returns the parts of the interval that are not in the set, in order.
    pub fn gaps(&self, interval: Interval) -> impl Iterator<Item = Interval> {
        let first = self.parts.partition_point(|part| part.end_ns <= interval.start_ns);
        let inside = self.parts[first..].iter().copied().take_while(move |part| part.start_ns < interval.end_ns);
        let gaps = inside.chain([Interval::lasting(interval.end_ns, 0)]).scan(interval.start_ns, |free_ns, part| {
            Some(Interval::between(std::mem::replace(free_ns, part.end_ns), part.start_ns))
        });
        gaps.filter(|gap| gap.duration_ns() > 0)
    }

    pub fn without(&self, other: &Self) -> Self {
        self.parts().flat_map(|part| other.gaps(part)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn interval() -> impl Strategy<Value = Interval> {
        (0..100_u64, 0..20_u64).prop_map(|(start_ns, duration_ns)| Interval::lasting(start_ns, duration_ns))
    }

    proptest! {
        #[test]
        fn it_agrees_with_a_count_of_instants(intervals in prop::collection::vec(interval(), 0..12), asked in interval()) {
            let set = IntervalSet::from_iter(intervals.iter().copied());
            let (covered, free): (Vec<_>, Vec<_>) =
                (asked.start_ns..asked.end_ns).partition(|&ns| intervals.iter().any(|interval| interval.contains(ns)));
            prop_assert_eq!(set.within_ns(asked), covered.len() as u64);
            prop_assert_eq!(Vec::from_iter(set.gaps(asked).flat_map(|gap| gap.start_ns..gap.end_ns)), free);
        }
    }
}
