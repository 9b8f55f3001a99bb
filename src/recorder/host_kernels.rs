//! Kernels that run on the threads of this process, and what a sampler of those threads needs to know of them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use format::records::{Device, Stream, StreamId};
use guest::clock::monotonic_ns;
use guest::panic_guard::await_until;

use crate::Recorder;
use crate::transitions::Role;

/// Linux takes some tens of milliseconds to open a machine's first perf event.
const SAMPLER_TIMEOUT: Duration = Duration::from_millis(100);

/// When a framework's operators count as kernels of the processor.
#[derive(Clone, Copy, PartialEq)]
pub enum OperatorsAsKernels {
    Never,
    UntilDeviceUse,
    Always,
}

#[derive(Default)]
pub(crate) struct HostKernels {
    /// One has been launched since the sampler last paused.
    pub were_launched: AtomicBool,
    are_sampled: AtomicBool,
    is_rate_lowered: AtomicBool,
    /// When a thread was last seen to do something new, such as a launch from a new place.
    pub latest_new_work_ns: AtomicU64,
    pub operator_stream: OnceLock<StreamId>,
}

impl Recorder {
    pub fn count_operators_as_kernels(&self, when: OperatorsAsKernels) {
        self.operators_as_kernels.store(when);
    }

    #[inline]
    pub fn are_operators_kernels(&self) -> bool {
        match self.operators_as_kernels.load() {
            OperatorsAsKernels::Never => false,
            OperatorsAsKernels::UntilDeviceUse => !self.uses_device(),
            OperatorsAsKernels::Always => true,
        }
    }

    /// Returns the role of an operator that begins now. `None` while nothing is being recorded or captured.
    #[inline(always)]
    pub fn operator_role(&'static self) -> Option<Role> {
        if self.are_operators_kernels() {
            let define = || Stream { device: self.define(Device { ordinal: 0, name: "cpu".into() }), ordinal: 0 };
            let stream = || *self.process().host_kernels.operator_stream.get_or_init(|| self.define(define()));
            (self.admits_call() || self.is_leading_in()).then(stream).map(|_| Role::Kernel)
        } else if self.is_open() || self.is_leading_in() {
            Some(if self.started().is_some() { Role::Host } else { Role::Unreported })
        } else {
            self.is_capturing().then_some(Role::Unreported)
        }
    }

    /// Whether there are kernels to sample. If the sampler `will_pause`, the next such launch waits for it again.
    pub fn has_host_kernels(&self, will_pause: bool) -> bool {
        self.process().host_kernels.were_launched.fetch_and(!will_pause, Ordering::Relaxed)
    }

    /// A sampler says so once its events are open, which releases the launch that is waiting for it.
    pub fn set_sampling_host(&self, is_sampling: bool, is_rate_lowered: bool) {
        self.process().host_kernels.is_rate_lowered.store(is_sampling && is_rate_lowered, Ordering::Relaxed);
        self.process().host_kernels.are_sampled.store(is_sampling, Ordering::Relaxed);
    }

    /// For how long the window has been open without any new work.
    pub fn steady_ns(&self, now_ns: u64) -> u64 {
        let latest_ns = self.process().host_kernels.latest_new_work_ns.load(Ordering::Relaxed);
        now_ns.saturating_sub(latest_ns.max(self.opened_ns()))
    }

    /// A thread has come to a new place, so the sampler goes back to its full rate at once.
    pub(crate) fn note_new_work(&self) {
        let (kernels, now_ns) = (&self.process().host_kernels, monotonic_ns());
        kernels.latest_new_work_ns.store(now_ns, Ordering::Relaxed);
        if kernels.is_rate_lowered.swap(false, Ordering::Relaxed) {
            self.wake_collector();
        }
    }

    /// A kernel is about to run on threads of this process. True if it had to wait for the sampler.
    #[inline]
    pub(crate) fn sample_host(&'static self) -> bool {
        let is_first = !self.process().host_kernels.were_launched.load(Ordering::Relaxed);
        if is_first {
            self.await_sampler();
        }
        is_first
    }

    #[cold]
    fn await_sampler(&'static self) {
        if let Some(collector) = self.ensure_started() {
            let (kernels, start_ns) = (&self.process().host_kernels, monotonic_ns());
            kernels.were_launched.store(true, Ordering::Relaxed);
            collector.wake();
            let is_finishing = || self.process().ending.is_finishing.load(Ordering::SeqCst);
            await_until(Instant::now() + SAMPLER_TIMEOUT, || {
                kernels.are_sampled.load(Ordering::Relaxed) || is_finishing()
            });
            self.note_stall(monotonic_ns() - start_ns);
        }
    }
}
