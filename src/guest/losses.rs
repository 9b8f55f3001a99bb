//! What recordings will lack because a private interface of the program's libraries is not as we know it.
//!
//! Most are found while a library loads, which may be long before the process, or a child that it forks, records. So
//! they are kept here without a lock, and each collector turns them into notes.

use std::sync::atomic::{AtomicPtr, Ordering};

/// This is more than there are interfaces to lose.
const MAX_LOSSES: usize = 64;

static LOSSES: [AtomicPtr<String>; MAX_LOSSES] = [const { AtomicPtr::new(std::ptr::null_mut()) }; MAX_LOSSES];

/// The sentence says what was not found, and what is lost.
#[cold]
pub fn add(sentence: &str) {
    if all().all(|known| known != sentence) {
        let kept = Box::into_raw(Box::new(sentence.to_owned()));
        let is_taken = |slot: &AtomicPtr<_>| {
            slot.compare_exchange(std::ptr::null_mut(), kept, Ordering::Release, Ordering::Relaxed).is_ok()
        };
        let _ = LOSSES.iter().any(is_taken);
    }
}

/// Returns them in the order in which they were added.
pub fn all() -> impl Iterator<Item = &'static str> {
    // SAFETY: a slot holds null, or a string that is never changed or freed.
    LOSSES.iter().map_while(|slot| unsafe { slot.load(Ordering::Acquire).as_ref() }).map(String::as_str)
}
