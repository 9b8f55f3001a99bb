//! The lock around the aggregator. Its holder calls runtimes, which can call back into the program. So a thread of the
//! program's waits for it with a timeout, and not at all if that thread is the holder.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::aggregator::Aggregator;
use super::{AGGREGATOR_TIMEOUT, ending};
use guest::fork;
use guest::panic_guard::{contained, lock, lock_within};

thread_local! {
    static IS_HOLDER: Cell<bool> = const { Cell::new(false) };
    static HELD_OVER_FORK: Cell<Option<ManuallyDrop<AggregatorGuard<'static>>>> = const { Cell::new(None) };
}

#[derive(Default)]
pub struct AggregatorLock(Mutex<Aggregator>);

pub struct AggregatorGuard<'a>(MutexGuard<'a, Aggregator>);

impl AggregatorLock {
    pub fn for_collector(&self) -> AggregatorGuard<'_> {
        AggregatorGuard::new(lock(&self.0))
    }

    pub fn within(&self, timeout: Duration) -> Option<AggregatorGuard<'_>> {
        if IS_HOLDER.get() || self.0.is_poisoned() {
            return None;
        }
        lock_within(&self.0, timeout).map(AggregatorGuard::new)
    }
}

impl<'a> AggregatorGuard<'a> {
    fn new(guard: MutexGuard<'a, Aggregator>) -> Self {
        IS_HOLDER.set(true);
        Self(guard)
    }
}

impl Drop for AggregatorGuard<'_> {
    fn drop(&mut self) {
        IS_HOLDER.set(false);
    }
}

impl Deref for AggregatorGuard<'_> {
    type Target = Aggregator;

    fn deref(&self) -> &Aggregator {
        &self.0
    }
}

impl DerefMut for AggregatorGuard<'_> {
    fn deref_mut(&mut self) -> &mut Aggregator {
        &mut self.0
    }
}

/// Makes each fork wait for the lock. A fork while the collector is inside a runtime would leave the child that
/// runtime's locks, held.
pub fn hold_over_forks() {
    /// A child inherits the handlers, and one pair is enough.
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    extern "C" fn take() {
        let guard = || ending::started()?.process().aggregator.within(AGGREGATOR_TIMEOUT);
        contained(|| HELD_OVER_FORK.set(guard().map(ManuallyDrop::new)));
    }
    extern "C" fn release() {
        contained(|| drop(HELD_OVER_FORK.take().map(ManuallyDrop::into_inner)));
    }
    if !IS_REGISTERED.swap(true, Ordering::Relaxed) {
        fork::around(take, release);
    }
}
