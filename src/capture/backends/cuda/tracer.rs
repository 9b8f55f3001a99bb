//! Our one subscription to CUPTI, and what it has switched on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::activity::Activities;
use super::api::{Cupti, Driver, checked};
use super::buffers::{self, Buffers};
use super::callbacks::{RESOURCE_EVENTS, on_callback};
use super::calls::Calls;
use super::devices::Devices;
use super::graphs::Graphs;
use super::kernels::Kernels;
use super::layout::{self, Handle, Status};
use super::sampling::{self, Sampler};
use crate::capture::guest::shield::{contained, lock, lock_within};
use crate::capture::guest::{exit, fork};
use crate::capture::recorder::options::Backend;
use crate::capture::recorder::reports::Reports;
use crate::capture::recorder::{Recorder, Tracer, ending, window};
use crate::recording::remedies::{Remedy, with_remedy};

/// A thread of the program's may hold a lock of the driver's that the collector is waiting for.
const PATIENCE: Duration = Duration::from_secs(2);
const COLLECT_INTERVAL: Duration = Duration::from_millis(90);
/// Copies and sets are on even for those who want only kernels: CUPTI leaks on graphs without them.
const ACTIVITY_KINDS: [u32; 4] = [layout::KIND_KERNEL, layout::KIND_COPY, layout::KIND_SET, layout::KIND_PEER_COPY];
const GAVE_WAY: &str = "the program started a profiler of its own, such as torch.profiler, and CUPTI serves only \
    one: CUDA was recorded up to that point";

static CUDA: OnceLock<Cuda> = OnceLock::new();

pub struct Cuda {
    pub cupti: Cupti,
    pub driver: Driver,
    pub calls: Calls,
    pub kernels: Kernels,
    pub graphs: Graphs,
    pub devices: Devices,
    pub activities: Activities,
    pub buffers: Mutex<Buffers>,
    pub can_sample: bool,
    subscriber: Handle,
    fork_generation: u32,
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
    tracing: bool,
    captures: u32,
    has_ended: bool,
}

impl Cuda {
    pub fn subscribe(cupti: Cupti, driver: Driver) -> Result<(), (Status, String)> {
        let mut subscriber = 0;
        // SAFETY: the callbacks live as long as the process.
        unsafe {
            checked((cupti.subscribe)(&mut subscriber, on_callback, std::ptr::null_mut())).and_then(|()| {
                checked((cupti.register_buffer_callbacks)(buffers::on_request, buffers::on_complete))
                    .inspect_err(|_| _ = (cupti.unsubscribe)(subscriber))
            })
        }
        .map_err(|status| (status, cupti.explain(status)))?;

        let cuda = CUDA.get_or_init(|| Self {
            calls: Calls::of(&cupti),
            can_sample: sampling::check(&cupti, &driver).is_ok(),
            cupti,
            driver,
            kernels: Kernels::default(),
            graphs: Graphs::default(),
            devices: Devices::default(),
            activities: Activities::default(),
            buffers: Mutex::default(),
            subscriber,
            fork_generation: fork::generation(),
            switches: Mutex::default(),
            sampler: Mutex::default(),
            opening_is_due: AtomicBool::new(false),
            is_capturing: AtomicBool::new(false),
            next_flush: Mutex::new(Some(Instant::now())),
        });
        RESOURCE_EVENTS.into_iter().for_each(|event| cuda.listen(layout::RESOURCE_DOMAIN, event, true));
        cuda.listen(layout::STATE_DOMAIN, layout::FATAL_ERROR, true);
        cuda.calls.always_watched().for_each(|id| cuda.listen(layout::DRIVER_DOMAIN, id, true));
        exit::before_runtime_teardown(on_exit);
        Recorder::get().add_tracer(cuda);
        Ok(())
    }

    /// `None` in a forked child too, which has neither CUPTI's threads nor a usable driver.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        Self::inherited().filter(|cuda| cuda.fork_generation == fork::generation())
    }

    #[inline]
    pub fn inherited() -> Option<&'static Self> {
        CUDA.get()
    }

    fn listen(&self, domain: u32, id: u32, on: bool) {
        // SAFETY: the subscription is ours until `give_way`, after which nothing calls this.
        unsafe { (self.cupti.enable_callback)(on.into(), self.subscriber, domain, id) };
    }

    pub fn with_sampler(&self, work: impl FnOnce(&mut Sampler)) -> Option<()> {
        let mut sampler = lock_within(&self.sampler, PATIENCE)?;
        work(&mut sampler);
        self.opening_is_due.store(sampler.opening_is_due, Ordering::SeqCst);
        Some(())
    }

    /// Until the caller lets go of the sampler.
    pub fn hold_launches(&self) {
        self.opening_is_due.store(true, Ordering::SeqCst);
    }

    /// A running program's sampler is opened from a launch, as that is the only way to keep other
    /// launches out of it.
    #[inline]
    pub fn before_launch(&self) {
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
        let Some(mut switches) = lock_within(&self.switches, PATIENCE).filter(|switches| !switches.has_ended) else {
            return;
        };
        let before = *switches;
        change(&mut switches);
        self.is_capturing.store(switches.captures > 0, Ordering::Relaxed);
        let watches = |switches: Switches| switches.tracing || switches.captures > 0;
        if watches(*switches) != watches(before) {
            self.calls.submitting().for_each(|id| self.listen(layout::DRIVER_DOMAIN, id, watches(*switches)));
        }
        if switches.tracing != before.tracing {
            let outcomes = ACTIVITY_KINDS.map(|kind| self.cupti.set_activity(kind, switches.tracing));
            if let ([Err(status), ..], true) = (outcomes, switches.tracing) {
                let cause = self.cupti.explain(status);
                Recorder::get().note(&format!("CUDA launches are counted but not timed: CUPTI refused with {cause}"));
            }
        }
    }

    pub fn count_capture(&self, change: i32) {
        self.switch(|switches| switches.captures = switches.captures.saturating_add_signed(change));
    }

    /// Takes all that CUPTI holds, finished or not, and asks it for no more.
    fn take_the_rest(&self) -> bool {
        if lock_within(&self.next_flush, PATIENCE).and_then(|mut next_flush| next_flush.take()).is_none() {
            return false;
        }
        self.with_sampler(|sampler| sampler.end(self));
        self.cupti.flush(layout::FLUSH_FORCED);
        self.activities.convert(self);
        true
    }

    /// CUPTI shuts itself down when this callback returns.
    pub fn on_fatal_error(&self, status: Status, message: &[u8]) {
        let (cause, message) = (self.cupti.explain(status), String::from_utf8_lossy(message));
        Recorder::get().note(&with_remedy(
            format!("CUDA was recorded until CUPTI failed with {cause}: {message}"),
            Remedy::StopSampling,
        ));
        lock_within(&self.switches, PATIENCE).into_iter().for_each(|mut switches| switches.has_ended = true);
        lock_within(&self.next_flush, PATIENCE).and_then(|mut next_flush| next_flush.take());
        self.with_sampler(Sampler::abandon);
    }

    pub fn give_way(&self) {
        self.switch(|switches| *switches = Switches { has_ended: true, ..Switches::default() });
        if self.take_the_rest() {
            // SAFETY: the subscription is ours, and is not used again.
            unsafe { (self.cupti.unsubscribe)(self.subscriber) };
            Recorder::get().note(GAVE_WAY);
        }
    }
}

impl Tracer for Cuda {
    /// CUPTI refuses to begin tracing while it samples, and does not sample a kernel that it has traced
    /// before. So launches wait from before the one is on until the other is.
    fn set_tracing(&self, on: bool) {
        let on = on && window::records(Backend::Cuda);
        let switch = || self.switch(|switches| switches.tracing = on);
        let with_sampling = self.with_sampler(|sampler| {
            self.opening_is_due.store(on, Ordering::SeqCst);
            switch();
            if on { sampler.want() } else { sampler.close_sessions(self) }
        });
        with_sampling.unwrap_or_else(switch);
    }

    fn collect(&self, reports: &mut Reports, is_urgent: bool) {
        let is_due = |next_flush: &&mut Instant| is_urgent || **next_flush <= Instant::now();
        if let Some(next_flush) = lock(&self.next_flush).as_mut().filter(is_due) {
            *next_flush = Instant::now() + COLLECT_INTERVAL;
            self.with_sampler(|sampler| sampler.drain(self));
            self.cupti.flush(0);
            let kernel_ns = self.activities.convert(self);
            self.with_sampler(|sampler| sampler.give_up_if_silent(&kernel_ns, self));
        }
        self.activities.hand_over(reports);
        lock(&self.sampler).hand_over(reports);
    }

    fn close(&self) {
        self.take_the_rest();
    }
}

/// Not `cuptiFinalize`, which has crashed programs that used graphs.
extern "C" fn on_exit() {
    contained(|| Cuda::get().map(|cuda| ending::close_tracer(cuda)));
}
