//! The host time of each thread's calls of a runtime, by function. It stays off the queue, which would otherwise
//! carry two messages for each launch.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Recorder;
use crate::attribution::totals::Totals;
use format::records::{Key, Name, NameId, Sums};
use guest::panic_guard::lock;
use guest::recurring::Recurring;
use guest::unshared::Unshared;

/// One function's times. Only the owning thread writes them.
struct Function {
    name: NameId,
    count: AtomicU64,
    total_ns: AtomicU64,
    shortest_ns: AtomicU64,
    longest_ns: AtomicU64,
}

pub(super) struct CallTimes {
    /// The key is the address of the function's name.
    own: Unshared<Recurring<usize, &'static Function>>,
    /// Each function comes with the sums that the totals already have of it.
    entered: Mutex<Vec<(&'static Function, Sums)>>,
}

impl CallTimes {
    /// # Safety
    /// As for [`Unshared::new`].
    pub unsafe fn new() -> Self {
        // SAFETY: passed on to the caller.
        Self { own: unsafe { Unshared::new(Recurring::default()) }, entered: Mutex::default() }
    }

    #[inline(always)]
    fn function(&self, name: &'static str, recorder: &Recorder) -> Option<&'static Function> {
        self.own.with(|own| own.remembered(name.as_ptr().addr(), usize::MAX, || self.define(name, recorder)))
    }

    #[cold]
    fn define(&self, name: &str, recorder: &Recorder) -> &'static Function {
        let (name, shortest_ns) = (recorder.define(Name(name.into())), u64::MAX.into());
        let (count, total_ns, longest_ns) = Default::default();
        let function = Box::leak(Box::new(Function { name, count, total_ns, shortest_ns, longest_ns }));
        lock(&self.entered).push((function, Sums::default()));
        function
    }

    pub fn name_id(&self, name: &'static str, recorder: &Recorder) -> Option<NameId> {
        Some(self.function(name, recorder)?.name)
    }

    #[inline]
    pub fn add(&self, name: &'static str, duration_ns: u64, recorder: &Recorder) {
        let Some(Function { count, total_ns, shortest_ns, longest_ns, .. }) = self.function(name, recorder) else {
            return;
        };
        total_ns.store(total_ns.load(Relaxed) + duration_ns, Relaxed);
        shortest_ns.store(shortest_ns.load(Relaxed).min(duration_ns), Relaxed);
        longest_ns.store(longest_ns.load(Relaxed).max(duration_ns), Relaxed);
        count.store(count.load(Relaxed) + 1, Release);
    }

    /// Adds the calls since the last time to the totals.
    pub fn enter(&self, totals: &mut Totals) {
        for (function, entered) in &mut *lock(&self.entered) {
            let count = function.count.load(Acquire);
            if count != entered.count {
                let now = Sums { count, timed: count, ns: function.total_ns.load(Relaxed), bytes: 0 };
                totals.add(Key::Calls(function.name), now.beyond(std::mem::replace(entered, now)));
                totals.keep_extreme(Key::ShortestCall(function.name), function.shortest_ns.load(Relaxed), u64::min);
                totals.keep_extreme(Key::LongestCall(function.name), function.longest_ns.load(Relaxed), u64::max);
            }
        }
    }

    /// Resets the shortest and longest times. It runs between two recordings, when no call is being timed.
    pub fn forget_extremes(&self) {
        for (function, _) in &*lock(&self.entered) {
            function.shortest_ns.store(u64::MAX, Relaxed);
            function.longest_ns.store(0, Relaxed);
        }
    }
}
