//! Tracks streams by their handles and by their numbers, and times their launches for the recorder.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crossbeam::atomic::AtomicCell;
use format::records::{self, StreamId};
use guest::panic_guard::lock;
use hooks::handle_map::Slots;
use indexmap::{IndexMap, IndexSet};
use recorder::{Clocks, Progress, SampledBy, Ticket};
use rustc_hash::FxHashMap;

use crate::api::{self, Handle};
use crate::devices::Device;
use crate::events::EventPair;
use crate::mspti::Place;
use crate::{SOURCE, process, recorder};

/// A ticket with this bit is the duration of a call that blocked. Any other is the address of an [`EventPair`].
const TIMED_ON_HOST: Ticket = 1;

#[derive(Default)]
pub struct Streams {
    /// A context's handle stands for its default stream.
    handles: Slots<Known>,
    places: Mutex<Places>,
}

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
    /// Where the runtime does not tell a stream's number, its index here serves as one.
    unnumbered: IndexSet<Handle>,
}

pub struct Stream {
    pub id: StreamId,
    pub place: Place,
    pub device: &'static Device,
    latest_end_ns: AtomicU64,
}

#[inline]
fn handles() -> &'static Slots<Known> {
    &process().streams.handles
}

/// Each context has a default stream of its own, whose handle is null.
fn key_of(handle: Handle) -> Option<Handle> {
    if handle == 0 { api::current_context() } else { Some(handle) }
}

impl Stream {
    /// Looks a handle up in the current context. Without a context it returns `None`, and the program's call will fail.
    pub fn of(handle: Handle) -> Option<&'static Self> {
        let key = key_of(handle)?;
        let known = &handles().get_or_default(key).value.stream;
        known.load().or_else(|| {
            let device = api::number_in_driver(api::current_device()?);
            let stream = api::stream_number(handle)
                .unwrap_or_else(|| lock(&process().streams.places).unnumbered.insert_full(key).0 as u32);
            known.store(Some(Self::at(Place { device, stream })));
            known.load()
        })
    }

    /// Finds a stream that has had a launch. It does not pass the handle to the runtime, which may yet refuse it.
    pub fn known(handle: Handle) -> Option<&'static Self> {
        handles().get(key_of(handle)?)?.value.stream.load()
    }

    /// This is not cached, because it serves the runtime's own streams, whose destruction we do not see.
    pub fn place_of(handle: Handle) -> Option<Place> {
        Some(Place { device: api::number_in_driver(api::current_device()?), stream: api::stream_number(handle)? })
    }

    pub fn at(place: Place) -> &'static Self {
        let Places { devices, streams, .. } = &mut *lock(&process().streams.places);
        streams.entry(place).or_insert_with(|| {
            let device = *devices.entry(place.device).or_insert_with(|| Device::define(place.device));
            let id = recorder().define(records::Stream { device: device.id, ordinal: place.stream });
            Box::leak(Box::new(Self { id, place, device, latest_end_ns: 0.into() }))
        })
    }

    /// A bound stream's work goes into a model, and does not run now.
    pub fn set_is_bound(handle: Handle, is_bound: bool) {
        if handle != 0 {
            handles().get_or_default(handle).value.is_bound.store(is_bound, Ordering::Relaxed);
        }
    }

    /// Whether the stream's work goes into a model or a graph, rather than running now.
    pub fn only_prepares(handle: Handle) -> bool {
        let is_bound = || handles().get(handle).is_some_and(|known| known.value.is_bound.load(Ordering::Relaxed));
        handle != 0 && (is_bound() || (SOURCE.has_captured.load(Ordering::SeqCst) && api::is_capturing(handle)))
    }

    pub fn forget(handle: Handle) {
        if let Some(known) = handles().get(handle).filter(|_| handle != 0) {
            known.value.stream.store(None);
            known.value.is_bound.store(false, Ordering::Relaxed);
        }
    }

    /// The streams that still exist are looked up again at their next launch.
    pub fn forget_places() {
        handles().all().iter().for_each(|known| known.value.stream.store(None));
    }

    pub fn duration_ticket(duration_ns: u64) -> Ticket {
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
        let events = unsafe { EventPair::of_ticket(ticket) };
        let progress = events.progress(&mut lock(&self.device.clock), self.latest_end_ns.load(Ordering::Relaxed));
        if let Progress::Ran { end_ns, .. } = progress {
            self.latest_end_ns.store(end_ns, Ordering::Relaxed);
        }
        progress
    }

    fn release(&self, ticket: Ticket) {
        if ticket & TIMED_ON_HOST == 0 {
            // SAFETY: the recorder releases each ticket once.
            unsafe { EventPair::release_ticket(ticket) }
        }
    }
}
