//! Work that is prepared once and run often: offline models, and graphs.
//!
//! MSPTI's correlation ids say nothing of a model's kernels: each keeps the one that it was first named with, which may be
//! another thread's. But a model has streams of its own, and its runs go in order.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::api::{self, Handle};
use super::streams::{Place, Stream};
use crate::capture::guest::clock::monotonic_ns;
use crate::capture::guest::fork::PerProcess;
use crate::capture::guest::shield::lock;

pub const UNNAMED_MODEL: &str = "[model]";
const GRAPH: &str = "[graph]";
/// More than a stream can have waiting.
const MAX_RUNS: usize = 1 << 14;
/// A stream's number is used again, and the kernels of its earlier models may have yet to be reported.
const MAX_TENANTS: usize = 16;
/// The device's times reach the host's clock with an error.
const CLOCK_SLACK_NS: u64 = 20_000;
/// Longer than the gaps inside a run.
const PAUSE_NS: u64 = 1_000_000;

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
    /// The call in which the runtime last named the kernels, and how many they were.
    named: Option<(u64, u32)>,
    reported_of_first: u32,
    latest_end_ns: u64,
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
        let named = &mut lock(&self.runs).named;
        *named = Some((call, named.filter(|&(its, _)| its == call).map_or(0, |(_, count)| count) + 1));
    }

    pub fn add_run(&self, run: Run, stretch: u32) {
        let mut runs = lock(&self.runs);
        // What was in flight when tracing stopped is never reported.
        if std::mem::replace(&mut runs.stretch, stretch) != stretch || runs.waiting.len() >= MAX_RUNS {
            (runs.waiting, runs.reported_of_first) = Default::default();
        }
        runs.waiting.push_back(run);
    }

    pub fn cancel_run(&self, correlation: u32) {
        lock(&self.runs).waiting.retain(|run| run.correlation != correlation);
    }

    /// For each of its kernels in turn.
    pub fn run_of(&self, start_ns: u64, end_ns: u64) -> Option<Run> {
        lock(&self.runs).next(start_ns, end_ns)
    }
}

impl Runs {
    /// A run ends with its number of kernels. Without that number, or after a loss, a kernel goes to the latest run
    /// that it can be in.
    fn next(&mut self, start_ns: u64, end_ns: u64) -> Option<Run> {
        let could_be_in = |run: &&Run| run.submit_ns <= start_ns + CLOCK_SLACK_NS;
        let has_paused = self.reported_of_first > 0 && start_ns > self.latest_end_ns + PAUSE_NS;
        let woken = |run: &Run| has_paused && run.submit_ns > self.latest_end_ns;
        let later = || self.waiting.iter().skip(1).take_while(could_be_in);
        let finished = match self.named {
            Some((_, count)) => {
                let by_count = usize::from(self.reported_of_first >= count && later().next().is_some());
                later().position(woken).map_or(by_count, |index| index + 1)
            }
            None if self.reported_of_first == 0 => 0,
            None => later().count(),
        };
        self.waiting.drain(..finished);
        let run = *self.waiting.front().filter(could_be_in)?;
        self.reported_of_first = if finished > 0 { 1 } else { self.reported_of_first + 1 };
        self.latest_end_ns = self.latest_end_ns.max(end_ns);
        Some(run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Each kernel takes a millisecond.
    fn runs_of<const N: usize>(count: Option<u32>, submits_ms: &[u64], starts_ms: [u64; N]) -> [Option<u32>; N] {
        let waiting = submits_ms.iter().zip(0..).map(|(ms, correlation)| Run { correlation, submit_ns: ms * MS });
        let mut runs = Runs { waiting: waiting.collect(), named: count.map(|count| (0, count)), ..Runs::default() };
        starts_ms.map(|ms| runs.next(ms * MS, (ms + 1) * MS).map(|run| run.correlation))
    }

    #[test]
    fn runs_that_wait_behind_each_other_get_their_own_kernels() {
        assert_eq!(runs_of(Some(2), &[1, 1, 1], [2, 3, 4, 5, 6, 7]), [0, 0, 1, 1, 2, 2].map(Some));
    }

    #[test]
    fn a_lost_kernel_puts_later_ones_out_only_until_the_model_pauses() {
        assert_eq!(runs_of(Some(2), &[1, 1, 20, 20], [2, 4, 5, 20, 21, 22]), [0, 0, 1, 2, 2, 3].map(Some));
    }

    #[test]
    fn without_a_count_a_kernel_is_in_the_latest_run_and_never_in_one_to_come() {
        assert_eq!(runs_of(None, &[5, 10], [1, 5, 6, 10, 11]), [None, Some(0), Some(0), Some(1), Some(1)]);
    }
}
