//! Maps ranges of addresses to values. Ranges never overlap: a new one evicts every one that it touches.

use std::collections::BTreeMap;
use std::ops::Range;

/// The key is a range's start, and the value holds its end.
pub struct AddressMap<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for AddressMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> AddressMap<T> {
    /// Returns the value whose range holds the address, and the address's offset in that range.
    pub fn get(&self, address: u64) -> Option<(&T, u64)> {
        let (start, (end, value)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some((value, address - start))
    }

    /// Returns the start and value of each range that overlaps this one.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &T)> {
        let overlapping = self.0.range(..range.end).rev().take_while(move |(_, (end, _))| *end > range.start);
        overlapping.map(|(&start, (_, value))| (start, value))
    }

    pub fn evict(&mut self, range: Range<u64>, is_evictable: impl Fn(&T) -> bool) {
        let evictable = self.overlapping(range).filter(|(_, value)| is_evictable(value));
        for start in evictable.map(|(start, _)| start).collect::<Vec<_>>() {
            self.0.remove(&start);
        }
    }

    pub fn insert(&mut self, range: Range<u64>, value: T) {
        self.evict(range.clone(), |_| true);
        self.0.insert(range.start, (range.end, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_evicts_all_of_those_that_it_overlaps_and_none_of_its_neighbours() {
        let mut map = AddressMap::default();
        for (range, name) in [(0..10, 'a'), (10..20, 'b'), (20..30, 'c'), (30..40, 'd'), (19..30, 'e')] {
            map.insert(range, name);
        }
        let found = [9, 10, 19, 29, 30, 40].map(|address| map.get(address).map(|(&name, offset)| (name, offset)));
        assert_eq!(found, [Some(('a', 9)), None, Some(('e', 0)), Some(('e', 10)), Some(('d', 0)), None]);
    }
}
