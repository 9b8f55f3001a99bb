//! Times a call's work between two events of our own on its stream.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use format::remedies::{Remedy, with_remedy};
use guest::clock::monotonic_ns;
use guest::panic_guard::lock;
use recorder::{Progress, Ticket};

use crate::api::{self, Handle};
use crate::clock::DeviceClock;
use crate::{SOURCE, process, recorder};

/// The limit is for each context. A device has 65,536 events, and the program needs its own.
const MAX_EVENTS: usize = 16_384;
/// The start event is recorded again after a longer preparation than this, or an idle device would seem busy.
const STALE_NS: u64 = 20_000;
const NO_EVENTS: &str = "some Ascend launches are counted but not timed: CANN refused events for them";
const TOO_MANY: &str = "some Ascend launches are counted but not timed: more than 8,192 were awaiting their times";

/// The events of one context.
pub struct Pool {
    context: Handle,
    device: Option<i32>,
    /// Its events have been destroyed.
    is_retired: AtomicBool,
    events: Mutex<Events>,
}

#[derive(Default)]
struct Events {
    all: Vec<Handle>,
    #[expect(clippy::vec_box, reason = "the box is what is used again")]
    idle: Vec<Box<EventPair>>,
    was_refused: bool,
}

pub struct EventPair {
    pool: Arc<Pool>,
    start: Handle,
    end: Handle,
    stream: Handle,
    opened_ns: Cell<u64>,
}

impl Pool {
    fn current() -> Option<Arc<Self>> {
        let (context, mut pools) = (api::current_context()?, lock(&process().event_pools));
        pools.iter().find(|pool| pool.context == context).cloned().or_else(|| {
            let (device, (is_retired, events)) = (api::current_device(), Default::default());
            pools.push(Arc::new(Self { context, device, is_retired, events }));
            pools.last().cloned()
        })
    }

    /// The error is a note for the user.
    fn take(self: Arc<Self>) -> Result<Box<EventPair>, &'static str> {
        let mut events = lock(&self.events);
        if let Some(pair) = events.idle.pop() {
            return Ok(pair);
        } else if events.was_refused {
            return Err(NO_EVENTS);
        } else if events.all.len() >= MAX_EVENTS {
            return Err(TOO_MANY);
        }
        let mut create = || api::create_event().inspect(|&event| events.all.push(event));
        let created = create().and_then(|start| Some((start, create()?)));
        events.was_refused = created.is_none();
        drop(events);
        let (start, end) = created.ok_or(NO_EVENTS)?;
        Ok(Box::new(EventPair { pool: self, start, end, stream: 0, opened_ns: Cell::new(0) }))
    }
}

/// Takes the times that are ready and destroys our events, before the runtime destroys their context. `is_ending` is
/// asked about each context and its device.
pub fn retire(is_ending: impl Fn(Handle, Option<i32>) -> bool) {
    let pools = SOURCE.process.existing().map(|process| &process.event_pools).filter(|pools| !lock(pools).is_empty());
    let Some((pools, recorder)) = pools.zip(recorder().started()) else { return };
    recorder.settled(|_| {
        for pool in lock(pools).extract_if(.., |pool| is_ending(pool.context, pool.device)) {
            pool.is_retired.store(true, Ordering::SeqCst);
            std::mem::take(&mut *lock(&pool.events))
                .all
                .into_iter()
                .for_each(|event| _ = api::aclrtDestroyEvent(event));
        }
    });
}

impl EventPair {
    pub fn open(stream: Handle) -> Option<Box<Self>> {
        let mut taken = Pool::current()?.take();
        // Most launches may have run by now without the collector's having looked, and settling frees their events.
        if taken.as_ref().is_err_and(|&cause| cause == TOO_MANY) {
            recorder().settled(|_| ());
            taken = Pool::current()?.take();
        }
        let note = |cause: &str| if cause == NO_EVENTS { with_remedy(cause, Remedy::UpdateCann) } else { cause.into() };
        let mut pair = taken.inspect_err(|&cause| recorder().note(&note(cause))).ok()?;
        pair.stream = stream;
        if pair.record_start() { Some(pair) } else { pair.release().and(None) }
    }

    fn record_start(&self) -> bool {
        self.opened_ns.set(monotonic_ns());
        api::record_event(self.start, self.stream)
    }

    /// The call is about to submit its first piece of work.
    pub fn work_begins(&self) {
        if monotonic_ns() - self.opened_ns.get() > STALE_NS {
            self.record_start();
        }
    }

    pub fn close(self: Box<Self>) -> Option<Ticket> {
        if api::record_event(self.end, self.stream) {
            Some(Box::into_raw(self).expose_provenance())
        } else {
            self.release().and(None)
        }
    }

    /// Returns the pair to its pool, or `None` if the pool has been retired.
    pub fn release(self: Box<Self>) -> Option<()> {
        let pool = Arc::clone(&self.pool);
        (!pool.is_retired.load(Ordering::SeqCst)).then(|| lock(&pool.events).idle.push(self))
    }

    /// # Safety
    /// The ticket must be from [`Self::close`], and not released while the result lives.
    pub unsafe fn of_ticket<'a>(ticket: Ticket) -> &'a Self {
        // SAFETY: the caller guarantees it.
        unsafe { &*std::ptr::with_exposed_provenance(ticket) }
    }

    /// # Safety
    /// The ticket must be from [`Self::close`], and not be used again.
    pub unsafe fn release_ticket(ticket: Ticket) {
        // SAFETY: the caller guarantees it.
        unsafe { Box::<Self>::from_raw(std::ptr::with_exposed_provenance_mut(ticket)) }.release();
    }

    /// If the runtime gives only durations, each piece of work is taken to start as early as its stream allowed.
    pub fn progress(&self, clock: &mut DeviceClock, previous_end_ns: u64) -> Progress {
        if self.pool.is_retired.load(Ordering::SeqCst) {
            return Progress::Untimed;
        }
        let mut has_ended = api::is_complete(self.end);
        // Older releases answer only a thread that has a context.
        if has_ended == Err(api::NO_CONTEXT) {
            api::aclrtSetCurrentContext(self.pool.context);
            has_ended = api::is_complete(self.end);
        }
        let duration_ns = match has_ended {
            Ok(false) => return Progress::Unfinished,
            Ok(true) => api::elapsed_ns(self.start, self.end),
            Err(_) => None,
        };
        let Some(duration_ns) = duration_ns else { return Progress::Untimed };
        let (opened_ns, now_ns) = (self.opened_ns.get(), monotonic_ns());
        let start_ns = match api::time_of_event_ns(self.start) {
            Some(device_ns) => clock.start_ns(device_ns, duration_ns, opened_ns, now_ns),
            None => previous_end_ns.min(now_ns.saturating_sub(duration_ns)).max(opened_ns),
        };
        Progress::Ran { start_ns, end_ns: start_ns + duration_ns }
    }
}
