//! A map for keys that come in the same order again and again, as a program's launches do.
//!
//! A large kernel empties the processor's caches, and a hash table then costs two reads of memory that nothing can
//! foresee. Here entries lie in the order of their first use, and those that came next before are tried first.

use std::hash::Hash;
use std::ops::{Index, IndexMut};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

pub struct Recurring<K, V> {
    entries: IndexMap<K, Entry<V>, FxBuildHasher>,
    last: usize,
}

struct Entry<V> {
    value: V,
    /// The latest first. With two, both ways out of a loop are known.
    successors: [u32; 2],
}

impl<K, V> Default for Recurring<K, V> {
    fn default() -> Self {
        Self { entries: IndexMap::default(), last: 0 }
    }
}

impl<K: Copy + Eq + Hash, V> Recurring<K, V> {
    #[expect(clippy::len_without_is_empty, reason = "it is only compared with limits")]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Without taking note of it.
    pub fn peek(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    /// In the order of their indexes.
    pub fn iter_from(&self, index: usize) -> impl Iterator<Item = (&K, &V)> {
        self.entries.as_slice()[index..].iter().map(|(key, entry)| (key, &entry.value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.entries.iter_mut().map(|(key, entry)| (key, &mut entry.value))
    }

    /// Those that have come next before, with their indexes.
    #[inline]
    pub fn expected(&self) -> impl Iterator<Item = (usize, &K, &V)> {
        let successors = self.entries.get_index(self.last).map_or([0; 2], |(_, last)| last.successors);
        successors.into_iter().filter_map(|index| {
            self.entries.get_index(index as usize).map(|(key, entry)| (index as usize, key, &entry.value))
        })
    }

    /// The memory that the likeliest next lookup will read. Finding it reads none of that.
    #[inline]
    pub fn next_entry(&self) -> Option<(&K, &impl Sized)> {
        self.entries.get_index(self.entries.get_index(self.last)?.1.successors[0] as usize)
    }

    #[inline]
    pub fn index_of(&mut self, key: &K, make: impl FnOnce() -> V) -> usize {
        let expected = self.expected().find(|&(_, its, _)| its == key).map(|(index, ..)| index);
        self.last = expected.unwrap_or_else(|| self.look_up(key, make));
        self.last
    }

    #[inline(never)]
    fn look_up(&mut self, key: &K, make: impl FnOnce() -> V) -> usize {
        let entry = self.entries.entry(*key);
        let index = entry.index();
        entry.or_insert_with(|| Entry { value: make(), successors: [0; 2] });
        let successors = &mut self.entries[self.last].successors;
        *successors = [index as u32, successors[0]];
        index
    }
}

impl<K: Copy + Eq + Hash, V: Copy> Recurring<K, V> {
    /// For a cache: past `limit` entries, all are forgotten.
    #[inline]
    pub fn remembered(&mut self, key: K, limit: usize, make: impl FnOnce() -> V) -> V {
        if self.len() > limit {
            *self = Self::default();
        }
        let index = self.index_of(&key, make);
        self[index]
    }
}

impl<K, V> Index<usize> for Recurring<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, index: usize) -> &V {
        &self.entries[index].value
    }
}

impl<K, V> IndexMut<usize> for Recurring<K, V> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut V {
        &mut self.entries[index].value
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_is_a_map_in_the_order_of_first_use(keys in proptest::collection::vec(0..6_u8, 0..200)) {
            let (mut map, mut plain) = (Recurring::default(), IndexMap::new());
            for (turn, key) in keys.into_iter().enumerate() {
                let index = map.index_of(&key, || turn);
                plain.entry(key).or_insert(turn);
                prop_assert_eq!(Some((index, &key, &map[index])), plain.get_full(&key));
            }
        }
    }

    #[test]
    fn a_loop_within_a_loop_is_foreseen_from_its_third_round() {
        let mut map = Recurring::default();
        for (turn, key) in "aBcBcBcd".chars().cycle().take(80).enumerate() {
            assert!(turn < 16 || map.expected().any(|(_, &expected, _)| expected == key), "{turn}");
            map.index_of(&key, || ());
        }
    }
}
