//! Our own events, for launches that the program's events cannot time.
//!
//! On an in-order list Intel's driver makes an event counter-based, and a query of it then spins. The driver exempts an
//! event whose reset has ever been appended to a list, so we append a reset of each of ours to a list that never runs.
//!
//! The driver fences a command's writes by the scope of the command's own event, and not by that of a later signal. So
//! an event of ours that replaces the program's has the same scope.

use std::collections::VecDeque;
use std::sync::Mutex;

use guest::panic_guard::lock;
use recorder::Ticket;

use crate::api::{self, Handle, Scope, Status};
use crate::devices::Device;
use crate::events::{Event, EventInfo, Timestamps};
use crate::{process, recorder};

const POOL_EVENTS: u32 = 128;
/// This limits the events in flight and in command lists, for each context, device and scope.
const MAX_EVENTS: usize = 1 << 16;
const REFUSED: &str = "some Level Zero commands are not timed: the driver refused an event";
const EXHAUSTED: &str =
    "more than 65,536 Level Zero commands were in flight or in command lists, so some are not timed";

pub struct EventPool {
    context: Handle,
    device: &'static Device,
    by_scope: [Mutex<Subpool>; Scope::COUNT],
}

#[derive(Default)]
struct Subpool {
    pools: Vec<Handle>,
    all: Vec<Event>,
    free: Vec<Event>,
    /// These were returned before the device had signalled them.
    running: VecDeque<Event>,
    cannot_grow: bool,
}

/// An event that stays out of its pool for as long as a command list, or a clone of that, holds the command.
pub struct PooledEvent {
    pub event: Event,
    event_pool: &'static EventPool,
}

impl Drop for PooledEvent {
    /// A list is reset or destroyed only when the device is done with it.
    fn drop(&mut self) {
        self.event_pool.put_back(self.event, true);
    }
}

impl EventPool {
    pub fn of(context: Handle, device: &'static Device) -> &'static Self {
        let subpool = |_| Mutex::new(Subpool { cannot_grow: device.clock.is_none(), ..Subpool::default() });
        lock(&process().event_pools)
            .entry((context, device.handle))
            .or_insert_with(|| Box::leak(Box::new(Self { context, device, by_scope: std::array::from_fn(subpool) })))
    }

    /// Destroys our events in a context, which must be empty before the program can destroy it.
    pub fn close_all(context: Handle) {
        let mut pools = lock(&process().event_pools);
        for subpool in pools.extract_if(|&(its, _), _| its == context).flat_map(|(_, pool)| &pool.by_scope) {
            let mut subpool = lock(subpool);
            for event in &subpool.all {
                event.destroying();
                api::zeEventDestroy(event.handle());
            }
            subpool.pools.iter().for_each(|&pool| _ = api::zeEventPoolDestroy(pool));
            *subpool = Subpool { cannot_grow: true, ..Subpool::default() };
        }
    }

    #[inline]
    fn acquire(&self, scope: Scope) -> Option<Event> {
        let mut subpool = lock(&self.by_scope[scope.index()]);
        subpool.free.pop().or_else(|| self.refill(&mut subpool, scope))
    }

    #[inline]
    pub fn acquire_for_signal(&'static self, scope: Scope) -> Option<(Handle, Ticket)> {
        self.acquire(scope).map(|event| (event.handle(), event.watch_once(self)))
    }

    pub fn acquire_for_list(&'static self, scope: Scope) -> Option<PooledEvent> {
        self.acquire(scope).map(|event| PooledEvent { event, event_pool: self })
    }

    pub fn put_back(&self, event: Event, is_idle: bool) {
        let Some(info) = event.info() else { return };
        let mut subpool = lock(&self.by_scope[info.signal_scope.index()]);
        // After `close_all`, the event's address may belong to one of the program's.
        if !subpool.all.is_empty() {
            if event.recycle(is_idle) { subpool.free.push(event) } else { subpool.running.push_back(event) }
        }
    }

    pub fn has_any_to_reclaim(&self) -> bool {
        self.by_scope.iter().any(|subpool| !lock(subpool).running.is_empty())
    }

    /// Frees the events that the device has signalled since they were returned.
    pub fn reclaim(&self) {
        for subpool in &self.by_scope {
            let Subpool { free, running, .. } = &mut *lock(subpool);
            let (done, rest): (Vec<_>, Vec<_>) = running.drain(..).partition(|event| event.recycle(false));
            free.extend(done);
            running.extend(rest);
        }
    }

    #[cold]
    fn refill(&self, subpool: &mut Subpool, scope: Scope) -> Option<Event> {
        if subpool.cannot_grow {
            // A launch queries only the oldest event, because thousands may be running.
            let oldest = subpool.running.pop_front()?;
            let is_free = oldest.recycle(false);
            subpool.running.extend((!is_free).then_some(oldest));
            return is_free.then_some(oldest);
        }
        while let Some(event) = subpool.running.pop_front_if(|event| event.recycle(false)) {
            subpool.free.push(event);
        }
        if subpool.free.is_empty() {
            let refusal = self.add_pool(subpool, scope).err();
            refusal.inspect(|status| recorder().note(&format!("{REFUSED} ({status:#x})")));
            subpool.cannot_grow = refusal.is_some() || subpool.all.len() >= MAX_EVENTS;
            if subpool.all.len() >= MAX_EVENTS {
                recorder().note(EXHAUSTED);
            }
        }
        subpool.free.pop()
    }

    fn add_pool(&self, subpool: &mut Subpool, signal_scope: Scope) -> Result<(), Status> {
        let (context, first) = (self.context, subpool.all.len());
        let pool = api::create_timing_pool(context, self.device.handle, POOL_EVENTS)?;
        subpool.pools.push(pool);
        let info = EventInfo { context, pool, timestamps: Timestamps::Ours, signal_scope, is_counter_based: false };
        for index in 0..POOL_EVENTS {
            subpool.all.push(Event::created(api::create_event(pool, index, signal_scope)?, Some(info)));
        }
        let new = &subpool.all[first..];
        api::record_resets(context, self.device.handle, new.iter().map(|event| event.handle()))?;
        subpool.free.extend(new);
        Ok(())
    }
}
