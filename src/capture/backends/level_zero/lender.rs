//! Events of our own, for launches whose times the program's events would not give.
//!
//! On an in-order list Intel's driver makes an event counter-based, and then spins when it is asked about it. It leaves
//! alone one whose reset has ever been appended to a list, so each of ours is appended to one that never runs.

use std::collections::VecDeque;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::api::{self, Handle, Status};
use super::devices::Device;
use super::events::{Event, Timestamps, Traits};
use crate::capture::guest::fork::PerProcess;
use crate::capture::guest::shield::lock;
use crate::capture::recorder::{Recorder, Ticket};

const POOL_EVENTS: u32 = 128;
/// For each context and device, in flight and in command lists.
const MAX_EVENTS: usize = 1 << 16;
const EXHAUSTED: &str =
    "more than 65,536 Level Zero commands were in flight or in command lists, so some are not timed";

static LENDERS: PerProcess<Mutex<FxHashMap<(Handle, Handle), &'static Lender>>> = PerProcess::new();

pub struct Lender {
    context: Handle,
    device: &'static Device,
    stock: Mutex<Stock>,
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
    lender: &'static Lender,
}

impl Drop for Loan {
    /// A list is reset or destroyed only when the device is done with it.
    fn drop(&mut self) {
        self.lender.take_back(self.event, true);
    }
}

impl Lender {
    pub fn of(context: Handle, device: &'static Device) -> &'static Self {
        let stock = Mutex::new(Stock { cannot_grow: !device.has_clock(), ..Stock::default() });
        lock(LENDERS.get())
            .entry((context, device.handle))
            .or_insert_with(|| Box::leak(Box::new(Self { context, device, stock })))
    }

    /// A context must be empty to be destroyed.
    pub fn close_all(context: Handle) {
        for (_, lender) in lock(LENDERS.get()).extract_if(|&(its, _), _| its == context) {
            let mut stock = lock(&lender.stock);
            for event in &stock.all {
                event.destroying();
                api::destroy_event(event.handle());
            }
            stock.pools.iter().for_each(|&pool| api::destroy_pool(pool));
            *stock = Stock { cannot_grow: true, ..Stock::default() };
        }
    }

    #[inline]
    fn lend(&self) -> Option<Event> {
        let mut stock = lock(&self.stock);
        stock.free.pop().or_else(|| self.restock(&mut stock))
    }

    #[inline]
    pub fn lend_for_one_signal(&'static self) -> Option<(Handle, Ticket)> {
        self.lend().map(|event| (event.handle(), event.watch_once(self)))
    }

    pub fn lend_to_list(&'static self) -> Option<Loan> {
        self.lend().map(|event| Loan { event, lender: self })
    }

    pub fn take_back(&self, event: Event, is_idle: bool) {
        let mut stock = lock(&self.stock);
        // Once we are closed, its address may be that of an event of the program's.
        if !stock.all.is_empty() {
            if event.recycle(is_idle) { stock.free.push(event) } else { stock.running.push_back(event) }
        }
    }

    /// Takes back those that the device has signalled since they were given up.
    pub fn reclaim(&self) {
        let Stock { free, running, .. } = &mut *lock(&self.stock);
        let (done, rest): (Vec<_>, Vec<_>) = running.drain(..).partition(|event| event.recycle(false));
        free.extend(done);
        running.extend(rest);
    }

    #[cold]
    fn restock(&self, stock: &mut Stock) -> Option<Event> {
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
            let grown = self.add_pool(stock).inspect_err(|status| {
                Recorder::get()
                    .note(&format!("some Level Zero commands are not timed: the driver refused an event ({status:#x})"))
            });
            stock.cannot_grow = grown.is_err() || stock.all.len() >= MAX_EVENTS;
            if stock.all.len() >= MAX_EVENTS {
                Recorder::get().note(EXHAUSTED);
            }
        }
        stock.free.pop()
    }

    fn add_pool(&self, stock: &mut Stock) -> Result<(), Status> {
        let (context, first) = (self.context, stock.all.len());
        let pool = api::create_timing_pool(context, self.device.handle, POOL_EVENTS)?;
        stock.pools.push(pool);
        let traits = Traits { context, pool, timestamps: Timestamps::Ours, is_counter_based: false };
        for index in 0..POOL_EVENTS {
            stock.all.push(Event::created(api::create_event(pool, index)?, Some(traits)));
        }
        let new = &stock.all[first..];
        api::record_resets(context, self.device.handle, new.iter().map(|event| event.handle()))?;
        stock.free.extend(new);
        Ok(())
    }
}
