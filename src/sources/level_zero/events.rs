//! Events that carry a launch's times, the program's and our own.
//!
//! Nothing keeps an event alive or unchanged for us, and it holds only its latest times. So each call that resets,
//! signals or destroys one first ends our watch on it, with its times if they are there. We never wait for them.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::api::{self, Handle, NOT_READY, Scope, Status, Ticks};
use super::event_pool::EventPool;
use guest::fork::PerProcess;
use guest::panic_guard::lock;
use hooks::handle_map::{Slot, Slots};
use recorder::Ticket;

/// A ticket is the address of an event, with the number of the watch above it.
const SERIAL_SHIFT: u32 = 48;

static EVENTS: PerProcess<Slots<Mutex<State>>> = PerProcess::new();

#[derive(Clone, Copy, PartialEq)]
pub enum Timestamps {
    None,
    /// The program did not ask for them, so it will not read them.
    Ours,
    Programs,
}

#[derive(Clone, Copy)]
pub struct Traits {
    pub context: Handle,
    pub pool: Handle,
    pub timestamps: Timestamps,
    pub signal_scope: Scope,
    /// Such an event is never reset: it stands for the latest command that was given it.
    pub is_counter_based: bool,
}

#[derive(Default)]
struct State {
    /// `None` once it has been destroyed.
    traits: Option<Traits>,
    serial: u16,
    is_watched: bool,
    /// To whom it goes back after this watch.
    event_pool: Option<&'static EventPool>,
    /// Of the watches that have ended, and whose tickets are still out.
    readings: VecDeque<Reading>,
    /// Asking the driver about it could take as long as its kernel does.
    must_not_ask: bool,
    /// The watch on an event of ours that is signalled after it.
    marker: Option<Ticket>,
    is_signal_due: bool,
    /// It was used again before it had been signalled, so its times could be those of either command.
    is_tangled: bool,
    /// It shows these until the device gets to its reset, or to its next signal.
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
    pub fn created(handle: Handle, traits: Option<Traits>) -> Self {
        let event = Self(EVENTS.get().get_or_default(handle));
        event.with(|state| {
            // An event of which we missed the end had this address.
            state.traits = None;
            state.end_watch(handle);
            (state.traits, state.event_pool) = (traits, None);
            state.clear();
        });
        event
    }

    #[inline]
    pub fn known(handle: Handle) -> Option<Self> {
        if handle == 0 { None } else { EVENTS.existing()?.get(handle).map(Self) }
    }

    /// For when their pool or context is destroyed first.
    pub fn destroying_all(is_among: impl Fn(Traits) -> bool) {
        let events = EVENTS.get().all().into_iter().map(Self);
        events.filter(|event| event.traits().is_some_and(&is_among)).for_each(|event| _ = event.destroying());
    }

    #[inline]
    fn with<T>(self, work: impl FnOnce(&mut State) -> T) -> T {
        work(&mut lock(&self.0.value))
    }

    pub fn handle(self) -> Handle {
        self.0.handle
    }

    pub fn traits(self) -> Option<Traits> {
        self.with(|state| state.traits)
    }

    pub fn destroying(self) -> Option<Traits> {
        self.with(|state| {
            // Only a counter-based event may be destroyed while its command runs.
            state.must_not_ask &= state.traits.is_some_and(|traits| traits.is_counter_based);
            state.end_watch(self.handle());
            state.traits.take()
        })
    }

    /// The program has seen it signalled.
    pub fn seen_done(self) {
        self.with(|state| state.must_not_ask = false)
    }

    pub fn host_resetting(self) {
        self.with(|state| {
            state.must_not_ask = false;
            state.end_watch(self.handle());
            state.clear();
        })
    }

    /// The device is to signal it, or else to reset it.
    pub fn changing(self, is_signal: bool) {
        self.with(|state| state.change(self.handle(), is_signal))
    }

    /// The device is to signal it, for a launch whose times we want. `None` if it cannot be trusted to give them.
    #[inline]
    pub fn watch(self) -> Option<Ticket> {
        self.with(|state| {
            state.change(self.handle(), true);
            (state.has_timestamps() && !state.is_tangled).then(|| self.begin_watch(state))
        })
    }

    /// The same for one that must not be asked before a `marker` of ours has been signalled. Gives the marker's handle
    /// too, if it is needed.
    pub fn watch_behind(self, marker: Option<(Handle, Ticket)>) -> Option<(Handle, Ticket)> {
        let watched = self.with(|state| {
            state.change(self.handle(), true);
            state.must_not_ask = true;
            let (handle, ticket) = marker.filter(|_| state.has_timestamps() && !state.is_tangled)?;
            state.marker = Some(ticket);
            Some((handle, self.begin_watch(state)))
        });
        marker.filter(|_| watched.is_none()).inspect(|&(_, ticket)| Self::release(ticket, true));
        watched
    }

    /// For a fresh event of the event_pool's, which gets it back.
    #[inline]
    pub fn watch_once(self, event_pool: &'static EventPool) -> Ticket {
        self.with(|state| {
            (state.is_signal_due, state.event_pool) = (true, Some(event_pool));
            self.begin_watch(state)
        })
    }

    /// For an event of ours in a list that is about to run, perhaps not for the first time.
    pub fn watch_again(self) -> Option<Ticket> {
        self.with(|state| {
            state.change(self.handle(), true);
            let is_clear = state.traits.is_some()
                && !state.is_tangled
                && (state.stale.take().is_none() || api::reset_event(self.handle()));
            state.is_tangled = !is_clear;
            is_clear.then(|| self.begin_watch(state))
        })
    }

    /// The same while nothing is being recorded. That spares the driver a question for each launch.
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

    /// Makes an event of ours as good as new. False if the device has yet to signal it, unless `is_idle` says that
    /// it never will.
    pub fn recycle(self, is_idle: bool) -> bool {
        self.with(|state| {
            state.end_watch(self.handle());
            let is_free = is_idle || !state.is_signal_due || state.look(self.handle()).is_ok();
            let is_reset = is_free && state.traits.is_some() && api::reset_event(self.handle());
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

    /// `None` while the launch is still to finish.
    #[inline]
    pub fn poll(ticket: Ticket) -> Option<Option<Ticks>> {
        let (event, serial) = Self::of_ticket(ticket);
        event.with(|state| match state.is_watched && state.serial == serial {
            true => Some(state.look(event.handle())).filter(|looked| *looked != Err(NOT_READY)).map(Result::ok),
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
        event_pool.inspect(|event_pool| event_pool.take_back(event, false));
    }
}

impl State {
    fn has_timestamps(&self) -> bool {
        self.traits.is_some_and(|traits| traits.timestamps != Timestamps::None)
    }

    fn clear(&mut self) {
        (self.is_signal_due, self.is_tangled, self.must_not_ask, self.stale) = (false, false, false, None);
    }

    /// The times of the latest signal.
    #[inline]
    fn look(&mut self, handle: Handle) -> Result<Ticks, Status> {
        if !self.is_signal_due || !self.has_timestamps() {
            return self.stale.filter(|_| !self.is_signal_due).ok_or(Status::MAX);
        }
        if self.must_not_ask {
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
            let ticks = self.look(handle).ok();
            self.readings.push_back(Reading { serial: self.serial, ticks, marker: self.marker.take() });
        }
    }

    #[inline]
    fn change(&mut self, handle: Handle, is_signal: bool) {
        self.end_watch(handle);
        if self.is_signal_due && self.has_timestamps() && self.traits.is_some_and(|traits| !traits.is_counter_based) {
            self.is_tangled = self.is_tangled || self.look(handle).is_err();
        }
        (self.is_signal_due, self.must_not_ask) = (is_signal, false);
    }
}
