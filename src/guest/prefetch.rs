//! Asks early for memory that will be needed soon. A large kernel on the host leaves none of ours in the caches.

use std::hash::Hash;

use super::arch::caches::prefetch_line;
use crate::recurring::Recurring;

const CACHE_LINE_BYTES: usize = 64;
const TRAIL_LENGTH: usize = 32;

#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    let (start, bytes) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value));
    (0..bytes).step_by(CACHE_LINE_BYTES).for_each(|offset| prefetch_line(start.wrapping_add(offset)));
    prefetch_line(start.wrapping_add(bytes).wrapping_sub(1));
}

/// The scattered addresses that some work read last time, each of which it found only through the one before.
#[derive(Default)]
pub struct Trail {
    length: usize,
    avmas: [u64; TRAIL_LENGTH],
}

impl Trail {
    /// Asks for them all at once, and begins a new trail.
    #[inline(always)]
    pub fn retrace(&mut self) {
        self.avmas.iter().take(std::mem::take(&mut self.length)).for_each(|&avma| prefetch_line(avma as *const u8));
    }

    #[inline(always)]
    pub fn through(&mut self, avma: u64) -> u64 {
        if let Some(place) = self.avmas.get_mut(self.length) {
            (*place, self.length) = (avma, self.length + 1);
        }
        avma
    }
}

#[inline(always)]
pub fn prefetch_next<K: Copy + Eq + Hash, V>(map: &Recurring<K, V>) {
    if let Some((key, value)) = map.next_entry() {
        prefetch(key);
        prefetch(value);
    }
}
