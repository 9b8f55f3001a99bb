//! Finds the states that a thread has, in every interpreter of a process.
//!
//! A new state goes to the head of its interpreter's list, so the list is usually read only as far as the first known one.

use guest::clock::monotonic_ns;
use rustc_hash::{FxHashMap, FxHashSet};

use super::super::objects::Memory;
use super::chain::History;
use super::release::{Gil, Release, Tid};
use super::snapshot::{Plan, Snapshot, Window};
use crate::remote::ProcessMemory;

/// Every release begins a thread state with these.
pub const THREAD_PREVIOUS: u64 = 0;
pub const THREAD_NEXT: u64 = 8;
const THREAD_INTERPRETER: u64 = 16;

/// A longer list is taken for a cycle.
const MAX_INTERPRETERS: usize = 1024;
pub const MAX_STATES: usize = 1 << 15;
/// The lists are read whole this often, and this much less often for each state, to forget the states that have gone.
const WHOLE_READ_INTERVAL_NS: (u64, u64) = (1_000_000_000, 10_000_000);
/// While only known threads are read, new interpreters are looked for this often.
const REFRESH_INTERVAL_NS: u64 = 50_000_000;
/// A thread's creator makes its state, whose ids are wrong until the thread runs. So a new state is watched for a while.
const WATCHED_NS: u64 = 1_000_000_000;
const MAX_WATCHED: usize = 16;

/// It differs for any two states that have had one address, and changes when a state passes to another thread.
#[derive(Clone, Copy, PartialEq)]
pub struct Identity {
    pub interpreter: u64,
    serial: u64,
    pthread: u64,
    native_id: u64,
}

impl Identity {
    pub fn of(state: Window, release: &Release) -> Self {
        let field = |offset| state.word(state.avma, offset);
        Self {
            interpreter: field(THREAD_INTERPRETER),
            serial: field(release.thread_serial()),
            pthread: field(release.offsets.thread_pthread),
            native_id: match release.offsets.tid {
                Tid::Native { thread_native_id } => field(thread_native_id),
                Tid::InPthread { .. } => 0,
            },
        }
    }

    pub fn tid(self, release: &Release, memory: ProcessMemory) -> Option<u32> {
        let [tid] = match release.offsets.tid {
            Tid::Native { .. } => [self.native_id],
            Tid::InPthread { pthread_tid } => memory.words(self.pthread.wrapping_add(pthread_tid))?,
        };
        Some(tid as u32).filter(|&tid| tid != 0)
    }
}

pub struct State {
    pub identity: Identity,
    tid: Option<u32>,
    pub history: History,
}

pub struct Interpreter {
    pub avma: u64,
    pub gil_avma: u64,
}

#[derive(Default)]
pub struct Threads {
    /// The newest is first.
    pub interpreters: Vec<Interpreter>,
    pub states: FxHashMap<u64, State>,
    by_tid: FxHashMap<u32, Vec<u64>>,
    /// New states that have run no Python, each with when it was found.
    watched: Vec<(u64, u64)>,
    next_refresh_ns: u64,
    next_whole_read_ns: u64,
    plan: Plan,
    snapshot: Snapshot,
}

impl Threads {
    pub fn states_of(&self, tid: u32) -> &[u64] {
        self.by_tid.get(&tid).map_or(&[], Vec::as_slice)
    }

    pub fn make_refresh_due(&mut self) {
        self.next_refresh_ns = 0;
    }

    pub fn is_refresh_due(&self) -> bool {
        monotonic_ns() >= self.next_refresh_ns
    }

    /// Finds the new states. Returns false if an interpreter is not laid out as we expect.
    pub fn refresh(&mut self, release: &Release, memory: ProcessMemory) -> bool {
        let (mut snapshot, now_ns) = (std::mem::take(&mut self.snapshot), monotonic_ns());
        Snapshot::take(memory, [(&mut snapshot, &self.plan)]);
        let heads = self.list_interpreters(release, &mut snapshot);
        let mut found = (now_ns >= self.next_whole_read_ns).then(FxHashSet::default);
        let mut is_whole = heads.is_some();
        for &(interpreter, head) in heads.iter().flatten() {
            is_whole &= self.follow(interpreter, head, found.as_mut(), release, &mut snapshot, memory);
        }
        if !is_whole {
            self.next_whole_read_ns = self.next_whole_read_ns.min(now_ns + WHOLE_READ_INTERVAL_NS.1);
        }
        if let Some(found) = found {
            let spacing_ns = WHOLE_READ_INTERVAL_NS.1 * if is_whole { found.len() as u64 } else { 1 };
            self.next_whole_read_ns = now_ns + spacing_ns + if is_whole { WHOLE_READ_INTERVAL_NS.0 } else { 0 };
            let gone = self.states.keys().filter(|avma| is_whole && !found.contains(avma));
            Vec::from_iter(gone.copied()).into_iter().for_each(|avma| self.forget(avma));
        }
        for (avma, found_ns) in std::mem::take(&mut self.watched) {
            let state = snapshot.get(avma, release.thread_bytes()).filter(|_| now_ns < found_ns + WATCHED_NS);
            let is_listed = |it: &Identity| self.interpreters.iter().any(|known| known.avma == it.interpreter);
            if let Some(identity) = state.map(|state| Identity::of(state, release)).filter(is_listed)
                && !self.learn(avma, identity, release, memory)
            {
                self.watch(avma, found_ns);
            }
        }
        self.plan.learn(&mut snapshot);
        (self.snapshot, self.next_refresh_ns) = (snapshot, now_ns + REFRESH_INTERVAL_NS);
        heads.is_some()
    }

    /// Returns each interpreter with its first state.
    fn list_interpreters(&mut self, release: &Release, snapshot: &mut Snapshot) -> Option<Vec<(u64, u64)>> {
        let (offsets, mut heads) = (&release.offsets, Vec::new());
        self.interpreters.clear();
        let mut avma = snapshot.word(release.runtime_avma, offsets.runtime_interpreters).unwrap_or(0);
        while avma != 0 && heads.len() < MAX_INTERPRETERS {
            if let Some(runtime) = offsets.interpreter_runtime {
                (snapshot.word(avma, runtime)? == release.runtime_avma).then_some(())?;
            }
            let gil_avma = match offsets.gil {
                Gil::Shared { runtime_gil } => release.runtime_avma.wrapping_add(runtime_gil),
                Gil::PerInterpreter { interpreter_gil } => snapshot.word(avma, interpreter_gil)?,
            };
            self.interpreters.push(Interpreter { avma, gil_avma });
            heads.push((avma, snapshot.word(avma, offsets.interpreter_threads)?));
            avma = snapshot.word(avma, offsets.interpreter_next)?;
        }
        Some(heads)
    }

    /// Reads a list to its end if given a set to put the states in. Returns false if the list changed under us.
    fn follow(
        &mut self,
        interpreter: u64,
        head: u64,
        mut found: Option<&mut FxHashSet<u64>>,
        release: &Release,
        snapshot: &mut Snapshot,
        memory: ProcessMemory,
    ) -> bool {
        let (mut avma, length) = (head, release.thread_bytes());
        for _ in 0..MAX_STATES {
            if avma == 0 {
                return true;
            }
            // Only the head is worth a place in the next snapshot.
            let copy = (avma != head).then(|| memory.bytes(avma, length as usize));
            let state = match &copy {
                Some(copy) => copy.as_deref().map(|bytes| Window { avma, bytes, part: 0 }),
                None => snapshot.get(avma, length),
            };
            let Some(state) = state.filter(|state| state.word(avma, THREAD_INTERPRETER) == interpreter) else { break };
            let is_new = self.learn(avma, Identity::of(state, release), release, memory);
            match &mut found {
                None if !is_new => return true,
                Some(found) if found.contains(&avma) => break,
                found => found.iter_mut().for_each(|found| _ = found.insert(avma)),
            }
            avma = state.word(avma, THREAD_NEXT);
        }
        false
    }

    /// Returns whether the state is new.
    fn learn(&mut self, avma: u64, identity: Identity, release: &Release, memory: ProcessMemory) -> bool {
        if self.states.get(&avma).is_some_and(|state| state.identity == identity) || self.states.len() >= MAX_STATES {
            return false;
        }
        self.forget(avma);
        let tid = identity.tid(release, memory);
        self.states.insert(avma, State { identity, tid, history: History::default() });
        tid.into_iter().for_each(|tid| self.by_tid.entry(tid).or_default().push(avma));
        self.watch(avma, monotonic_ns());
        true
    }

    fn watch(&mut self, avma: u64, found_ns: u64) {
        // The newest states are the ones whose threads may not have started.
        let has_run = self.states.get(&avma).is_none_or(|state| state.history.has_run_python());
        if !has_run && self.watched.iter().all(|&(watched, _)| watched != avma) {
            let serial = |avma: &u64| self.states.get(avma).map_or(0, |state| state.identity.serial);
            self.watched.push((avma, found_ns));
            self.watched.sort_unstable_by_key(|(avma, _)| std::cmp::Reverse(serial(avma)));
            self.watched.truncate(MAX_WATCHED);
        }
    }

    pub fn forget(&mut self, avma: u64) {
        let Some(tid) = self.states.remove(&avma).and_then(|state| state.tid) else { return };
        let states = self.by_tid.entry(tid).or_default();
        states.retain(|&state| state != avma);
        if states.is_empty() {
            self.by_tid.remove(&tid);
        }
    }
}
