//! The lock around the aggregator. Its holder calls runtimes, which can call back into the program, so
//! a thread of the program's waits for it only so long, and not at all if it is the holder.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::aggregator::Aggregator;
use guest::panic_guard::{lock, lock_within};

thread_local! {
    static IS_HOLDER: Cell<bool> = const { Cell::new(false) };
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
