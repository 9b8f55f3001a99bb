//! Our one subscription to CUPTI, and what it has switched on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::activity::Activities;
use super::api::{Cupti, Driver};
use super::buffers::Buffers;
use super::callbacks::RESOURCE_EVENTS;
use super::calls::Calls;
use super::devices::Devices;
use super::graphs::Graphs;
use super::kernels::Kernels;
use super::layout::{self, Handle, Status};
use super::replays::Replays;
use super::sampling::{self, Sampler};
use super::subscription::Subscription;
use crate::recorder;
use format::remedies::{Remedy, with_remedy};
use guest::memo::Memo;
use guest::panic_guard::{await_until, contained, lock, lock_within};
use guest::{exit, fork};
use recorder::reports::Reports;

/// A thread of the program's may hold a lock of the driver's that the collector is waiting for.
const TIMEOUT: Duration = Duration::from_secs(2);
const COLLECT_INTERVAL: Duration = Duration::from_millis(90);
/// Copies and sets are on even for those who want only kernels: CUPTI leaks on graphs without them.
const ACTIVITY_KINDS: [u32; 4] = [layout::KIND_KERNEL, layout::KIND_COPY, layout::KIND_SET, layout::KIND_PEER_COPY];

static CUDA: OnceLock<Cuda> = OnceLock::new();

pub struct Cuda {
    pub cupti: &'static Cupti,
    pub driver: Driver,
    pub calls: Calls,
    pub kernels: Kernels,
    pub graphs: Graphs,
    pub replays: Replays,
    pub devices: Devices,
    pub activities: Activities,
    pub buffers: Mutex<Buffers>,
    pub can_sample: bool,
    pub subscription: Subscription,
    pub launching_contexts: Memo<Handle, ()>,
    fork_generation: u32,
    has_joined_window: AtomicBool,
    switches: Mutex<Switches>,
    sampler: Mutex<Sampler>,
    /// Makes the next launch open the sampler, and the others wait for that.
    opening_is_due: AtomicBool,
    is_capturing: AtomicBool,
    /// When to ask CUPTI again. `None` once it is not ours to ask.
    next_flush: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, Default)]
struct Switches {
    is_subscribed: bool,
    is_in_window: bool,
    captures: u32,
}

impl Switches {
    fn traces(self) -> bool {
        self.is_subscribed && self.is_in_window
    }

    fn watches_launches(self) -> bool {
        self.is_subscribed && (self.is_in_window || self.captures > 0)
    }
}

impl Cuda {
    /// The subscription must be open.
    pub fn start(cupti: &'static Cupti, driver: Driver, subscription: Subscription) -> &'static Self {
        let cuda = CUDA.get_or_init(|| Self {
            calls: Calls::of(cupti),
            can_sample: sampling::check(cupti, &driver).is_ok(),
            replays: Replays::of(cupti.version()),
            cupti,
            driver,
            kernels: Kernels::default(),
            graphs: Graphs::default(),
            devices: Devices::default(),
            activities: Activities::default(),
            buffers: Mutex::default(),
            subscription,
            launching_contexts: Memo::default(),
            fork_generation: fork::generation(),
            has_joined_window: AtomicBool::new(false),
            switches: Mutex::default(),
            sampler: Mutex::default(),
            opening_is_due: AtomicBool::new(false),
            is_capturing: AtomicBool::new(false),
            next_flush: Mutex::default(),
        });
        cuda.begin();
        exit::before_runtime_teardown(on_exit);
        recorder().join_window(|is_open| {
            cuda.has_joined_window.store(true, Ordering::SeqCst);
            if is_open {
                cuda.set_tracing(true);
            }
        });
        cuda
    }

    /// `None` in a forked child too, which has neither CUPTI's threads nor a usable driver.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        CUDA.get().filter(|cuda| cuda.fork_generation == fork::generation())
    }

    /// `None` too while [`Self::start`] is under way.
    pub fn joined() -> Option<&'static Self> {
        Self::get().filter(|cuda| cuda.has_joined_window.load(Ordering::SeqCst))
    }

    pub fn with_sampler(&self, work: impl FnOnce(&mut Sampler)) -> Option<()> {
        let mut sampler = lock_within(&self.sampler, TIMEOUT)?;
        work(&mut sampler);
        self.opening_is_due.store(sampler.opening_is_due, Ordering::SeqCst);
        Some(())
    }

    /// Until the caller lets go of the sampler.
    pub fn hold_launches(&self) {
        self.opening_is_due.store(true, Ordering::SeqCst);
    }

    /// The sampler is opened from a launch, as that is the only way to keep other launches out of it.
    #[inline]
    pub fn before_launch(&self, context: Handle) {
        self.launching_contexts.get_or_find(context, || _ = self.with_sampler(|sampler| sampler.launching_in(context)));
        if self.opening_is_due.load(Ordering::SeqCst)
            && !self.is_capturing.load(Ordering::Relaxed)
            && self.with_sampler(|sampler| sampler.open_sessions(self)).is_none()
        {
            // One launch has waited in vain, and that is enough.
            self.opening_is_due.store(false, Ordering::SeqCst);
        }
    }

    /// Asleep, launches are seen only while a graph is being captured.
    fn switch(&self, change: impl FnOnce(&mut Switches)) {
        let Some(mut switches) = lock_within(&self.switches, TIMEOUT) else { return };
        let before = *switches;
        change(&mut switches);
        self.is_capturing.store(switches.captures > 0, Ordering::Relaxed);
        let listen = |domain, id, on| self.subscription.listen(domain, id, on);
        if switches.is_subscribed && !before.is_subscribed {
            RESOURCE_EVENTS.into_iter().for_each(|event| listen(layout::RESOURCE_DOMAIN, event, true));
            listen(layout::STATE_DOMAIN, layout::FATAL_ERROR, true);
            self.calls.always_watched().for_each(|id| listen(layout::DRIVER_DOMAIN, id, true));
        }
        if switches.watches_launches() != before.watches_launches() {
            self.calls.submitting().for_each(|id| listen(layout::DRIVER_DOMAIN, id, switches.watches_launches()));
        }
        if switches.traces() != before.traces() {
            if switches.traces() {
                self.replays.begin_session();
            }
            let outcomes = ACTIVITY_KINDS.map(|kind| self.subscription.set_activity(kind, switches.traces()));
            if let ([Err(status), ..], true) = (outcomes, switches.traces()) {
                let cause = self.cupti.explain(status);
                recorder().note(&format!("CUDA launches are counted but not timed: CUPTI refused with {cause}"));
            }
        }
    }

    pub fn count_capture(&self, change: i32) {
        self.switch(|switches| switches.captures = switches.captures.saturating_add_signed(change));
    }

    /// False if it had ended already, or was off.
    pub fn end_sampling(&self) -> bool {
        let mut was_on = false;
        self.with_sampler(|sampler| was_on = sampler.end(self));
        was_on
    }

    /// False if that has been done already.
    fn stop_collecting(&self) -> bool {
        lock_within(&self.next_flush, TIMEOUT).and_then(|mut next_flush| next_flush.take()).is_some()
    }

    fn await_queued_work(&self) {
        await_until(Instant::now() + TIMEOUT, || {
            self.cupti.flush(0);
            lock(&self.buffers).are_all_back()
        });
    }

    /// A flush reaches every subscriber, so beside one that traces it must leave what is unfinished.
    fn take_the_rest(&self) {
        self.end_sampling();
        self.cupti.flush(if self.subscription.others_may_trace() { 0 } else { layout::FLUSH_FORCED });
        self.activities.convert(self);
    }

    /// CUPTI shuts itself down when this callback returns.
    pub fn on_fatal_error(&self, status: Status, message: &[u8]) {
        let (cause, message) = (self.cupti.explain(status), String::from_utf8_lossy(message));
        recorder().note(&with_remedy(
            format!("CUDA was recorded until CUPTI failed with {cause}: {message}"),
            Remedy::StopSampling,
        ));
        lock_within(&self.switches, TIMEOUT).into_iter().for_each(|mut switches| switches.is_subscribed = false);
        self.stop_collecting();
        self.activities.lose_sight();
        self.with_sampler(Sampler::abandon);
    }

    /// Waits a while for the work that has been launched, and unsubscribes. False if we were not recording.
    pub fn leave(&self) -> bool {
        if !self.stop_collecting() {
            return false;
        }
        self.switch(|switches| switches.is_subscribed = false);
        self.await_queued_work();
        self.activities.lose_sight();
        self.take_the_rest();
        self.subscription.close();
        lock(&self.buffers).write_off();
        true
    }

    /// After [`Self::leave`]. False if CUPTI will not share.
    pub fn join_others(&self) -> bool {
        let has_joined = self.subscription.open_shared().is_ok();
        if has_joined {
            self.begin();
        }
        has_joined
    }

    fn begin(&self) {
        self.switch(|switches| switches.is_subscribed = true);
        *lock(&self.next_flush) = Some(Instant::now());
    }

    /// CUPTI refuses to begin tracing while it samples, and does not sample a kernel that it has traced
    /// before. So launches wait from before the one is on until the other is.
    pub fn set_tracing(&self, on: bool) {
        let on = on && recorder().is_in_window();
        let switch = || self.switch(|switches| switches.is_in_window = on);
        let with_sampling = self.with_sampler(|sampler| {
            self.opening_is_due.store(on, Ordering::SeqCst);
            switch();
            if on { sampler.want() } else { sampler.close_sessions(self) }
        });
        with_sampling.unwrap_or_else(switch);
    }

    pub fn collect(&self, reports: &mut Reports, is_urgent: bool) {
        let is_due = |next_flush: &&mut Instant| is_urgent || **next_flush <= Instant::now();
        if let Some(next_flush) = lock(&self.next_flush).as_mut().filter(is_due) {
            *next_flush = Instant::now() + COLLECT_INTERVAL;
            self.with_sampler(|sampler| sampler.drain(self));
            self.cupti.flush(0);
            let kernel_ns = self.activities.convert(self);
            self.with_sampler(|sampler| sampler.kernels_ran(&kernel_ns, self));
        }
        self.activities.hand_over(reports);
        lock(&self.sampler).hand_over(reports);
    }

    pub fn close(&self) {
        if !self.stop_collecting() {
            return;
        }
        if self.subscription.is_shared() {
            self.switch(|switches| switches.is_subscribed = false);
        }
        if self.subscription.others_may_trace() {
            self.await_queued_work();
        }
        self.take_the_rest();
    }
}

/// Not `cuptiFinalize`, which has crashed programs that used graphs.
extern "C" fn on_exit() {
    contained(|| Cuda::get().map(|_| recorder().shut_down_for_exit()));
}
