//! Streams, by their handles and by their numbers.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::recorder;
use crossbeam::atomic::AtomicCell;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::api::{self, Handle};
use super::devices::Device;
use super::events::Bracket;
use format::records::{self, StreamId};
use guest::fork::PerProcess;
use guest::panic_guard::lock;
use hooks::handle_map::Slots;
use recorder::{Clocks, Progress, SampledBy, Ticket};

/// A ticket with this bit is the duration of a call that blocked. Any other is the address of a [`Bracket`].
const TIMED_ON_HOST: Ticket = 1;

/// A context's handle stands for its default stream.
static HANDLES: PerProcess<Slots<Known>> = PerProcess::new();
static HAS_CAPTURED: AtomicBool = AtomicBool::new(false);
static PLACES: PerProcess<Mutex<Places>> = PerProcess::new();

#[derive(Default)]
struct Known {
    stream: AtomicCell<Option<&'static Stream>>,
    is_bound: AtomicBool,
}

#[derive(Default)]
struct Places {
    devices: FxHashMap<u32, &'static Device>,
    /// The runtime uses numbers again, so these stay few.
    streams: IndexMap<Place, &'static Stream>,
    /// For a runtime that does not tell its numbers.
    unnumbered: IndexSet<Handle>,
}

/// By the numbers that the driver and MSPTI use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub device: u32,
    pub stream: u32,
}

pub struct Stream {
    pub id: StreamId,
    pub place: Place,
    pub device: &'static Device,
    latest_end_ns: AtomicU64,
}

/// Each context has a default stream of its own, whose handle is null.
fn key_of(handle: Handle) -> Option<Handle> {
    if handle == 0 { api::current_context() } else { Some(handle) }
}

impl Stream {
    /// Of the current context. `None` if there is none, and then the program's call is about to fail.
    pub fn of(handle: Handle) -> Option<&'static Self> {
        let key = key_of(handle)?;
        let known = &HANDLES.get().get_or_default(key).value.stream;
        known.load().or_else(|| {
            let device = api::number_in_driver(api::current_device()?);
            let stream =
                api::stream_number(handle).unwrap_or_else(|| lock(PLACES.get()).unnumbered.insert_full(key).0 as u32);
            known.store(Some(Self::at(Place { device, stream })));
            known.load()
        })
    }

    /// One that has had a launch. It does not hand the handle to the runtime, which may yet refuse it.
    pub fn known(handle: Handle) -> Option<&'static Self> {
        HANDLES.get().get(key_of(handle)?)?.value.stream.load()
    }

    /// For one of the runtime's own, whose end we do not see.
    pub fn place_of(handle: Handle) -> Option<Place> {
        Some(Place { device: api::number_in_driver(api::current_device()?), stream: api::stream_number(handle)? })
    }

    pub fn at(place: Place) -> &'static Self {
        let (Places { devices, streams, .. }, recorder) = (&mut *lock(PLACES.get()), recorder());
        streams.entry(place).or_insert_with(|| {
            let device = *devices.entry(place.device).or_insert_with(|| Device::define(place.device));
            let id = recorder.define(records::Stream { device: device.id, ordinal: place.stream });
            Box::leak(Box::new(Self { id, place, device, latest_end_ns: 0.into() }))
        })
    }

    /// A bound stream's work goes into a model, and does not run now.
    pub fn set_is_bound(handle: Handle, is_bound: bool) {
        if handle != 0 {
            HANDLES.get().get_or_default(handle).value.is_bound.store(is_bound, Ordering::Relaxed);
        }
    }

    /// A capture has begun, which any stream may join.
    pub fn expect_captures() {
        HAS_CAPTURED.store(true, Ordering::SeqCst);
    }

    pub fn only_prepares(handle: Handle) -> bool {
        let is_bound = || HANDLES.get().get(handle).is_some_and(|known| known.value.is_bound.load(Ordering::Relaxed));
        handle != 0 && (is_bound() || (HAS_CAPTURED.load(Ordering::SeqCst) && api::is_capturing(handle)))
    }

    pub fn forget(handle: Handle) {
        if let Some(known) = HANDLES.get().get(handle).filter(|_| handle != 0) {
            known.value.stream.store(None);
            known.value.is_bound.store(false, Ordering::Relaxed);
        }
    }

    /// Those that are still there are looked up again at their next launch.
    pub fn forget_places() {
        HANDLES.get().all().iter().for_each(|known| known.value.stream.store(None));
    }

    pub fn ticket_of_duration(duration_ns: u64) -> Ticket {
        (duration_ns as Ticket) << 1 | TIMED_ON_HOST
    }
}

impl recorder::Stream for Stream {
    fn id(&self) -> StreamId {
        self.id
    }

    fn runs_in_order(&self) -> bool {
        true
    }

    fn sampled_by(&self) -> SampledBy {
        SampledBy::Nothing
    }

    fn poll(&self, ticket: Ticket, submit_ns: u64, _: &Clocks) -> Progress {
        if ticket & TIMED_ON_HOST != 0 {
            return Progress::Ran { start_ns: submit_ns, end_ns: submit_ns + (ticket >> 1) as u64 };
        }
        // SAFETY: the recorder has not released it.
        let bracket = unsafe { Bracket::of_ticket(ticket) };
        let progress = bracket.progress(&mut lock(&self.device.clock), self.latest_end_ns.load(Ordering::Relaxed));
        if let Progress::Ran { end_ns, .. } = progress {
            self.latest_end_ns.store(end_ns, Ordering::Relaxed);
        }
        progress
    }

    fn release(&self, ticket: Ticket) {
        if ticket & TIMED_ON_HOST == 0 {
            // SAFETY: the recorder releases each ticket once.
            unsafe { Bracket::release_ticket(ticket) }
        }
    }
}
