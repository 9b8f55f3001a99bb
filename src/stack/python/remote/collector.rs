//! Tells which thread runs the garbage collector. Before 3.15, an interpreter says only that some thread does.
//!
//! Other threads run while the collector calls finalisers, so a thread is taken for the collector only on proof.

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::chain::Call;
use super::garbage::{CollectorState, NativeStack, is_marking};
use super::release::{Collector, Release};
use super::snapshot::Snapshot;
use super::threads::{Interpreter, MAX_STATES, THREAD_NEXT, THREAD_PREVIOUS};
use crate::remote::ProcessMemory;

/// The statistics of the three generations come just before the flag, and change when a collection has freed its garbage.
const STATISTICS_BYTES: u64 = 72;
/// From 3.11 on, an interpreter counts the thread states that it has made, just before their list.
const STATES_MADE_BEFORE_LIST: u64 = 8;
/// From 3.15 on, a thread state is larger than this, and has its base frame within it.
const BASE_FRAME_WITHIN_BYTES: u64 = 1024;
const ATTACHED: u32 = 1;
const SUSPENDED: u32 = 2;

/// Whether a thread is running the garbage collector.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Collecting {
    #[default]
    No,
    Unknown,
    Yes,
}

/// One thread's hold on the GIL. It lasts, even while the GIL is free, until another thread takes it.
#[derive(Clone, Copy)]
pub struct Tenure {
    state: u64,
    is_locked: bool,
    /// The GIL counts its changes of holder.
    switches: u64,
}

impl Tenure {
    /// Returns `None` for a release in which the GIL is no evidence.
    pub fn read(interpreter: &Interpreter, release: &Release, memory: ProcessMemory) -> Option<Self> {
        matches!(release.offsets.collector, Collector::GilHolder { .. }).then_some(())?;
        let [state, is_locked, switches] =
            memory.words(interpreter.gil_avma.wrapping_add(release.offsets.gil_holder))?;
        Some(Self { state, is_locked: is_locked as u32 == 1, switches })
    }

    fn is_same(self, other: Option<Self>) -> bool {
        other.is_some_and(|other| (other.state, other.switches) == (self.state, self.switches))
    }
}

/// Whether an interpreter was collecting garbage when a thread's calls were copied.
#[derive(Clone, Copy)]
pub struct Flag {
    pub is_set: bool,
    /// It is from just before the copy.
    tenure: Option<Tenure>,
    /// This is the thread's state if the interpreter had no other, with a count that any other would raise.
    solitude: Option<(u64, u64)>,
    /// The collector's top frame, where the interpreter notes it.
    frame: Option<u64>,
}

impl Flag {
    pub fn of(
        snapshot: &mut Snapshot,
        state: u64,
        interpreter: u64,
        tenure: Option<Tenure>,
        release: &Release,
    ) -> Self {
        let flag = snapshot.word(interpreter, release.offsets.interpreter_collecting);
        let frame = match release.offsets.collector {
            Collector::Frame { interpreter_frame } => snapshot.word(interpreter, interpreter_frame),
            _ => None,
        };
        let is_alone = [THREAD_PREVIOUS, THREAD_NEXT].into_iter().all(|link| snapshot.word(state, link) == Some(0));
        let states_made =
            || snapshot.word(interpreter, release.offsets.interpreter_threads.wrapping_sub(STATES_MADE_BEFORE_LIST));
        let count = is_alone.then(|| tenure.map(|tenure| tenure.switches).or_else(states_made)).flatten();
        Self { is_set: flag.is_some_and(|flag| flag as u32 != 0), tenure, solitude: Some(state).zip(count), frame }
    }
}

/// A thread whose interpreter was collecting when its calls were read.
pub struct Suspect<'a> {
    pub state: u64,
    pub interpreter: &'a Interpreter,
    pub calls: &'a [Call],
    pub flag: Flag,
    pub release: &'a Release,
    pub memory: ProcessMemory,
}

/// What the looks at one interpreter have shown of its collections.
#[derive(Default)]
pub struct Collections {
    /// It is from the last look that found no collection.
    rest: Option<Flag>,
    /// During this tenure the interpreter was at rest or the holder was collecting, so no other thread is collecting.
    clear_tenure: Option<Tenure>,
    latest: Collection,
}

#[derive(Default)]
struct Collection {
    id: u64,
    /// It is from the last look.
    tenure: Option<Tenure>,
    /// The state of the thread that is known to run it.
    owner: Option<u64>,
    /// Each state that has been in doubt has its top frame and instruction here, or `None` once it has moved on.
    places: FxHashMap<u64, Option<(u64, u64)>>,
}

/// What one look says of whether a thread is the collector.
enum Evidence {
    /// It is marking objects or holds the garbage, so the whole of this collection is its own.
    AtWork,
    /// It is the collector just now. In a hook that follows a collection, the id is already that of the next.
    ForNow,
    Doubtful,
    None,
}

impl Evidence {
    fn of_certainty(is_collector: bool) -> Self {
        if is_collector { Self::ForNow } else { Self::None }
    }
}

impl Collections {
    pub fn note_rest(&mut self, flag: Flag) {
        *self = Self { rest: Some(flag), clear_tenure: flag.tenure, latest: Collection::default() };
    }

    /// Returns `None` if a read fails.
    pub fn judge(&mut self, suspect: &Suspect) -> Option<Collecting> {
        let &Suspect { state, calls, flag, release, .. } = suspect;
        // The flag stays set when the collector's thread is lost, by a fork or as the interpreter finalises.
        if flag.solitude.is_some() && self.rest.is_some_and(|rest| rest.solitude == flag.solitude) {
            return Some(Collecting::Yes);
        }
        let id = suspect.collection_id()?;
        if id != self.latest.id {
            // If the last look's tenure goes on, its holder has ended that collection.
            self.clear_tenure = self.latest.tenure.or(self.clear_tenure);
            self.latest = Collection { id, ..Collection::default() };
        }
        self.latest.tenure = flag.tenure;
        let evidence = match (self.latest.owner, release.offsets.collector) {
            (Some(owner), _) => Evidence::of_certainty(owner == state),
            (None, Collector::Frame { .. }) => {
                // A thread that runs no Python has only the base frame in its state, as when the interpreter finalises.
                let is_base_frame = flag.frame.is_some_and(|frame| frame.wrapping_sub(state) < BASE_FRAME_WITHIN_BYTES);
                Evidence::of_certainty(is_base_frame || calls.iter().any(|call| Some(call.link.avma) == flag.frame))
            }
            (None, Collector::GilHolder { interpreter_generations }) => {
                self.with_gil(suspect, interpreter_generations)?
            }
            (None, Collector::Attached { thread_attachment, interpreter_gc }) => {
                suspect.without_gil(thread_attachment, interpreter_gc)?
            }
        };
        let collecting = match evidence {
            Evidence::AtWork if self.rest.is_some() => {
                self.latest.owner = (!suspect.has_ended(id)?).then_some(state);
                Collecting::Yes
            }
            Evidence::ForNow => Collecting::Yes,
            // A child that is forked during a collection has its remains, on a stack that a new thread may get.
            Evidence::AtWork | Evidence::Doubtful => {
                // A thread that moves on with no garbage in hand is running its own code.
                let place = calls.last().map_or((0, 0), |call| (call.link.avma, call.link.position));
                let known = self.latest.places.entry(state).or_insert(Some(place));
                *known = known.filter(|&known| known == place);
                if known.is_some() { Collecting::Unknown } else { Collecting::No }
            }
            Evidence::None => Collecting::No,
        };
        if collecting == Collecting::Yes && flag.tenure.is_some_and(|tenure| tenure.state == state) {
            self.clear_tenure = flag.tenure;
        }
        Some(collecting)
    }

    fn with_gil(&self, suspect: &Suspect, interpreter_generations: u64) -> Option<Evidence> {
        let &Suspect { state, interpreter, calls, release, memory, .. } = suspect;
        let holds_garbage = || NativeStack::around(calls, memory).holds_linked_garbage();
        let Some(tenure) = suspect.flag.tenure.filter(|tenure| tenure.state == state) else {
            return Some(if holds_garbage() { Evidence::AtWork } else { Evidence::None });
        };
        let has_lasted = || tenure.is_same(Tenure::read(interpreter, release, memory));
        // Marking calls nothing that could let the GIL go. Only the holder of the GIL can begin or end a collection.
        Some(if is_marking(interpreter.avma + interpreter_generations, memory) && has_lasted() {
            Evidence::AtWork
        } else if tenure.is_same(self.clear_tenure) && has_lasted() {
            Evidence::ForNow
        } else if holds_garbage() {
            Evidence::AtWork
        } else if suspect.has_ended(self.latest.id)? && has_lasted() {
            Evidence::ForNow
        } else if tenure.is_locked {
            Evidence::Doubtful
        } else {
            Evidence::None
        })
    }
}

impl Suspect<'_> {
    fn without_gil(&self, thread_attachment: u64, interpreter_gc: u64) -> Option<Evidence> {
        let is_attached = self.word(self.state, thread_attachment)? as u32 == ATTACHED;
        let has_suspended_all = is_attached && self.has_suspended_all(thread_attachment) == Some(true);
        let beginning = [self.interpreter.avma, self.interpreter.avma + interpreter_gc];
        // Other calls suspend all threads too, such as `gc.get_objects`.
        Some(match NativeStack::around(self.calls, self.memory).collector_state(beginning) {
            Some(CollectorState::HasGarbage) => Evidence::AtWork,
            Some(CollectorState::Marking) if has_suspended_all => Evidence::AtWork,
            Some(_) if is_attached => Evidence::Doubtful,
            _ => Evidence::None,
        })
    }

    fn word(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.words(object.wrapping_add(offset)).map(|[word]| word)
    }

    fn flag_avma(&self) -> u64 {
        self.interpreter.avma + self.release.offsets.interpreter_collecting
    }

    fn collection_id(&self) -> Option<u64> {
        let statistics = self.memory.bytes(self.flag_avma() - STATISTICS_BYTES, STATISTICS_BYTES as usize)?;
        Some(xxh3_64(&statistics))
    }

    fn has_ended(&self, id: u64) -> Option<bool> {
        Some(self.word(self.flag_avma(), 0)? as u32 == 0 || self.collection_id()? != id)
    }

    /// One suspended neighbour is no proof, as a thread in a long call goes on while the collector waits for it.
    fn has_suspended_all(&self, thread_attachment: u64) -> Option<bool> {
        let mut others = 0;
        for link in [THREAD_PREVIOUS, THREAD_NEXT] {
            let mut other = self.word(self.state, link)?;
            while other != 0 {
                others += 1;
                if others > MAX_STATES || self.word(other, thread_attachment)? as u32 != SUSPENDED {
                    return Some(false);
                }
                other = self.word(other, link)?;
            }
        }
        Some(others > 0)
    }
}
