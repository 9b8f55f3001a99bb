//! Asks early for memory that will be needed soon. A large kernel on the host leaves none of ours in the caches.

use std::hash::Hash;

use super::arch::caches::{prefetch_line, prefetch_line_for_writing};
use crate::recurring::Recurring;

const CACHE_LINE_BYTES: usize = 64;

#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let (start, bytes) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value));
    (0..bytes).step_by(CACHE_LINE_BYTES).for_each(|offset| prefetch_line(start.wrapping_add(offset)));
    prefetch_line(start.wrapping_add(bytes).wrapping_sub(1));
}

#[inline]
pub fn prefetch_next<K: Copy + Eq + Hash, V>(map: &Recurring<K, V>) {
    if let Some((key, value)) = map.next_entry() {
        prefetch(key);
        prefetch(value);
    }
}

/// This is for the slots of a queue. The reader's processor has had them since, and a write that waits holds up all later ones.
#[inline]
pub fn prefetch_for_writing_after<T>(slot: &T) {
    prefetch_line_for_writing(std::ptr::from_ref(slot).cast::<u8>().wrapping_add(5 * CACHE_LINE_BYTES));
}
