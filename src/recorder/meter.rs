//! Measures how long one thread spends in our hooks, for `--overhead`. Timing every call would double their cost.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::Recorder;
use crate::producer::Producer;

/// One call in this many is timed. It is prime, so that it falls in step with no loop.
const STRIDE: u32 = 61;
/// A thread that took longer had lost its processor.
const MAX_CALL_NS: u64 = 50_000;

/// Only its thread writes to it.
#[derive(Default)]
pub(crate) struct Meter {
    calls: AtomicU32,
    pub hooks_ns: AtomicU64,
    /// The thread waited this long for one of ours.
    pub stalled_ns: AtomicU64,
}

pub(crate) struct Timing<'a>(Option<(&'a Producer, u64)>);

impl Producer {
    /// Times the hook until the result is dropped.
    #[inline(always)]
    pub(crate) fn timing(&self) -> Timing<'_> {
        Timing(if self.recorder.has_budget() { self.begin_timing() } else { None })
    }

    #[inline(never)]
    fn begin_timing(&self) -> Option<(&Self, u64)> {
        let calls = (self.meter.calls.load(Relaxed) + 1) % STRIDE;
        self.meter.calls.store(calls, Relaxed);
        (calls == 0).then(|| (self, self.now_ns()))
    }

    #[cold]
    fn end_timing(&self, start_ns: u64) {
        self.meter
            .hooks_ns
            .fetch_add(self.now_ns().saturating_sub(start_ns).min(MAX_CALL_NS) * u64::from(STRIDE), Relaxed);
    }
}

impl Recorder {
    /// Says that the calling thread has waited this long for a sampler to open, which each window may need.
    pub fn note_stall(&'static self, ns: u64) {
        self.producer().meter.stalled_ns.fetch_add(ns, Relaxed);
    }
}

impl Drop for Timing<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some((producer, start_ns)) = self.0 {
            producer.end_timing(start_ns);
        }
    }
}
