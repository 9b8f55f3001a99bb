//! Events that carry a launch's times, the program's and our own.
//!
//! We cannot retain an event, and it holds only its latest timestamps. We *watch* it from a launch until the launch's
//! ticket is released. A call that resets, signals or destroys it first ends the watch, and saves the timestamps if they
//! are ready. We never wait for them.

use std::collections::VecDeque;
use std::sync::Mutex;

use guest::panic_guard::lock;
use hooks::handle_map::Slot;
use recorder::Ticket;

use crate::api::{self, Handle, NOT_READY, SUCCESS, Scope, Status, Ticks};
use crate::event_pool::EventPool;
use crate::{SOURCE, process};

/// A ticket is the address of an event's slot, with the serial number of the watch above this bit.
const SERIAL_SHIFT: u32 = 48;

#[derive(Clone, Copy, PartialEq)]
pub enum Timestamps {
    None,
    /// The program did not ask for them, so it will not read them.
    Ours,
    Programs,
}

#[derive(Clone, Copy)]
pub struct EventInfo {
    pub context: Handle,
    pub pool: Handle,
    pub timestamps: Timestamps,
    pub signal_scope: Scope,
    /// Such an event is never reset: it stands for the latest command that was given it.
    pub is_counter_based: bool,
}

#[derive(Default)]
pub struct State {
    /// It is `None` once the event has been destroyed.
    info: Option<EventInfo>,
    serial: u16,
    is_watched: bool,
    /// The event returns to this pool when the watch ends.
    event_pool: Option<&'static EventPool>,
    /// These are the results of watches that have ended, and whose tickets have not been released.
    readings: VecDeque<Reading>,
    /// A query of the event could spin for as long as its kernel runs.
    query_may_block: bool,
    /// This is the ticket of an event of ours that is signalled after this one.
    marker: Option<Ticket>,
    is_signal_due: bool,
    /// The event was reused before it had been signalled, so its timestamps could be those of either command.
    is_ambiguous: bool,
    /// The event shows these old timestamps until the device reaches its reset, or its next signal.
    stale: Option<Ticks>,
}

struct Reading {
    serial: u16,
    ticks: Option<Ticks>,
    marker: Option<Ticket>,
}

#[derive(Clone, Copy)]
pub struct Event(&'static Slot<Mutex<State>>);

impl Event {
    pub fn created(handle: Handle, info: Option<EventInfo>) -> Self {
        let event = Self(process().events.get_or_default(handle));
        event.with(|state| {
            // We may have missed the destruction of an earlier event at this address.
            state.info = None;
            state.end_watch(handle);
            (state.info, state.event_pool) = (info, None);
            state.clear();
        });
        event
    }

    #[inline]
    pub fn known(handle: Handle) -> Option<Self> {
        if handle == 0 { None } else { SOURCE.process.existing()?.events.get(handle).map(Self) }
    }

    /// Forgets the events of a pool or a context that is destroyed before them.
    pub fn destroying_all(is_among: impl Fn(EventInfo) -> bool) {
        let events = process().events.all().into_iter().map(Self);
        events.filter(|event| event.info().is_some_and(&is_among)).for_each(|event| _ = event.destroying());
    }

    #[inline]
    fn with<T>(self, work: impl FnOnce(&mut State) -> T) -> T {
        work(&mut lock(&self.0.value))
    }

    pub fn handle(self) -> Handle {
        self.0.handle
    }

    pub fn info(self) -> Option<EventInfo> {
        self.with(|state| state.info)
    }

    pub fn destroying(self) -> Option<EventInfo> {
        self.with(|state| {
            // Only a counter-based event may be destroyed while its command runs.
            state.query_may_block &= state.info.is_some_and(|info| info.is_counter_based);
            state.end_watch(self.handle());
            state.info.take()
        })
    }

    /// Notes that the program has seen the event signalled, so a query no longer blocks.
    pub fn seen_done(self) {
        self.with(|state| state.query_may_block = false)
    }

    pub fn host_resetting(self) {
        self.with(|state| {
            state.query_may_block = false;
            state.end_watch(self.handle());
            state.clear();
        })
    }

    /// Notes that the device is going to signal the event, or else to reset it.
    pub fn changing(self, is_signal: bool) {
        self.with(|state| state.change(self.handle(), is_signal))
    }

    /// Watches the program's event for a launch that will signal it. Returns `None` if its timestamps cannot be
    /// trusted.
    #[inline]
    pub fn watch(self) -> Option<Ticket> {
        self.with(|state| {
            state.change(self.handle(), true);
            (state.has_timestamps() && !state.is_ambiguous).then(|| self.begin_watch(state))
        })
    }

    /// Watches an event that must not be queried before our `marker` has been signalled. Returns the marker's handle
    /// with the ticket, or releases the marker if it is of no use.
    pub fn watch_behind(self, marker: Option<(Handle, Ticket)>) -> Option<(Handle, Ticket)> {
        let watched = self.with(|state| {
            state.change(self.handle(), true);
            state.query_may_block = true;
            let (handle, ticket) = marker.filter(|_| state.has_timestamps() && !state.is_ambiguous)?;
            state.marker = Some(ticket);
            Some((handle, self.begin_watch(state)))
        });
        marker.filter(|_| watched.is_none()).inspect(|&(_, ticket)| Self::release(ticket, true));
        watched
    }

    /// Watches an event that has just left our pool, and returns to it afterwards.
    #[inline]
    pub fn watch_once(self, event_pool: &'static EventPool) -> Ticket {
        self.with(|state| {
            (state.is_signal_due, state.event_pool) = (true, Some(event_pool));
            self.begin_watch(state)
        })
    }

    /// Watches an event of ours in a list that is about to run, perhaps not for the first time.
    pub fn watch_again(self) -> Option<Ticket> {
        self.with(|state| {
            state.change(self.handle(), true);
            let is_clear = state.info.is_some()
                && !state.is_ambiguous
                && (state.stale.take().is_none() || api::zeEventHostReset(self.handle()) == SUCCESS);
            state.is_ambiguous = !is_clear;
            is_clear.then(|| self.begin_watch(state))
        })
    }

    /// Notes such a run while nothing is being recorded, without the cost of a query for each launch.
    pub fn run_unwatched(self) {
        self.with(|state| {
            if state.is_watched {
                state.change(self.handle(), true);
            }
            state.is_signal_due = true;
        })
    }

    fn begin_watch(self, state: &mut State) -> Ticket {
        (state.is_watched, state.serial) = (true, state.serial.wrapping_add(1));
        std::ptr::from_ref(self.0).expose_provenance() | usize::from(state.serial) << SERIAL_SHIFT
    }

    /// Resets an event of ours for reuse. Returns false if the device has yet to signal it, unless `is_idle` says that
    /// it never will.
    pub fn recycle(self, is_idle: bool) -> bool {
        self.with(|state| {
            state.end_watch(self.handle());
            let is_free = is_idle || !state.is_signal_due || state.query(self.handle()).is_ok();
            let is_reset = is_free && state.info.is_some() && api::zeEventHostReset(self.handle()) == SUCCESS;
            if is_reset {
                state.clear();
            }
            is_reset
        })
    }

    fn of_ticket(ticket: Ticket) -> (Self, u16) {
        // SAFETY: only `begin_watch` makes tickets, from slots that live as long as the process.
        let slot = unsafe { &*std::ptr::with_exposed_provenance(ticket & ((1 << SERIAL_SHIFT) - 1)) };
        (Self(slot), (ticket >> SERIAL_SHIFT) as u16)
    }

    /// Returns `None` while the launch is running, and `Some(None)` if it has no timestamps.
    #[inline]
    pub fn poll(ticket: Ticket) -> Option<Option<Ticks>> {
        let (event, serial) = Self::of_ticket(ticket);
        event.with(|state| match state.is_watched && state.serial == serial {
            true => Some(state.query(event.handle())).filter(|ticks| *ticks != Err(NOT_READY)).map(Result::ok),
            false => Some(state.readings.iter().find(|its| its.serial == serial).and_then(|its| its.ticks)),
        })
    }

    /// If the driver refused the launch, no signal will come.
    #[inline]
    pub fn release(ticket: Ticket, was_refused: bool) {
        let (event, serial) = Self::of_ticket(ticket);
        let (event_pool, marker) = event.with(|state| {
            if state.is_watched && state.serial == serial {
                state.is_watched = false;
                state.is_signal_due &= !was_refused;
                return (state.event_pool.take(), state.marker.take());
            }
            let reading = state.readings.iter().position(|its| its.serial == serial);
            (None, reading.and_then(|index| state.readings.remove(index)?.marker))
        });
        marker.inspect(|&marker| Self::release(marker, was_refused));
        event_pool.inspect(|event_pool| event_pool.put_back(event, false));
    }
}

impl State {
    fn has_timestamps(&self) -> bool {
        self.info.is_some_and(|info| info.timestamps != Timestamps::None)
    }

    fn clear(&mut self) {
        (self.is_signal_due, self.is_ambiguous, self.query_may_block, self.stale) = (false, false, false, None);
    }

    /// Returns the timestamps of the latest signal.
    #[inline]
    fn query(&mut self, handle: Handle) -> Result<Ticks, Status> {
        if !self.is_signal_due || !self.has_timestamps() {
            return self.stale.filter(|_| !self.is_signal_due).ok_or(Status::MAX);
        }
        if self.query_may_block {
            self.marker.map_or(Some(None), Event::poll).ok_or(NOT_READY)?.ok_or(Status::MAX)?;
        }
        let ticks = api::ticks_of(handle)?;
        if self.stale.replace(ticks) == Some(ticks) {
            return Err(NOT_READY);
        }
        self.is_signal_due = false;
        Ok(ticks)
    }

    fn end_watch(&mut self, handle: Handle) {
        if std::mem::take(&mut self.is_watched) {
            let ticks = self.query(handle).ok();
            self.readings.push_back(Reading { serial: self.serial, ticks, marker: self.marker.take() });
        }
    }

    #[inline]
    fn change(&mut self, handle: Handle, is_signal: bool) {
        self.end_watch(handle);
        if self.is_signal_due && self.has_timestamps() && self.info.is_some_and(|info| !info.is_counter_based) {
            self.is_ambiguous = self.is_ambiguous || self.query(handle).is_err();
        }
        (self.is_signal_due, self.query_may_block) = (is_signal, false);
    }
}
