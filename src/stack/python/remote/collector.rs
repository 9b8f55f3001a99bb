//! Tells which thread runs the garbage collector. Before 3.15, an interpreter says only that some thread does.
//!
//! Other threads run while the collector calls finalisers, so a thread is taken for the collector only on proof.

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::chain::Call;
use super::garbage::{NativeStack, is_marking};
use super::release::{Collector, Release};
use super::snapshot::Snapshot;
use super::threads::{Interpreter, MAX_STATES, THREAD_NEXT, THREAD_PREVIOUS};
use crate::remote::ProcessMemory;

/// The statistics of the three generations come just before the flag, and change at the end of each collection.
const STATISTICS_BYTES: u64 = 72;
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
    pub tenure: Option<Tenure>,
    /// The collector's top frame, where the interpreter notes it.
    frame: Option<u64>,
}

impl Flag {
    pub fn of(snapshot: &mut Snapshot, interpreter_avma: u64, tenure: Option<Tenure>, release: &Release) -> Self {
        let flag = snapshot.word(interpreter_avma, release.offsets.interpreter_collecting);
        let frame = match release.offsets.collector {
            Collector::Frame { interpreter_frame } => snapshot.word(interpreter_avma, interpreter_frame),
            _ => None,
        };
        Self { is_set: flag.is_some_and(|flag| flag as u32 != 0), tenure, frame }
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
    /// A child that was forked during another thread's collection has the flag set for ever.
    has_rested: bool,
    /// It is from just before the last look that found no collection.
    resting_tenure: Option<Tenure>,
    latest: Collection,
}

#[derive(Default)]
struct Collection {
    id: u64,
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
    pub fn note_rest(&mut self, tenure: Option<Tenure>) {
        *self = Self { has_rested: true, resting_tenure: tenure, latest: Collection::default() };
    }

    /// Returns `None` if a read fails.
    pub fn judge(&mut self, suspect: &Suspect) -> Option<Collecting> {
        let &Suspect { state, calls, .. } = suspect;
        if self.has_rested && suspect.is_alone()? {
            return Some(Collecting::Yes);
        }
        let id = suspect.collection_id()?;
        if id != self.latest.id {
            self.latest = Collection { id, ..Collection::default() };
        }
        let evidence = match (self.latest.owner, suspect.release.offsets.collector) {
            (Some(owner), _) => Evidence::of_certainty(owner == state),
            (None, Collector::Frame { .. }) => {
                Evidence::of_certainty(calls.iter().any(|call| Some(call.link.avma) == suspect.flag.frame))
            }
            (None, Collector::GilHolder { interpreter_generations }) => {
                self.with_gil(suspect, interpreter_generations)?
            }
            (None, Collector::Attached { thread_attachment, interpreter_gc }) => {
                suspect.without_gil(thread_attachment, interpreter_gc)?
            }
        };
        Some(match evidence {
            Evidence::AtWork => {
                self.latest.owner = (!suspect.has_ended(id)?).then_some(state);
                Collecting::Yes
            }
            Evidence::ForNow => Collecting::Yes,
            Evidence::Doubtful => {
                // A thread that moves on with no garbage in hand is running its own code.
                let place = calls.last().map_or((0, 0), |call| (call.link.avma, call.link.position));
                let known = self.latest.places.entry(state).or_insert(Some(place));
                *known = known.filter(|&known| known == place);
                if known.is_some() { Collecting::Unknown } else { Collecting::No }
            }
            Evidence::None => Collecting::No,
        })
    }

    fn with_gil(&self, suspect: &Suspect, interpreter_generations: u64) -> Option<Evidence> {
        let &Suspect { state, interpreter, calls, release, memory, .. } = suspect;
        let has_moved_on = self.latest.places.get(&state) == Some(&None);
        let holds_garbage = || !has_moved_on && NativeStack::around(calls, memory).holds_linked_garbage();
        let Some(tenure) = suspect.flag.tenure.filter(|tenure| tenure.state == state) else {
            return Some(if holds_garbage() { Evidence::AtWork } else { Evidence::None });
        };
        let has_lasted = || tenure.is_same(Tenure::read(interpreter, release, memory));
        // Marking calls nothing that could let the GIL go. Only the holder of the GIL can begin or end a collection.
        Some(if is_marking(interpreter.avma + interpreter_generations, memory) && has_lasted() {
            Evidence::AtWork
        } else if tenure.is_same(self.resting_tenure) && has_lasted() {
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
        if is_attached && self.has_suspended_all(thread_attachment) == Some(true) {
            return Some(Evidence::AtWork);
        }
        let beginning = [self.interpreter.avma, self.interpreter.avma + interpreter_gc];
        Some(match NativeStack::around(self.calls, self.memory).holds_worklist(beginning) {
            Some(true) => Evidence::AtWork,
            Some(false) if is_attached => Evidence::Doubtful,
            _ => Evidence::None,
        })
    }

    fn word(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.words(object.wrapping_add(offset)).map(|[word]| word)
    }

    /// A state also has no neighbours once an interpreter that is finalising has taken it off its list.
    fn is_alone(&self) -> Option<bool> {
        let first = self.word(self.interpreter.avma, self.release.offsets.interpreter_threads)?;
        Some(first == self.state && self.word(self.state, THREAD_NEXT)? == 0)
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
