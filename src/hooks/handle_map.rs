//! Maps a runtime's handles to what we know about them. Lookups take no lock.

use std::hash::Hash;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use crossbeam::atomic::AtomicCell;
use guest::panic_guard::lock;
use rustc_hash::FxHashSet;

const FIRST_TABLE_BITS: usize = 8;

struct Bucket<T: 'static> {
    /// It is 0 while the bucket is free.
    handle: AtomicUsize,
    value: AtomicCell<Option<&'static T>>,
}

/// Entries are never removed: a runtime reuses the addresses of released objects, and the new object's entry replaces
/// the old one. Equal values are stored once.
pub struct HandleMap<T: 'static> {
    /// Each table is twice the size of the one before. Old ones stay, because a reader may still be in them.
    tables: [OnceLock<Box<[Bucket<T>]>>; 32],
    current: AtomicUsize,
    writer: Mutex<Writer<T>>,
}

struct Writer<T: 'static> {
    handles: usize,
    values: FxHashSet<&'static T>,
}

impl<T> Default for HandleMap<T> {
    fn default() -> Self {
        let writer = Mutex::new(Writer { handles: 0, values: FxHashSet::default() });
        Self { tables: [const { OnceLock::new() }; 32], current: AtomicUsize::new(0), writer }
    }
}

impl<T> HandleMap<T> {
    #[inline]
    pub fn get(&self, handle: usize) -> Option<&'static T> {
        let (bucket, found) = probe(self.tables[self.current.load(Ordering::Acquire)].get()?, handle);
        if found { bucket.value.load() } else { None }
    }

    pub fn insert(&self, handle: usize, value: T) -> &'static T
    where
        T: Eq + Hash,
    {
        let mut writer = lock(&self.writer);
        let value = writer.values.get(&value).copied().unwrap_or_else(|| Box::leak(Box::new(value)));
        writer.values.insert(value);
        self.set(&mut writer, handle, value)
    }

    /// Leaves every handle without a value.
    pub fn clear(&self) {
        let _writer = lock(&self.writer);
        let table = self.tables[self.current.load(Ordering::Relaxed)].get();
        table.into_iter().flatten().for_each(|bucket| bucket.value.store(None));
    }

    fn set(&self, writer: &mut Writer<T>, handle: usize, value: &'static T) -> &'static T {
        let level = self.current.load(Ordering::Relaxed);
        let table = self.table(level);
        writer.handles += usize::from(store(table, handle, Some(value)));
        if writer.handles * 2 > table.len() {
            let larger = self.table(level + 1);
            for bucket in table.iter().filter(|bucket| bucket.handle.load(Ordering::Relaxed) != 0) {
                store(larger, bucket.handle.load(Ordering::Relaxed), bucket.value.load());
            }
            self.current.store(level + 1, Ordering::Release);
        }
        value
    }

    fn table(&self, level: usize) -> &[Bucket<T>] {
        let free = |_| Bucket { handle: AtomicUsize::new(0), value: AtomicCell::new(None) };
        self.tables[level].get_or_init(|| (0..1_usize << (FIRST_TABLE_BITS + level)).map(free).collect())
    }
}

/// Holds mutable state for each handle. A handle's slot is never freed, and serves the next object at that address.
#[derive(Default)]
pub struct Slots<T: 'static>(HandleMap<Slot<T>>);

pub struct Slot<T> {
    pub handle: usize,
    pub value: T,
}

impl<T: Default> Slots<T> {
    #[inline]
    pub fn get(&self, handle: usize) -> Option<&'static Slot<T>> {
        self.0.get(handle)
    }

    pub fn get_or_default(&self, handle: usize) -> &'static Slot<T> {
        self.get(handle).unwrap_or_else(|| {
            let writer = &mut lock(&self.0.writer);
            // Another thread may have created the slot while this one waited for the lock.
            let create = || self.0.set(writer, handle, Box::leak(Box::new(Slot { handle, value: T::default() })));
            self.get(handle).unwrap_or_else(create)
        })
    }

    pub fn all(&self) -> Vec<&'static Slot<T>> {
        let table = self.0.tables[self.0.current.load(Ordering::Acquire)].get();
        table.into_iter().flatten().filter_map(|bucket| bucket.value.load()).collect()
    }
}

/// Returns the handle's bucket and true, or the free bucket where it belongs and false.
#[inline]
fn probe<T>(table: &[Bucket<T>], handle: usize) -> (&Bucket<T>, bool) {
    let mut index = handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    loop {
        let bucket = &table[index & (table.len() - 1)];
        match bucket.handle.load(Ordering::Acquire) {
            0 => return (bucket, false),
            occupant if occupant == handle => return (bucket, true),
            _ => index += 1,
        }
    }
}

/// Returns whether the handle is new.
fn store<T>(table: &[Bucket<T>], handle: usize, value: Option<&'static T>) -> bool {
    let (bucket, found) = probe(table, handle);
    bucket.value.store(value);
    bucket.handle.store(handle, Ordering::Release);
    !found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_handle_takes_the_new_value() {
        let map = HandleMap::default();
        map.insert(0x1000, "old");
        map.insert(0x1000, "new");
        assert_eq!((map.get(0x1000), map.get(0x2000)), (Some(&"new"), None));
        map.clear();
        assert_eq!(map.get(0x1000), None);
    }

    #[test]
    fn entries_stay_visible_while_the_table_grows() {
        let map = HandleMap::default();
        map.insert(8, 0);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (1..50_000).for_each(|n| _ = map.insert(n * 16, n)));
            while !writer.is_finished() {
                assert_eq!(map.get(8), Some(&0));
            }
        });
        assert!((1..50_000).all(|n| map.get(n * 16) == Some(&n)));
    }
}
