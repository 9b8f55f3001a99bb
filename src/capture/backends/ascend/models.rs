//! Work that is prepared once and run often: offline models, and graphs.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::api::Handle;
use super::mspti;
use crate::capture::guest::fork::PerProcess;
use crate::capture::guest::shield::lock;

pub const UNNAMED_MODEL: &str = "[model]";
const GRAPH: &str = "[graph]";
/// More than a stream can have waiting.
const MAX_RUNS: usize = 1 << 14;
/// The device's times reach the host's clock with an error.
const CLOCK_SLACK_NS: u64 = 20_000;

static MODELS: PerProcess<Mutex<FxHashMap<Key, Arc<Model>>>> = PerProcess::new();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Offline(u32),
    Graph(Handle),
}

pub struct Model {
    /// What stands for a whole run.
    pub name: String,
    /// The stretch of MSPTI's tracing in which its preparation began.
    stretch: Option<u32>,
    /// MSPTI names each of a model's kernels once, and we know whose it is only if that was while it was prepared.
    is_traced: AtomicBool,
    is_gone: AtomicBool,
    runs: Mutex<Runs>,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub correlation: u32,
    pub submit_ns: u64,
}

#[derive(Default)]
struct Runs {
    /// From the one whose kernels were last reported.
    waiting: VecDeque<Run>,
    stretch: u32,
}

impl Model {
    pub fn begin(name: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            stretch: mspti::stretch(),
            is_traced: false.into(),
            is_gone: false.into(),
            runs: Mutex::default(),
        })
    }

    /// One that we have not seen prepared is never traced.
    pub fn of(key: Key) -> Arc<Self> {
        let unseen = || Self::begin(if let Key::Graph(_) = key { GRAPH } else { UNNAMED_MODEL });
        Arc::clone(lock(MODELS.get()).entry(key).or_insert_with(unseen))
    }

    pub fn begin_graph(graph: Handle) -> Arc<Self> {
        Self::begin(GRAPH).register(Key::Graph(graph))
    }

    pub fn register(self: Arc<Self>, key: Key) -> Arc<Self> {
        lock(MODELS.get()).insert(key, Arc::clone(&self));
        self
    }

    pub fn finish(&self) {
        self.is_traced.store(self.stretch.is_some() && self.stretch == mspti::stretch(), Ordering::Relaxed);
    }

    pub fn forget(key: Key) {
        lock(MODELS.get()).remove(&key).inspect(|model| model.is_gone.store(true, Ordering::Relaxed));
    }

    pub fn is_loaded(&self) -> bool {
        !self.is_gone.load(Ordering::Relaxed)
    }

    pub fn is_traced(&self) -> bool {
        self.is_traced.load(Ordering::Relaxed)
    }

    pub fn add_run(&self, run: Run, stretch: u32) {
        let mut runs = lock(&self.runs);
        // What was in flight when tracing stopped is never reported.
        if std::mem::replace(&mut runs.stretch, stretch) != stretch || runs.waiting.len() >= MAX_RUNS {
            runs.waiting.clear();
        }
        runs.waiting.push_back(run);
    }

    pub fn cancel_run(&self, correlation: u32) {
        lock(&self.runs).waiting.retain(|run| run.correlation != correlation);
    }

    /// The run to which one of its kernels belongs, given the one that this kernel was last in. Runs go in order, so that
    /// is the next, unless that had not been submitted: then the kernel is in a loop.
    pub fn run_of(&self, previous: Option<Run>, start_ns: u64) -> Option<Run> {
        let waiting = &mut lock(&self.runs).waiting;
        let could_be_in = |run: &&Run| run.submit_ns <= start_ns + CLOCK_SLACK_NS;
        let was_in_first =
            previous.zip(waiting.front()).is_some_and(|(its, first)| its.correlation == first.correlation);
        if was_in_first && waiting.get(1).filter(could_be_in).is_some() {
            waiting.pop_front();
        }
        waiting.front().filter(could_be_in).copied()
    }
}
