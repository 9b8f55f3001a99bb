//! State that belongs to one thread at a time.
//!
//! Even a lock that nobody else wants makes the processor finish all its writes. This guards only against the thread's
//! own signal handlers.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};

pub struct Unshared<T> {
    is_entered: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `new` has been promised that threads take turns.
unsafe impl<T: Send> Sync for Unshared<T> {}

impl<T> Unshared<T> {
    /// # Safety
    /// Only one thread may use it, until that hands it to another through a lock.
    pub unsafe fn new(value: T) -> Self {
        Self { is_entered: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// Returns `None` if a signal handler has interrupted other work on the value.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        struct Leave<'a>(&'a AtomicBool);
        impl Drop for Leave<'_> {
            #[inline]
            fn drop(&mut self) {
                compiler_fence(Ordering::SeqCst);
                self.0.store(false, Ordering::Relaxed);
            }
        }
        // A handler that runs between the load and the store has ended before we go on.
        if self.is_entered.load(Ordering::Relaxed) {
            return None;
        }
        self.is_entered.store(true, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        let _leave = Leave(&self.is_entered);
        // SAFETY: no other thread uses it, and the flag keeps this one from entering twice.
        Some(work(unsafe { &mut *self.value.get() }))
    }
}
