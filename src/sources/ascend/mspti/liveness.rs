//! Detects that MSPTI's records are overdue. Without a channel to the device it accepts every call and reports no
//! kernel, but so does a working MSPTI while the first kernel waits for another rank. So only launches that are known
//! to have run count.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use guest::panic_guard::lock;

use super::records::Place;

/// MSPTI has the driver report every 20 ms.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);
/// The driver may hold back a few records until it is told to stop.
const MAX_HELD_LAUNCHES: u64 = 100;
/// A launch blocks while its stream is full, so with this many after it, one has run.
const MAX_QUEUED_LAUNCHES: u64 = 1 << 16;

#[derive(Default)]
pub struct Liveness {
    has_reported: AtomicBool,
    launches: Mutex<Launches>,
}

/// The launches since MSPTI was last switched on.
#[derive(Default)]
struct Launches {
    made: u64,
    latest_place: Option<Place>,
    finished: u64,
    first_finished_at: Option<Instant>,
}

impl Launches {
    fn finish(&mut self, count: u64) {
        if count > self.finished {
            self.finished = count;
            self.first_finished_at.get_or_insert_with(Instant::now);
        }
    }
}

impl Liveness {
    pub fn restart(&self) {
        *lock(&self.launches) = Launches::default();
    }

    pub fn work_reported(&self) {
        self.has_reported.store(true, Ordering::Relaxed);
    }

    #[inline]
    fn with<T>(&self, work: impl FnOnce(&mut Launches) -> T) -> Option<T> {
        (!self.has_reported.load(Ordering::Relaxed)).then(|| work(&mut lock(&self.launches)))
    }

    /// A launch has no place if its call returned only when the work had run.
    #[inline]
    pub fn launched(&self, place: Option<Place>) {
        self.with(|launches| {
            (launches.made, launches.latest_place) = (launches.made + 1, place);
            launches.finish(launches.made.saturating_sub(place.map_or(0, |_| MAX_QUEUED_LAUNCHES)));
        });
    }

    /// Returns how many launches a wait will show to have run, if it `covers` the place of the latest.
    #[inline]
    pub fn before_wait(&self, covers: impl FnOnce(Place) -> bool) -> Option<u64> {
        let (made, place) = self.with(|launches| (launches.made, launches.latest_place))?;
        covers(place?).then_some(made)
    }

    pub fn after_wait(&self, covered: u64) {
        // MSPTI may have been switched off and on meanwhile.
        self.with(|launches| launches.finish(covered.min(launches.made)));
    }

    /// Whether to test MSPTI by switching it off, which is the only sure way. That loses the kernels that are running,
    /// so a few launches are enough only if none is.
    pub fn is_suspect(&self) -> bool {
        let is_suspect = |launches: &mut Launches| {
            launches.first_finished_at.is_some_and(|time| time.elapsed() > REPORT_TIMEOUT)
                && launches.finished >= launches.made.min(MAX_HELD_LAUNCHES)
        };
        self.with(is_suspect).unwrap_or(false)
    }
}
