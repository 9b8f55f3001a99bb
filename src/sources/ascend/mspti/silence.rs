//! Tells when MSPTI owes us a record. One that has no channel to the device accepts every call and reports no kernel, but
//! so does a sound one while the first kernel waits for another rank. So only launches that are known to have run count.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::super::streams::Place;
use guest::panic_guard::lock;

/// MSPTI has the driver report every 20 ms.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);
/// The driver may hold back a few records until it is told to stop.
const MAX_HELD_LAUNCHES: u64 = 100;
/// A launch blocks while its stream is full, so with this many after it, one has run.
const MAX_QUEUED_LAUNCHES: u64 = 1 << 16;

#[derive(Default)]
pub struct Silence {
    is_broken: AtomicBool,
    launches: Mutex<Launches>,
}

/// Since MSPTI was last switched on.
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

impl Silence {
    pub fn restart(&self) {
        *lock(&self.launches) = Launches::default();
    }

    /// MSPTI has reported work.
    pub fn end(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    #[inline]
    fn with<T>(&self, work: impl FnOnce(&mut Launches) -> T) -> Option<T> {
        (!self.is_broken.load(Ordering::Relaxed)).then(|| work(&mut lock(&self.launches)))
    }

    /// Without a place, the call returned only when its work had run.
    #[inline]
    pub fn launched(&self, place: Option<Place>) {
        self.with(|launches| {
            (launches.made, launches.latest_place) = (launches.made + 1, place);
            launches.finish(launches.made.saturating_sub(place.map_or(0, |_| MAX_QUEUED_LAUNCHES)));
        });
    }

    /// How many launches a wait will show to have run, if it `covers` the place of the latest.
    #[inline]
    pub fn before_wait(&self, covers: impl FnOnce(Place) -> bool) -> Option<u64> {
        let (made, place) = self.with(|launches| (launches.made, launches.latest_place))?;
        covers(place?).then_some(made)
    }

    pub fn after_wait(&self, covered: u64) {
        // MSPTI may have been switched off and on meanwhile.
        self.with(|launches| launches.finish(covered.min(launches.made)));
    }

    /// Only switching MSPTI off can settle it. That loses the kernels that are running, so a few launches are enough only
    /// if none is.
    pub fn is_suspect(&self) -> bool {
        let is_suspect = |launches: &mut Launches| {
            launches.first_finished_at.is_some_and(|time| time.elapsed() > REPORT_TIMEOUT)
                && launches.finished >= launches.made.min(MAX_HELD_LAUNCHES)
        };
        self.with(is_suspect).unwrap_or(false)
    }
}
