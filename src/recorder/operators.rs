//! The operators that each thread is in. Like a launch, one that has been called from its place before
//! neither allocates nor waits for a lock.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::{FxBuildHasher, FxHashMap};
use xxhash_rust::xxh3::xxh3_64;

use super::Recorder;
use super::bulletin::set_entry;
use super::catalog::{MAX_DEFINITIONS_FOR_OPERATORS, MAX_DEFINITIONS_FOR_STACKS};
use super::messages::Message;
use super::producer::{Innermost, OPENING_CALL, Producer};
use super::range_names::MAX_NAME_BYTES;
pub use super::transitions::Role;
use super::transitions::{Entrance, KnownOperator, Outcome, Transition};
use format::records::{
    Backward, Frame, InputsId, MemoryChange, Name, NameId, Operator, OperatorId, RangeId, Span, Stack, StackId, Work,
    WorkId,
};
use format::{Inputs, MemoryPool};
use guest::panic_guard::lock;
use guest::prefetch::prefetch_next;
use guest::recurring::Recurring;
use guest::threads;
use guest::unshared::Unshared;
use stack::python::context::Task;
use stack::python::{self, greenlet};

/// Deeper operators count as time of their callers.
const MAX_DEPTH: usize = 1024;
const MAX_REMEMBERED: usize = 1 << 17;
/// Inputs get only a part of the catalog, so that shapes that keep changing leave room for stacks.
const MAX_DEFINITIONS_FOR_INPUTS: usize = MAX_DEFINITIONS_FOR_STACKS / 3;
const TOO_MANY_INPUTS: &str = "operators had too many distinct inputs; the later ones are listed without";
const TOO_MANY_OPERATORS: &str = "operators were called from too many places; calls from the later ones are missing";

pub struct Beginning<'a> {
    /// An address in the frame of the function that runs the operator. It tells it from the others that are open.
    pub key: u64,
    /// `None` for a kernel that a compiler generated.
    pub name: Option<&'a [u8]>,
    pub inputs: Option<&'a Inputs>,
    pub backward: Option<Backward>,
    /// A node of a backward pass only calls other operators, so no source is told of it.
    pub is_backward_node: bool,
    pub role: Role,
    /// Whether the thread is one of a team already, and so cannot hand work to a pool. Only an outermost one must say.
    pub in_parallel_region: bool,
}

#[derive(Clone, Copy)]
struct Identity {
    parent: Option<OperatorId>,
    name_hash: u64,
    inputs_hash: u64,
    called_by: StackId,
    backward: Option<Backward>,
}

impl Identity {
    #[inline]
    fn hash(&self) -> u64 {
        let backward = match self.backward {
            None => 0,
            Some(Backward::Of(OperatorId(number)) | Backward::StartedBy(StackId(number))) => u64::from(number) + 1,
        };
        let place = self.parent.map_or(0, |parent| u64::from(parent.0) + 1) << 32 | u64::from(self.called_by.0);
        xxh3_64([self.name_hash, self.inputs_hash, place, backward].map(u64::to_ne_bytes).as_flattened())
    }
}

#[derive(Clone, Copy)]
struct Defined {
    known: KnownOperator,
    name: Option<NameId>,
    inputs: Option<InputsId>,
    /// Where the host sampler finds the name, or 0.
    name_avma: u64,
}

#[derive(Clone, Copy)]
struct Open {
    key: u64,
    identity: Identity,
    defined: Defined,
    role: Role,
    /// The Python frame and the range that it began in.
    context: (Option<u64>, Option<RangeId>),
    /// `None` until it calls another operator. True if its only call was to one of its own name, as a dispatcher's is.
    only_forwards: Option<bool>,
    has_prepared_work: bool,
}

#[derive(Default)]
struct State {
    open: Vec<Open>,
    /// An operator begins only while this and the number of open ones are less than [`MAX_DEPTH`] together. It is that
    /// limit during a compilation, which so needs no check of its own, and else 0.
    barred_depth: usize,
    /// The operators that were open when the thread began to compile.
    interrupted: Vec<Open>,
    /// The open operators of greenlets that have been switched out, by the Python frame that called the outermost.
    suspended: FxHashMap<u64, Vec<Open>>,
    /// The key is only the hash of the identity, because a large operator empties the caches and every byte read then
    /// counts.
    defined: Recurring<u64, Option<Defined>>,
    /// The queue has had the definitions of this many of those.
    told: usize,
}

pub(super) struct ThreadOperators {
    state: Unshared<Option<State>>,
    innermost: Innermost,
    /// Whether the outermost open operator began in a parallel region.
    began_in_team: AtomicBool,
}

impl ThreadOperators {
    /// # Safety
    /// As for [`Unshared::new`].
    pub unsafe fn new() -> Self {
        let (innermost, began_in_team) = Default::default();
        // SAFETY: passed on to the caller.
        Self { state: unsafe { Unshared::new(None) }, innermost, began_in_team }
    }

    #[inline]
    pub fn innermost(&self, producer: &Producer) -> Option<OperatorId> {
        if greenlet::is_loaded() {
            self.state.with(|state| state.as_mut().map(|state| state.follow_greenlet(producer)));
        }
        self.innermost.get()
    }

    #[inline]
    pub fn is_in_backward_pass(&self) -> bool {
        let is_backward = |state: &State| state.open.iter().any(|open| open.identity.backward.is_some());
        self.state.with(|state| state.as_ref().is_some_and(is_backward)) == Some(true)
    }

    #[inline]
    pub fn are_interrupted(&self) -> bool {
        self.state.with(|state| state.as_ref().is_some_and(|state| state.barred_depth != 0)) == Some(true)
    }

    /// Sets the open operators aside, and lets none begin until [`Self::go_on`].
    pub fn interrupt(&self, is_recorded: bool, producer: &Producer) -> Option<()> {
        self.state.with(|state| state.get_or_insert_default().interrupt(is_recorded, producer))
    }

    pub fn go_on(&self, producer: &Producer) -> Option<()> {
        self.state.with(|state| state.as_mut().map(|state| state.go_on(producer)))?
    }

    /// Returns how many of the open operators had not prepared any work before. Those are the innermost.
    pub fn note_prepared_work(&self) -> u8 {
        let count = |state: &mut Option<State>| {
            let innermost_first = state.iter_mut().flat_map(|state| state.open.iter_mut().rev());
            innermost_first.map(|open| std::mem::replace(&mut open.has_prepared_work, true)).filter(|had| !had).count()
        };
        self.state.with(count).map_or(0, |calls| calls.try_into().unwrap_or(u8::MAX))
    }

    pub fn clear(&self, producer: &Producer) {
        if let Some(state) = self.state.with(Option::take).flatten().filter(|_| producer.recorder.started().is_some()) {
            for key in state.suspended.into_keys() {
                producer.tell(|| Transition::Restore { key });
            }
            producer.tell(|| Transition::Suspend { key: 0 });
        }
        self.innermost.set(None::<OperatorId>);
    }
}

impl Recorder {
    #[inline]
    pub fn innermost_operator(&'static self) -> Option<OperatorId> {
        self.existing_producer()?.innermost_operator()
    }

    /// Whether any thread is in an operator that may have handed pieces of its work to a pool.
    pub fn any_operator_may_lead_pool(&'static self) -> bool {
        thread_local! {
            /// It spares the threads of a pool the lock on the list of producers.
            static LEADER: Cell<Option<&'static Producer>> = const { Cell::new(None) };
        }
        let may_lead = |producer: &&Producer| {
            std::ptr::eq(producer.process, self.process())
                && producer.scopes.operator_count.load(Ordering::Acquire) > 0
                && !producer.operators.began_in_team.load(Ordering::Relaxed)
        };
        LEADER.set(LEADER.get().filter(may_lead).or_else(|| self.process().producers.all().into_iter().find(may_lead)));
        LEADER.get().is_some()
    }

    /// The present stack, with its ranges and operators.
    pub fn current_stack(&'static self) -> StackId {
        self.producer().caller(OPENING_CALL).stack
    }

    #[inline(always)]
    pub fn begin_operator(&'static self, beginning: &Beginning) -> Option<OperatorId> {
        let producer = self.producer();
        let _timing = producer.timing();
        let (operator, parent) =
            producer.operators.state.with(|state| state.get_or_insert_default().begin(beginning, producer))??;
        let observers = self.operator_observers.load(Ordering::Relaxed);
        if let Some(name) = beginning.name.filter(|_| observers != 0 && !beginning.is_backward_node) {
            let observing = self.sources.iter().enumerate().filter(|(index, _)| observers >> index & 1 != 0);
            observing.for_each(|(_, source)| source.on_operator(name, operator, parent));
        }
        Some(operator)
    }

    /// Links the innermost operator, if it is a part of a backward pass, to the forward operator that caused it.
    pub fn trace_back(&'static self, forward: OperatorId) -> Option<()> {
        let producer = self.producer();
        producer.operators.state.with(|state| state.as_mut()?.trace_back(forward, producer))?
    }

    #[inline(always)]
    pub fn end_operator(&'static self, key: u64) -> Option<()> {
        let (producer, is_recorded) = (self.existing_producer()?, self.is_open() || self.has_budget());
        let _timing = producer.timing();
        producer.operators.state.with(|state| state.as_mut()?.end(key, is_recorded, producer))?
    }

    /// Logs an allocation under the innermost operator, or a free if `bytes` is negative.
    #[inline(always)]
    pub fn memory_changed(
        &'static self,
        pool: MemoryPool,
        address: u64,
        bytes: i64,
        allocated_bytes: u64,
        reserved_bytes: u64,
    ) {
        let producer = self.producer();
        let _timing = producer.timing();
        let (operator, time_ns) = (producer.innermost_operator(), producer.now_ns());
        let change = MemoryChange { pool, operator, time_ns, address, bytes, allocated_bytes, reserved_bytes };
        producer.send(move || Message::Log(Span::Memory(change)));
    }
}

impl State {
    /// Returns the operator and its parent.
    #[inline(always)]
    fn begin(&mut self, beginning: &Beginning, producer: &Producer) -> Option<(OperatorId, Option<OperatorId>)> {
        self.follow_greenlet(producer);
        (self.open.len() + self.barred_depth < MAX_DEPTH).then_some(())?;
        // Our slower steps below must not count as the parent's time, so its clock is paused before the first of them.
        let (is_computing, mut paused_ns) = (self.is_computing(), None);
        let mut pause = || paused_ns = paused_ns.or_else(|| is_computing.then(|| producer.now_ns()));
        if beginning.inputs.is_some() {
            pause();
        }

        let context = (python::current_frames().map(python::Frames::top_avma), producer.innermost_range());
        let parent = self.open.last();
        let identity = Identity {
            parent: parent.map(|parent| parent.defined.known.id),
            name_hash: beginning.name.map_or(0, xxh3_64),
            inputs_hash: beginning.inputs.map_or(0, |inputs| FxBuildHasher.hash_one(inputs)),
            called_by: match parent {
                Some(parent) if parent.context == context => parent.identity.called_by,
                _ => {
                    pause();
                    producer.stack_in(context.1, None, OPENING_CALL)
                }
            },
            backward: beginning.backward,
        };
        let (index, defined) = self.look_up(identity, || {
            pause();
            define(identity, beginning, producer.recorder)
        })?;
        prefetch_next(&self.defined);
        let &Beginning { key, role, .. } = beginning;
        if role == Role::Kernel {
            producer.recorder.sample_host();
        }

        match self.open.last_mut() {
            Some(parent) => {
                parent.only_forwards =
                    Some(parent.only_forwards.is_none() && parent.identity.name_hash == identity.name_hash)
            }
            None => producer.operators.began_in_team.store(beginning.in_parallel_region, Ordering::Relaxed),
        }
        if let Some(time_ns) = paused_ns {
            self.tell(producer, move || Transition::Pause { time_ns });
        }
        let open = Open { key, identity, defined, role, context, only_forwards: None, has_prepared_work: false };
        self.enter(open, index, producer);
        Some((defined.known.id, identity.parent))
    }

    /// Returns the operator's index among those that the thread remembers, too.
    #[inline(always)]
    fn look_up(&mut self, identity: Identity, define: impl FnOnce() -> Option<Defined>) -> Option<(usize, Defined)> {
        if self.defined.len() > MAX_REMEMBERED {
            (self.defined, self.told) = Default::default();
        }
        let index = self.defined.index_of(&identity.hash(), define);
        Some((index, self.defined[index]?))
    }

    #[inline(always)]
    fn enter(&mut self, open: Open, index: usize, producer: &Producer) {
        let (depth, role) = (self.open.len(), open.role);
        let how = Entrance::new(role, self.open.last().is_some_and(|parent| parent.only_forwards == Some(true)));
        set_entry(&producer.scopes.operators, depth, [open.defined.name_avma, open.key]);
        self.open.push(open);
        self.publish(producer);
        if role != Role::Unreported {
            self.tell_definitions(index, producer);
            let (index, depth, time_ns) = (index as u32, depth as u16, producer.now_ns());
            self.tell(producer, move || Transition::Begin { index, depth, how, time_ns });
        }
    }

    #[inline(always)]
    fn tell(&mut self, producer: &Producer, transition: impl Fn() -> Transition + Copy) {
        if producer.tell(transition).is_none() {
            self.told = 0;
        }
    }

    /// Sees to it that the queue has had the definitions up to this one.
    #[inline(always)]
    fn tell_definitions(&mut self, index: usize, producer: &Producer) {
        if index >= self.told {
            self.told = self.tell_new_definitions(producer).map_or(0, |()| self.defined.len());
        }
    }

    #[cold]
    fn tell_new_definitions(&self, producer: &Producer) -> Option<()> {
        const UNDEFINED: KnownOperator = KnownOperator { id: OperatorId(0), stack: StackId(0), work: WorkId(0) };
        if self.told == 0 {
            producer.recorder.ensure_started();
            producer.tell(|| Transition::Introduce { thread: producer.thread(), tid: threads::current_tid() })?;
        }
        let mut operators = self.defined.iter_from(self.told).map(|(_, it)| it.map_or(UNDEFINED, |it| it.known));
        operators.try_for_each(|operator| producer.tell(move || Transition::Define(operator)))
    }

    fn trace_back(&mut self, forward: OperatorId, producer: &Producer) -> Option<()> {
        let open = self.open.last().filter(|open| open.identity.backward.is_some())?;
        let (backward, role) = (Some(Backward::Of(forward)), open.role);
        let (identity, Defined { name, inputs, name_avma, .. }) =
            (Identity { backward, ..open.identity }, open.defined);
        let operator = Operator { parent: identity.parent, name, inputs, called_by: identity.called_by, backward };
        let (index, defined) =
            self.look_up(identity, || complete(operator, name_avma, MAX_DEFINITIONS_FOR_STACKS, producer.recorder))?;
        let open = self.open.last_mut()?;
        (open.identity, open.defined) = (identity, defined);
        if role != Role::Unreported {
            self.tell_definitions(index, producer);
            self.tell(producer, move || Transition::Relink { index: index as u32 });
        }
        Some(())
    }

    #[inline(always)]
    fn end(&mut self, key: u64, is_recorded: bool, producer: &Producer) -> Option<()> {
        self.follow_greenlet(producer);
        let time_ns = producer.now_ns();
        // Operators above this one were abandoned by a switch of fibers, or by a jump.
        let depth = self.open.iter().rposition(|open| open.key == key)?;
        let outcome = match self.open[depth].only_forwards {
            _ if !is_recorded => Outcome::Unrecorded,
            Some(true) => Outcome::Part,
            _ => Outcome::Call,
        };
        self.leave(depth, outcome, time_ns, producer);
        prefetch_next(&self.defined);
        Some(())
    }

    #[inline(always)]
    fn leave(&mut self, depth: usize, outcome: Outcome, time_ns: u64, producer: &Producer) {
        let is_reported = self.open[depth..].iter().any(|open| open.role != Role::Unreported);
        self.open.truncate(depth);
        if is_reported {
            self.tell(producer, move || Transition::End { depth: depth as u16, outcome, time_ns });
        }
        self.publish(producer);
    }

    /// Logs what the open operators have done so far, as parts that are no calls of their own.
    fn interrupt(&mut self, is_recorded: bool, producer: &Producer) {
        self.follow_greenlet(producer);
        let (outcome, time_ns) = (if is_recorded { Outcome::Part } else { Outcome::Unrecorded }, producer.now_ns());
        self.interrupted.clone_from(&self.open);
        (0..self.open.len()).rev().for_each(|depth| self.leave(depth, outcome, time_ns, producer));
        self.barred_depth = MAX_DEPTH;
    }

    fn go_on(&mut self, producer: &Producer) {
        for open in std::mem::take(&mut self.interrupted) {
            if let Some((index, _)) = self.look_up(open.identity, || Some(open.defined)) {
                self.enter(open, index, producer);
            }
        }
        self.barred_depth = 0;
    }

    /// Nothing tells us of a switch of greenlets, so each event checks that the open operators are still on the stack.
    #[inline]
    fn follow_greenlet(&mut self, producer: &Producer) {
        if greenlet::is_loaded() && !(self.open.is_empty() && self.suspended.is_empty()) {
            self.switch_if_needed(producer);
        }
    }

    #[inline(never)]
    fn switch_if_needed(&mut self, producer: &Producer) {
        let frames = || python::current_frames().into_iter().flat_map(python::Frames::avmas);
        let caller = self.open.iter().find_map(|open| open.context.0);
        let is_current = caller.map_or(!self.open.is_empty(), |caller| frames().any(|frame| frame == caller));
        let resumed = frames().filter(|_| !is_current).find_map(|frame| self.suspended.remove_entry(&frame));
        if is_current || (caller.is_none() && resumed.is_none()) {
            return;
        }
        let (resumed_key, resumed) = resumed.unwrap_or_default();
        let left = std::mem::replace(&mut self.open, resumed);
        if left.iter().chain(&self.open).any(|open| open.role != Role::Unreported) {
            let (time_ns, key) = (producer.now_ns(), caller.unwrap_or(0));
            let (suspend, restore) = (Transition::Suspend { key }, Transition::Restore { key: resumed_key });
            for transition in [Transition::Pause { time_ns }, suspend, restore, Transition::Resume { time_ns }] {
                self.tell(producer, move || transition);
            }
        }
        self.suspended.extend(caller.map(|caller| (caller, left)));
        producer.scopes.operator_count.store(0, Ordering::Relaxed);
        for (depth, open) in self.open.iter().enumerate() {
            set_entry(&producer.scopes.operators, depth, [open.defined.name_avma, open.key]);
        }
        self.publish(producer);
    }

    #[inline]
    fn is_computing(&self) -> bool {
        self.open.last().is_some_and(|open| open.role == Role::Kernel)
    }

    /// Tells launches and samples of the open operators.
    #[inline(always)]
    fn publish(&self, producer: &Producer) {
        if greenlet::is_loaded() {
            producer.scopes.operators_mark.store(Task::current().map_or(0, Task::switch_mark), Ordering::Release);
        }
        producer.scopes.operator_count.store(self.open.len() as u64, Ordering::Release);
        producer.operators.innermost.set(self.open.last().map(|open| open.defined.known.id));
    }
}

#[cold]
fn define(identity: Identity, beginning: &Beginning, recorder: &Recorder) -> Option<Defined> {
    let Identity { parent, called_by, backward, .. } = identity;
    let defined_as = |called_by, backward, inputs: Option<&Inputs>, limit| {
        let mut catalog = lock(&recorder.process().catalog);
        let text = beginning.name.map(|name| String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]));
        let name =
            text.as_deref().map_or(Some(None), |text| catalog.define_within(limit, Name(text.into())).map(Some))?;
        let inputs = inputs.map_or(Some(None), |inputs| catalog.define_within(limit, inputs.clone()).map(Some))?;
        drop(catalog);
        let name_avma = name.zip(text).map_or(0, |(name, text)| lock(&recorder.process().posted).name(name, &text));
        complete(Operator { parent, name, inputs, called_by, backward }, name_avma, limit, recorder)
    };
    if beginning.inputs.is_some() {
        match defined_as(called_by, backward, beginning.inputs, MAX_DEFINITIONS_FOR_INPUTS) {
            Some(defined) => return Some(defined),
            None => recorder.note(TOO_MANY_INPUTS),
        }
    }
    let under_merged_stack = || {
        let merged = lock(&recorder.process().catalog).define_merged_stack(OPENING_CALL);
        defined_as(merged, backward.map(|_| Backward::StartedBy(merged)), None, MAX_DEFINITIONS_FOR_OPERATORS)
    };
    defined_as(called_by, backward, None, MAX_DEFINITIONS_FOR_STACKS).or_else(under_merged_stack).or_else(|| {
        recorder.note(TOO_MANY_OPERATORS);
        None
    })
}

#[cold]
fn complete(operator: Operator, name_avma: u64, limit: usize, recorder: &Recorder) -> Option<Defined> {
    recorder.note_new_work();
    let mut catalog = lock(&recorder.process().catalog);
    let id = catalog.define_within(limit, operator)?;
    let stack = catalog.define(Stack { caller: None, frame: Frame::InOperator(id) });
    let known = KnownOperator { id, stack, work: catalog.define(Work::Operator(id)) };
    Some(Defined { known, name: operator.name, inputs: operator.inputs, name_avma })
}
