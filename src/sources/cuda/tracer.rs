//! Switches CUPTI's callbacks, tracing and sampling on and off, and collects what they give.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use format::remedies::{Remedy, with_remedy};
use guest::panic_guard::{await_until, contained, lock, lock_within, without_cancellation};
use guest::{exit, fork, threads};
use hooks::handle_map::HandleMap;
use recorder::reports::Reports;

use crate::activity::Activities;
use crate::api::{Cupti, Driver};
use crate::buffers::Buffers;
use crate::callbacks::RESOURCE_EVENTS;
use crate::calls::{CallGroup, Calls};
use crate::devices::Devices;
use crate::graphs::Graphs;
use crate::kernels::Kernels;
use crate::layout::{self, Handle, Status};
use crate::replays::Replays;
use crate::sampling::{self, Sampler};
use crate::subscription::Subscription;
use crate::{SOURCE, recorder};

/// Waits are bounded, because a thread of the program's may hold a driver lock that the collector is waiting for.
const TIMEOUT: Duration = Duration::from_secs(2);
/// A busy program launches again within this time.
const LAUNCH_PATIENCE: Duration = Duration::from_millis(50);
const COLLECT_INTERVAL: Duration = Duration::from_millis(90);
const LOST_LAUNCHES: &str = "as when another tool has the GPU's counters. That makes CUPTI stop, and an unknown number of \
    launches is missing until aiflame could start it again";
/// Copies and memsets must be on whenever kernels are, because CUPTI leaks on graphs without them.
const ACTIVITY_KINDS: [u32; 4] = [layout::KIND_KERNEL, layout::KIND_COPY, layout::KIND_SET, layout::KIND_PEER_COPY];

pub struct Tracer {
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
    pub launching_contexts: HandleMap<()>,
    fork_generation: u32,
    switches: Mutex<Switches>,
    sampler: Mutex<Sampler>,
    /// This makes the next launch open or close the sampler, and other launches wait for it.
    change_is_due: AtomicBool,
    is_capturing: AtomicBool,
    may_have_lost_subscription: AtomicBool,
    /// The time of the next flush. It is `None` once we have unsubscribed or shut down.
    next_flush: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, Default)]
struct Switches {
    is_subscribed: bool,
    is_in_window: bool,
    /// The window is one of a budget's, or between two of them.
    has_budget: bool,
    captures: u32,
}

impl Switches {
    fn traces(self) -> bool {
        self.is_subscribed && self.is_in_window
    }

    fn watches_launches(self) -> bool {
        self.is_subscribed && (self.is_in_window || self.captures > 0)
    }

    /// A wait that outlasts a short window must still be heard to end.
    fn watches_waits(self) -> bool {
        self.watches_launches() || (self.is_subscribed && self.has_budget)
    }
}

impl Tracer {
    /// The subscription must be open.
    pub fn start(cupti: &'static Cupti, driver: Driver, subscription: Subscription) -> &'static Self {
        let tracer = Self {
            calls: Calls::of(cupti),
            can_sample: sampling::check(cupti, &driver).is_ok(),
            replays: Replays::of(cupti.version()),
            cupti,
            driver,
            kernels: Kernels::default(),
            graphs: Graphs::default(),
            devices: Devices::default(),
            activities: Activities::default(),
            buffers: Mutex::new(Buffers::new()),
            subscription,
            launching_contexts: HandleMap::default(),
            fork_generation: fork::generation(),
            switches: Mutex::default(),
            sampler: Mutex::default(),
            change_is_due: AtomicBool::new(false),
            is_capturing: AtomicBool::new(false),
            may_have_lost_subscription: AtomicBool::new(false),
            next_flush: Mutex::default(),
        };
        // The window cannot switch inside this closure, so `set_recording` never finds a tracer that has yet to begin.
        recorder().join_window(|is_open| {
            let tracer = SOURCE.tracer.get_or_init(|| tracer);
            tracer.begin();
            exit::before_runtime_teardown(on_exit);
            if is_open {
                tracer.set_tracing(true);
            }
        });
        SOURCE.tracer.wait()
    }

    /// Returns `None` in a forked child too, which has neither CUPTI's threads nor a usable driver.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        SOURCE.tracer.get().filter(|tracer| tracer.fork_generation == fork::generation())
    }

    pub fn with_sampler<T>(&self, work: impl FnOnce(&mut Sampler) -> T) -> Option<T> {
        let mut sampler = lock_within(&self.sampler, TIMEOUT)?;
        let result = without_cancellation(|| work(&mut sampler));
        self.change_is_due.store(sampler.change_is_due, Ordering::SeqCst);
        Some(result)
    }

    /// Makes launches wait until the caller unlocks the sampler.
    pub fn hold_launches(&self) {
        self.change_is_due.store(true, Ordering::SeqCst);
    }

    /// The sampler is opened from a launch, as that is the only way to keep other launches out of it.
    #[inline(always)]
    pub fn before_launch(&self, context: Handle) {
        if self.launching_contexts.get(context).is_none() || self.change_is_due.load(Ordering::SeqCst) {
            self.prepare_sampler(context);
        }
    }

    #[cold]
    fn prepare_sampler(&self, context: Handle) {
        if self.launching_contexts.get(context).is_none() && context != 0 {
            self.with_sampler(|sampler| sampler.launching_in(context));
            self.launching_contexts.insert(context, ());
        }
        if self.change_is_due.load(Ordering::SeqCst)
            && !self.is_capturing.load(Ordering::Relaxed)
            && self.with_sampler(|sampler| sampler.before_launch(self)).is_none()
        {
            // The wait has timed out, and later launches must not each wait as long.
            self.change_is_due.store(false, Ordering::SeqCst);
        }
    }

    /// Applies a change to CUPTI. Outside the window, launches are watched only while a graph is being captured.
    fn switch(&self, change: impl FnOnce(&mut Switches)) {
        let Some(mut switches) = lock_within(&self.switches, TIMEOUT) else { return };
        let before = *switches;
        change(&mut switches);
        self.is_capturing.store(switches.captures > 0, Ordering::Relaxed);
        recorder().set_capturing(switches.is_subscribed && switches.captures > 0);
        let listen = |domain, id, on| self.subscription.listen(domain, id, on);
        if switches.is_subscribed && !before.is_subscribed {
            RESOURCE_EVENTS.into_iter().for_each(|event| listen(layout::RESOURCE_DOMAIN, event, true));
            listen(layout::STATE_DOMAIN, layout::FATAL_ERROR, true);
            self.calls.ids(CallGroup::Rare).for_each(|id| listen(layout::DRIVER_DOMAIN, id, true));
        }
        if switches.watches_launches() != before.watches_launches() {
            let on = switches.watches_launches();
            self.calls.ids(CallGroup::Submissions).for_each(|id| listen(layout::DRIVER_DOMAIN, id, on));
        }
        if switches.watches_waits() != before.watches_waits() {
            self.calls.ids(CallGroup::Waits).for_each(|id| listen(layout::DRIVER_DOMAIN, id, switches.watches_waits()));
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

    /// Ends sampling for good. Returns false if it had ended already, or was off.
    pub fn end_sampling(&self) -> bool {
        self.with_sampler(|sampler| sampler.end(self)) == Some(true)
    }

    /// Returns false if collecting had stopped already.
    fn stop_collecting(&self) -> bool {
        lock_within(&self.next_flush, TIMEOUT).and_then(|mut next_flush| next_flush.take()).is_some()
    }

    fn await_queued_work(&self) {
        await_until(Instant::now() + TIMEOUT, || {
            self.cupti.flush(0);
            lock(&self.buffers).are_all_returned()
        });
    }

    /// A flush reaches every subscriber, so it is not forced while another traces: that would cut its records short.
    fn take_last_records(&self) {
        self.end_sampling();
        self.cupti.flush(if self.subscription.others_may_trace() { 0 } else { layout::FLUSH_FORCED });
        self.activities.convert(self);
    }

    /// CUPTI shuts itself down when this callback returns.
    pub fn on_fatal_error(&self, status: Status, message: &[u8]) {
        let (cause, message) = (self.cupti.explain(status), String::from_utf8_lossy(message));
        let finding = format!("CUDA was recorded until CUPTI failed with {cause}: {message}");
        recorder().note(&with_remedy(finding, Remedy::StopSampling));
        lock_within(&self.switches, TIMEOUT).into_iter().for_each(|mut switches| switches.is_subscribed = false);
        self.stop_collecting();
        self.activities.mark_unobserved();
        self.with_sampler(Sampler::abandon);
    }

    /// If the counters prove to be taken at the first sampled launch, CUPTI shuts itself down without telling us.
    pub fn on_sampling_failure(&self, status: Status) {
        let cause = self.cupti.explain(status);
        recorder().note(&with_remedy(format!("sampling failed with {cause}, {LOST_LAUNCHES}"), Remedy::StopSampling));
        self.activities.mark_unobserved();
        self.may_have_lost_subscription.store(true, Ordering::SeqCst);
    }

    /// CUPTI refuses this if our subscription still stands.
    fn subscribe_again(&self) {
        self.end_sampling();
        if !self.subscription.is_shared() && self.subscription.open_alone().is_ok() {
            lock(&self.buffers).leak_outstanding();
            if let Some(mut switches) = lock_within(&self.switches, TIMEOUT) {
                (switches.is_subscribed, switches.captures) = (false, 0);
            }
            self.switch(|switches| switches.is_subscribed = true);
        }
    }

    /// Waits a while for the work that has been launched, and unsubscribes. Returns false if we were not recording.
    pub fn leave(&self) -> bool {
        if !self.stop_collecting() {
            return false;
        }
        self.switch(|switches| switches.is_subscribed = false);
        self.await_queued_work();
        self.activities.mark_unobserved();
        self.take_last_records();
        self.subscription.close();
        lock(&self.buffers).leak_outstanding();
        true
    }

    /// Subscribes again after [`Self::leave`], beside another client. Returns false if CUPTI will not share.
    pub fn join_others(&self) -> bool {
        self.subscription.open_shared().inspect(|()| self.begin()).is_ok()
    }

    fn begin(&self) {
        self.switch(|switches| switches.is_subscribed = true);
        *lock(&self.next_flush) = Some(Instant::now());
    }

    /// CUPTI refuses to begin tracing while it samples, and does not sample a kernel that it has traced before.
    /// Launches therefore wait from before tracing is on until sampling is on too.
    pub fn set_tracing(&self, on: bool) {
        let on = on && recorder().is_in_window();
        if !on && threads::is_ours() {
            self.close_sampler_between_launches();
        }
        let has_budget = recorder().has_budget() && recorder().is_active() && recorder().is_in_window();
        let switch = || self.switch(|switches| (switches.is_in_window, switches.has_budget) = (on, has_budget));
        let with_sampling = self.with_sampler(|sampler| {
            self.change_is_due.store(on, Ordering::SeqCst);
            switch();
            if on { sampler.want() } else { sampler.close_sessions(self) }
        });
        with_sampling.unwrap_or_else(switch);
    }

    /// On an H100, a stop from our own thread hung while the program went on launching. So the next launch closes the
    /// sampler. If none comes, this thread does, while launches wait.
    fn close_sampler_between_launches(&self) {
        self.with_sampler(Sampler::ask_to_close);
        let is_closed = || self.with_sampler(|sampler| sampler.has_sessions()) != Some(true);
        await_until(Instant::now() + LAUNCH_PATIENCE, is_closed);
        self.with_sampler(|sampler| {
            self.hold_launches();
            sampler.close_sessions(self);
        });
    }

    pub fn poll(&self, reports: &mut Reports, is_urgent: bool) {
        let is_due = |next_flush: &&mut Instant| is_urgent || **next_flush <= Instant::now();
        if let Some(next_flush) = lock(&self.next_flush).as_mut().filter(is_due) {
            *next_flush = Instant::now() + COLLECT_INTERVAL;
            self.with_sampler(|sampler| sampler.drain(self));
            if self.may_have_lost_subscription.swap(false, Ordering::SeqCst) {
                self.subscribe_again();
            }
            self.cupti.flush(0);
            let kernel_ns = self.activities.convert(self);
            self.with_sampler(|sampler| sampler.kernels_ran(&kernel_ns, self));
        }
        reports.absorb(std::mem::take(&mut lock(&self.activities.converted)));
        reports.absorb(std::mem::take(&mut lock(&self.sampler).drained));
    }

    pub fn shut_down(&self) {
        if !self.stop_collecting() {
            return;
        }
        if self.subscription.is_shared() {
            self.switch(|switches| switches.is_subscribed = false);
        }
        if self.subscription.others_may_trace() {
            self.await_queued_work();
        }
        self.take_last_records();
    }
}

/// This does not call `cuptiFinalize`, which has crashed programs that used graphs.
extern "C" fn on_exit() {
    contained(|| Tracer::get().map(|_| recorder().shut_down_for_exit()));
}
