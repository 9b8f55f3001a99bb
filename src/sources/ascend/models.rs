//! Tracks work that is prepared once and run often: offline models and graphs.
//!
//! MSPTI's correlation ids say nothing of a model's kernels: each keeps the one that it was first named with, which may
//! be another thread's. But a model has streams of its own, and its runs go in order.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use guest::clock::monotonic_ns;
use guest::panic_guard::lock;
use rustc_hash::FxHashMap;

use crate::api::{self, Handle};
use crate::mspti::Place;
use crate::process;
use crate::runs::{CLOCK_SLACK_NS, Runs};
use crate::streams::Stream;

pub const UNNAMED_MODEL: &str = "[model]";
const GRAPH: &str = "[graph]";
/// Stream numbers are reused, so this many earlier models are kept for kernels that have yet to be reported.
const MAX_OWNERS: usize = 16;

#[derive(Default)]
pub struct Models {
    loaded: FxHashMap<Key, Arc<Model>>,
    /// The models that have had each stream, oldest first.
    owners: FxHashMap<Place, VecDeque<Arc<Model>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Offline(u32),
    Graph(Handle),
}

pub struct Model {
    /// This name stands for a whole run.
    pub name: String,
    has_known_streams: AtomicBool,
    created_ns: u64,
    ended_ns: AtomicU64,
    pub runs: Mutex<Runs>,
}

impl Model {
    /// A model `has_known_streams` if we see its loading, and so every stream that is bound to it.
    pub fn new(name: &str, has_known_streams: bool) -> Arc<Self> {
        let (name, has_known_streams, ended_ns) = (name.into(), has_known_streams.into(), u64::MAX.into());
        Arc::new(Self { name, has_known_streams, created_ns: monotonic_ns(), ended_ns, runs: Mutex::default() })
    }

    pub fn of(key: Key) -> Arc<Self> {
        let unseen = || Self::new(if let Key::Graph(_) = key { GRAPH } else { UNNAMED_MODEL }, false);
        Arc::clone(lock(&process().models).loaded.entry(key).or_insert_with(unseen))
    }

    pub fn register(self: Arc<Self>, key: Key) {
        lock(&process().models).loaded.insert(key, self);
    }

    pub fn forget(key: Key) {
        lock(&process().models)
            .loaded
            .remove(&key)
            .inspect(|model| model.ended_ns.store(monotonic_ns(), Ordering::Relaxed));
    }

    /// A device that is reset by force takes its models along.
    pub fn forget_those_on(device: u32) {
        let Models { loaded, owners } = &mut *lock(&process().models);
        for model in owners.iter().filter(|(place, _)| place.device == device).flat_map(|(_, models)| models) {
            model.ended_ns.fetch_min(monotonic_ns(), Ordering::Relaxed);
        }
        loaded.retain(|_, model| model.ended_ns.load(Ordering::Relaxed) == u64::MAX);
    }

    pub fn add_stream(self: &Arc<Self>, stream: Handle) -> Option<()> {
        let place = Stream::place_of(stream)?;
        let mut models = lock(&process().models);
        let owners = models.owners.entry(place).or_default();
        owners.retain(|owner| !Arc::ptr_eq(owner, self));
        owners.push_back(Arc::clone(self));
        owners.drain(..owners.len().saturating_sub(MAX_OWNERS));
        self.has_known_streams.store(true, Ordering::Relaxed);
        Some(())
    }

    /// Returns false if the model's streams are unknown, so that its kernels cannot be told from others.
    pub fn find_streams(self: &Arc<Self>, key: Key) -> bool {
        if let (Key::Graph(graph), false) = (key, self.has_known_streams.load(Ordering::Relaxed)) {
            api::streams_of(graph).into_iter().flatten().for_each(|stream| _ = self.add_stream(stream));
        }
        self.has_known_streams.load(Ordering::Relaxed)
    }

    /// Returns the model that had this stream at that time.
    pub fn at(place: Place, time_ns: u64) -> Option<Arc<Self>> {
        let models = lock(&process().models);
        let owner = models.owners.get(&place)?.iter().rfind(|model| model.created_ns <= time_ns + CLOCK_SLACK_NS)?;
        (time_ns <= owner.ended_ns.load(Ordering::Relaxed)).then(|| Arc::clone(owner))
    }
}
