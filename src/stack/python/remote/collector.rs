//! Tells which thread runs the garbage collector. Before 3.15, an interpreter says only that some thread does.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::super::PythonFrame;
use super::chain::Call;
use super::codes::Codes;
use super::release::{Collector, Release};
use super::threads::{Interpreter, THREAD_NEXT, THREAD_PREVIOUS};
use crate::remote::ProcessMemory;

/// The statistics of the three generations come just before the flag, and change at the end of each collection.
const STATISTICS_BYTES: u64 = 72;
const ATTACHED: u32 = 1;
const SUSPENDED: u32 = 2;
/// A weak reference's callback is looked for among this many of the innermost calls from native code.
const SEARCHED_ENTRIES: usize = 4;

/// What the looks at the latest collection have shown.
#[derive(Default)]
pub struct Collection {
    id: u64,
    /// The state of the thread that is known to run it.
    owner: Option<u64>,
    /// The last state that held the GIL during it, with its top frame and instruction.
    holder: Option<(u64, Option<(u64, u64)>)>,
    /// The GIL's count of switches when a holder was last taken for the collector, in any collection.
    switches: Option<u64>,
    /// The GIL has changed hands since then, so this holder may have got it from a finaliser.
    pub doubt: Option<Tenure>,
}

/// One thread's hold on the GIL.
#[derive(Clone, Copy, PartialEq)]
pub struct Tenure {
    holder_avma: u64,
    state: u64,
    /// The GIL counts its changes of holder.
    switches: u64,
}

impl Tenure {
    fn read(holder_avma: u64, memory: ProcessMemory) -> Option<Self> {
        memory.words(holder_avma).map(|[state, _is_locked, switches]| Self { holder_avma, state, switches })
    }
}

pub struct Suspect<'a> {
    pub state: u64,
    pub interpreter: &'a Interpreter,
    pub calls: &'a [Call],
    pub frames: &'a [PythonFrame],
    pub codes: &'a Codes,
}

impl Suspect<'_> {
    fn is_in_finaliser(&self, release: &Release) -> bool {
        let loops = self.calls.chunk_by(|caller, callee| caller.loop_avma == callee.loop_avma);
        self.frames.iter().any(|it| it.line.function.rsplit('.').next() == Some("__del__"))
            || loops.rev().take(SEARCHED_ENTRIES).any(|calls| self.codes.has_dead_reference(&calls[0].link, release))
    }
}

impl Collection {
    /// Call it once the other threads have been searched for a finaliser. They stood still only if the tenure lasted.
    pub fn may_be_run_in(&self, tenure: Tenure, memory: ProcessMemory) -> bool {
        self.owner.map_or_else(|| Tenure::read(tenure.holder_avma, memory) == Some(tenure), |it| it == tenure.state)
    }

    /// Call it while the suspect's interpreter is collecting. Returns `None` if a read fails.
    pub fn is_run_by(&mut self, suspect: &Suspect, release: &Release, memory: ProcessMemory) -> Option<bool> {
        let (&Suspect { state, interpreter, calls, .. }, offsets) = (suspect, &release.offsets);
        let word = |object: u64, offset: u64| memory.words(object.wrapping_add(offset)).map(|[word]| word);
        let int = |object: u64, offset: u64| word(object, offset).map(|word| word as u32);
        let others = [word(state, THREAD_PREVIOUS)?, word(state, THREAD_NEXT)?];
        let Some(other) = others.into_iter().find(|&other| other != 0) else { return Some(true) };
        let statistics_avma = interpreter.avma + offsets.interpreter_collecting - STATISTICS_BYTES;
        let mut recognise = || {
            let id = xxh3_64_with_seed(&memory.bytes(statistics_avma, STATISTICS_BYTES as usize)?, interpreter.avma);
            if id != self.id {
                *self = Self { id, switches: self.switches, ..Self::default() };
            }
            Some(())
        };
        // Other threads run only while the collector calls finalisers, which are Python's or let the GIL go.
        let is_in_finaliser = || suspect.is_in_finaliser(release);
        match offsets.collector {
            Collector::Frame { interpreter_frame } => {
                let frame = word(interpreter.avma, interpreter_frame)?;
                Some(calls.iter().any(|call| call.link.avma == frame))
            }
            Collector::Attached { thread_attachment } => {
                recognise()?;
                let attachment = int(state, thread_attachment)?;
                let has_stopped_others = attachment == ATTACHED && int(other, thread_attachment)? == SUSPENDED;
                if has_stopped_others || (self.owner.is_none() && attachment != SUSPENDED && is_in_finaliser()) {
                    self.owner = Some(state);
                }
                Some(self.owner == Some(state))
            }
            Collector::GilHolder { interpreter_young_count } => {
                recognise()?;
                if self.owner.is_none() && is_in_finaliser() {
                    self.owner = Some(state);
                }
                let tenure = Tenure::read(interpreter.gil_avma.wrapping_add(offsets.gil_holder), memory)?;
                if self.owner.is_some() || tenure.state != state {
                    return Some(self.owner == Some(state));
                }
                // A holder that has allocated objects or has moved on is running its own code.
                let place = calls.last().map(|call| (call.link.avma, call.link.position));
                let has_moved = self.holder.replace((state, place)).is_some_and(|it| it.0 == state && it.1 != place);
                if has_moved || int(interpreter.avma, interpreter_young_count)? != 0 {
                    return Some(false);
                }
                self.doubt = (self.switches.replace(tenure.switches) != Some(tenure.switches)).then_some(tenure);
                // It may also have got the GIL from a collector that has finished since the frames were read.
                Some(self.doubt.is_none() || int(interpreter.avma, offsets.interpreter_collecting)? != 0)
            }
        }
    }
}
