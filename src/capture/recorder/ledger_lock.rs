//! The lock around the ledger. Its holder calls runtimes, which can call back into the program, so
//! a thread of the program's waits for it only so long, and not at all if it is the holder.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use crate::capture::guest::shield::lock;

thread_local! {
    static IS_HOLDER: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct LedgerLock(Mutex<Ledger>);

pub struct LedgerGuard<'a>(MutexGuard<'a, Ledger>);

impl LedgerLock {
    pub fn for_collector(&self) -> LedgerGuard<'_> {
        LedgerGuard::new(lock(&self.0))
    }

    pub fn within(&self, patience: Duration) -> Option<LedgerGuard<'_>> {
        let deadline = Instant::now() + patience;
        loop {
            match self.0.try_lock() {
                Ok(ledger) => return Some(LedgerGuard::new(ledger)),
                Err(TryLockError::WouldBlock) if !IS_HOLDER.get() && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_micros(20));
                }
                Err(_) => return None,
            }
        }
    }
}

impl<'a> LedgerGuard<'a> {
    fn new(guard: MutexGuard<'a, Ledger>) -> Self {
        IS_HOLDER.set(true);
        Self(guard)
    }
}

impl Drop for LedgerGuard<'_> {
    fn drop(&mut self) {
        IS_HOLDER.set(false);
    }
}

impl Deref for LedgerGuard<'_> {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.0
    }
}

impl DerefMut for LedgerGuard<'_> {
    fn deref_mut(&mut self) -> &mut Ledger {
        &mut self.0
    }
}
