//! Work that is prepared once and run often: offline models, and graphs.
//!
//! MSPTI's correlation ids say nothing of a model's kernels: each keeps the one that it was first named with, which may be
//! another thread's. But a model has streams of its own, and its runs go in order.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::api::{self, Handle};
use super::runs::{CLOCK_SLACK_NS, Run, Runs};
use super::streams::{Place, Stream};
use guest::clock::monotonic_ns;
use guest::fork::PerProcess;
use guest::panic_guard::lock;

pub const UNNAMED_MODEL: &str = "[model]";
const GRAPH: &str = "[graph]";
/// A stream's number is used again, and the kernels of its earlier models may have yet to be reported.
const MAX_TENANTS: usize = 16;

static MODELS: PerProcess<Mutex<Models>> = PerProcess::new();

#[derive(Default)]
struct Models {
    loaded: FxHashMap<Key, Arc<Model>>,
    /// The latest last.
    tenants: FxHashMap<Place, VecDeque<Arc<Model>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Offline(u32),
    Graph(Handle),
}

pub struct Model {
    /// What stands for a whole run.
    pub name: String,
    has_known_streams: AtomicBool,
    born_ns: u64,
    ended_ns: AtomicU64,
    runs: Mutex<Runs>,
}

impl Model {
    /// We see every stream that is bound to it from here on.
    pub fn loading(name: &str) -> Arc<Self> {
        Self::new(name, true)
    }

    fn new(name: &str, has_known_streams: bool) -> Arc<Self> {
        let (has_known_streams, ended_ns) = (has_known_streams.into(), u64::MAX.into());
        Arc::new(Self {
            name: name.into(),
            has_known_streams,
            born_ns: monotonic_ns(),
            ended_ns,
            runs: Mutex::default(),
        })
    }

    pub fn of(key: Key) -> Arc<Self> {
        let unseen = || Self::new(if let Key::Graph(_) = key { GRAPH } else { UNNAMED_MODEL }, false);
        Arc::clone(lock(MODELS.get()).loaded.entry(key).or_insert_with(unseen))
    }

    pub fn register(self: Arc<Self>, key: Key) {
        lock(MODELS.get()).loaded.insert(key, self);
    }

    pub fn forget(key: Key) {
        lock(MODELS.get()).loaded.remove(&key).inspect(|model| model.ended_ns.store(monotonic_ns(), Ordering::Relaxed));
    }

    /// A device that is reset by force takes its models along.
    pub fn forget_those_on(device: u32) {
        let Models { loaded, tenants } = &mut *lock(MODELS.get());
        for model in tenants.iter().filter(|(place, _)| place.device == device).flat_map(|(_, models)| models) {
            model.ended_ns.fetch_min(monotonic_ns(), Ordering::Relaxed);
        }
        loaded.retain(|_, model| model.ended_ns.load(Ordering::Relaxed) == u64::MAX);
    }

    pub fn add_stream(self: &Arc<Self>, stream: Handle) -> Option<()> {
        let place = Stream::place_of(stream)?;
        let mut models = lock(MODELS.get());
        let tenants = models.tenants.entry(place).or_default();
        tenants.retain(|tenant| !Arc::ptr_eq(tenant, self));
        tenants.push_back(Arc::clone(self));
        tenants.drain(..tenants.len().saturating_sub(MAX_TENANTS));
        self.has_known_streams.store(true, Ordering::Relaxed);
        Some(())
    }

    /// False if its kernels could not be told from any others.
    pub fn find_streams(self: &Arc<Self>, key: Key) -> bool {
        if let (Key::Graph(graph), false) = (key, self.has_known_streams.load(Ordering::Relaxed)) {
            api::streams_of(graph).into_iter().flatten().for_each(|stream| _ = self.add_stream(stream));
        }
        self.has_known_streams.load(Ordering::Relaxed)
    }

    /// Whose stream this was at that time.
    pub fn at(place: Place, time_ns: u64) -> Option<Arc<Self>> {
        let models = lock(MODELS.get());
        let tenant = models.tenants.get(&place)?.iter().rfind(|model| model.born_ns <= time_ns + CLOCK_SLACK_NS)?;
        (time_ns <= tenant.ended_ns.load(Ordering::Relaxed)).then(|| Arc::clone(tenant))
    }

    /// The runtime has named one of its kernels to MSPTI, in the call with this number.
    pub fn count_kernel(&self, call: u64) {
        lock(&self.runs).count_kernel(call);
    }

    pub fn add_run(&self, run: Run, stretch: u32) {
        lock(&self.runs).add(run, stretch);
    }

    pub fn cancel_run(&self, correlation: u32) {
        lock(&self.runs).cancel(correlation);
    }

    /// For each of its kernels in turn.
    pub fn run_of(&self, start_ns: u64, end_ns: u64) -> Option<Run> {
        lock(&self.runs).next(start_ns, end_ns)
    }
}
