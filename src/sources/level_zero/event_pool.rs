//! Events of our own, for launches whose times the program's events would not give.
//!
//! On an in-order list Intel's driver makes an event counter-based, and then spins when it is asked about it. It leaves
//! alone one whose reset has ever been appended to a list, so each of ours is appended to one that never runs.
//!
//! The driver fences a command's writes by the scope of the command's own event, and not for a signal that follows it.
//! So one of ours that takes the place of the program's has that one's scope.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::recorder;
use rustc_hash::FxHashMap;

use super::api::{self, Handle, Scope, Status};
use super::devices::Device;
use super::events::{Event, Timestamps, Traits};
use guest::fork::PerProcess;
use guest::panic_guard::lock;
use recorder::Ticket;

const POOL_EVENTS: u32 = 128;
/// For each context, device and scope, in flight and in command lists.
const MAX_EVENTS: usize = 1 << 16;
const EXHAUSTED: &str =
    "more than 65,536 Level Zero commands were in flight or in command lists, so some are not timed";

static EVENT_POOLS: PerProcess<Mutex<FxHashMap<(Handle, Handle), &'static EventPool>>> = PerProcess::new();

pub struct EventPool {
    context: Handle,
    device: &'static Device,
    stocks: [Mutex<Stock>; Scope::COUNT],
}

#[derive(Default)]
struct Stock {
    pools: Vec<Handle>,
    all: Vec<Event>,
    free: Vec<Event>,
    /// Given back before the device had signalled them.
    running: VecDeque<Event>,
    cannot_grow: bool,
}

/// An event in a command list, for as long as the list or a clone of it holds the command.
pub struct Loan {
    pub event: Event,
    event_pool: &'static EventPool,
}

impl Drop for Loan {
    /// A list is reset or destroyed only when the device is done with it.
    fn drop(&mut self) {
        self.event_pool.take_back(self.event, true);
    }
}

impl EventPool {
    pub fn of(context: Handle, device: &'static Device) -> &'static Self {
        let stock = |_| Mutex::new(Stock { cannot_grow: !device.has_clock(), ..Stock::default() });
        lock(EVENT_POOLS.get())
            .entry((context, device.handle))
            .or_insert_with(|| Box::leak(Box::new(Self { context, device, stocks: std::array::from_fn(stock) })))
    }

    /// A context must be empty to be destroyed.
    pub fn close_all(context: Handle) {
        let mut event_pools = lock(EVENT_POOLS.get());
        for stock in
            event_pools.extract_if(|&(its, _), _| its == context).flat_map(|(_, event_pool)| &event_pool.stocks)
        {
            let mut stock = lock(stock);
            for event in &stock.all {
                event.destroying();
                api::destroy_event(event.handle());
            }
            stock.pools.iter().for_each(|&pool| api::destroy_pool(pool));
            *stock = Stock { cannot_grow: true, ..Stock::default() };
        }
    }

    #[inline]
    fn lend(&self, scope: Scope) -> Option<Event> {
        let mut stock = lock(&self.stocks[scope.index()]);
        stock.free.pop().or_else(|| self.restock(&mut stock, scope))
    }

    #[inline]
    pub fn lend_for_one_signal(&'static self, scope: Scope) -> Option<(Handle, Ticket)> {
        self.lend(scope).map(|event| (event.handle(), event.watch_once(self)))
    }

    pub fn lend_to_list(&'static self, scope: Scope) -> Option<Loan> {
        self.lend(scope).map(|event| Loan { event, event_pool: self })
    }

    pub fn take_back(&self, event: Event, is_idle: bool) {
        let Some(traits) = event.traits() else { return };
        let mut stock = lock(&self.stocks[traits.signal_scope.index()]);
        // Once we are closed, its address may be that of an event of the program's.
        if !stock.all.is_empty() {
            if event.recycle(is_idle) { stock.free.push(event) } else { stock.running.push_back(event) }
        }
    }

    pub fn has_any_to_reclaim(&self) -> bool {
        self.stocks.iter().any(|stock| !lock(stock).running.is_empty())
    }

    /// Takes back those that the device has signalled since they were given up.
    pub fn reclaim(&self) {
        for stock in &self.stocks {
            let Stock { free, running, .. } = &mut *lock(stock);
            let (done, rest): (Vec<_>, Vec<_>) = running.drain(..).partition(|event| event.recycle(false));
            free.extend(done);
            running.extend(rest);
        }
    }

    #[cold]
    fn restock(&self, stock: &mut Stock, scope: Scope) -> Option<Event> {
        if stock.cannot_grow {
            // A launch looks at one only, as thousands may be running.
            let oldest = stock.running.pop_front()?;
            let is_free = oldest.recycle(false);
            stock.running.extend((!is_free).then_some(oldest));
            return is_free.then_some(oldest);
        }
        while let Some(event) = stock.running.pop_front_if(|event| event.recycle(false)) {
            stock.free.push(event);
        }
        if stock.free.is_empty() {
            let grown = self.add_pool(stock, scope).inspect_err(|status| {
                recorder()
                    .note(&format!("some Level Zero commands are not timed: the driver refused an event ({status:#x})"))
            });
            stock.cannot_grow = grown.is_err() || stock.all.len() >= MAX_EVENTS;
            if stock.all.len() >= MAX_EVENTS {
                recorder().note(EXHAUSTED);
            }
        }
        stock.free.pop()
    }

    fn add_pool(&self, stock: &mut Stock, signal_scope: Scope) -> Result<(), Status> {
        let (context, first) = (self.context, stock.all.len());
        let pool = api::create_timing_pool(context, self.device.handle, POOL_EVENTS)?;
        stock.pools.push(pool);
        let traits = Traits { context, pool, timestamps: Timestamps::Ours, signal_scope, is_counter_based: false };
        for index in 0..POOL_EVENTS {
            stock.all.push(Event::created(api::create_event(pool, index, signal_scope)?, Some(traits)));
        }
        let new = &stock.all[first..];
        api::record_resets(context, self.device.handle, new.iter().map(|event| event.handle()))?;
        stock.free.extend(new);
        Ok(())
    }
}
