//! Events of our own, for launches whose times the program's events would not give.

use std::collections::VecDeque;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::api::{Handle, Status, ze};
use super::devices::Device;
use super::events::{Event, Timestamps, Traits};
use crate::capture::guest::fork::PerProcess;
use crate::capture::guest::shield::lock;
use crate::capture::recorder::Recorder;

const POOL_EVENTS: usize = 256;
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
                ze().destroy_event(event.handle());
            }
            stock.pools.iter().for_each(|&pool| ze().destroy_pool(pool));
            *stock = Stock { cannot_grow: true, ..Stock::default() };
        }
    }

    #[inline]
    pub fn lend(&self) -> Option<Event> {
        let mut stock = lock(&self.stock);
        stock.free.pop().or_else(|| self.restock(&mut stock))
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

    #[cold]
    fn restock(&self, stock: &mut Stock) -> Option<Event> {
        if let Some(oldest) = stock.running.pop_front() {
            if oldest.recycle(false) {
                return Some(oldest);
            }
            stock.running.push_back(oldest);
        }
        if stock.cannot_grow {
            return None;
        }
        let created = self.create(stock).inspect_err(|status| {
            Recorder::get()
                .note(&format!("some Level Zero commands are not timed: the driver refused an event ({status:#x})"))
        });
        stock.all.extend(created.ok());
        stock.cannot_grow = created.is_err() || stock.all.len() == MAX_EVENTS;
        if stock.all.len() == MAX_EVENTS {
            Recorder::get().note(EXHAUSTED);
        }
        created.ok()
    }

    fn create(&self, stock: &mut Stock) -> Result<Event, Status> {
        let (pool_index, index) = (stock.all.len() / POOL_EVENTS, stock.all.len() % POOL_EVENTS);
        if pool_index == stock.pools.len() {
            stock.pools.push(ze().create_timing_pool(self.context, self.device.handle, POOL_EVENTS as u32)?);
        }
        let (context, pool) = (self.context, stock.pools[pool_index]);
        let traits = Traits { context, pool, timestamps: Timestamps::Ours, is_counter_based: false };
        Ok(Event::created(ze().create_event(pool, index as u32)?, Some(traits)))
    }
}
