//! Nests the host's events by time into stacks and operators.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::backward::{self, Nodes};
use super::clock::Clock;
use super::collectives::describes_collective;
use super::lines::Lines;
use super::names::{self, Role};
use super::open::{Context, Entry, OpenEvents};
use super::records::{HostCategory, HostRecord, MemoryOwner, MemoryRecord, Trace};
use profile::{
    BackwardStacks, Frame, FrameId, FrameKind, HostEvent, HostKind, Interval, MemoryChange, Moment, Operator, Profile,
    StackId, StepMark, Timeline,
};

/// `backward()` reaches the autograd engine through up to this many functions that count as its call.
const MAX_BACKWARD_CALL_DEPTH: usize = 3;
/// At most this many threads are searched for the owner of a memory change.
const MAX_OPERATOR_THREADS: usize = 64;

/// A runtime call. The indexes are into [`Trace::host`], and into [`Timeline::host`] until events are removed from it.
#[derive(Clone, Copy)]
pub struct Call {
    pub index: u32,
    pub collective: Option<u32>,
}

/// Maps a correlation id to its call.
pub type Calls = FxHashMap<u64, Call>;

/// Gives the timeline one event for each of the trace's host records, which must be sorted by time.
pub fn add(profile: &mut Profile, timeline: &mut Timeline, trace: &Trace, clock: Clock) -> Result<Calls> {
    timeline.host.reserve_exact(trace.host.len());
    let mut builder = StackBuilder {
        profile,
        timeline,
        trace,
        clock,
        nodes: backward::nodes(trace),
        has_python_events: trace.host.iter().any(|record| record.category == HostCategory::Python),
        threads: trace.threads.iter().map(|_| Thread::default()).collect(),
        has_child: vec![false; trace.host.len()],
        backward_calls: Vec::new(),
        backward_call_stack: None,
        lines: Lines::default(),
        operator_threads: Vec::new(),
        classified: FxHashMap::default(),
        operators: FxHashMap::default(),
        backward_stacks: BackwardStacks::default(),
        calls: Calls::with_capacity_and_hasher(trace.work.len(), Default::default()),
    };
    let mut changes = trace.memory.iter().peekable();
    for (index, record) in trace.host.iter().enumerate() {
        while let Some(change) = changes.next_if(|change| change.time_ns < record.start_ns) {
            builder.add_memory(change)?;
        }
        builder.add_event(index, record)?;
    }
    changes.try_for_each(|change| builder.add_memory(change))?;
    Ok(builder.calls)
}

#[derive(Default)]
struct Thread {
    open: OpenEvents,
    /// Holds the last runtime call that was not inside another.
    call: Option<HostEvent>,
    /// True if the thread's first operator was a backward node, which marks one of autograd's own threads.
    is_autograd_thread: Option<bool>,
}

struct StackBuilder<'a> {
    profile: &'a mut Profile,
    timeline: &'a mut Timeline,
    trace: &'a Trace,
    clock: Clock,
    nodes: Nodes,
    has_python_events: bool,
    threads: Vec<Thread>,
    /// Says for each record whether an operator has been called from it.
    has_child: Vec<bool>,
    backward_calls: Vec<HostEvent>,
    /// Holds the call stack of the latest operator that `backward()` called on its own thread.
    backward_call_stack: Option<u32>,
    lines: Lines,
    operator_threads: Vec<u32>,
    classified: FxHashMap<(u32, u8), (Role, FrameId)>,
    /// Maps a parent, a stack and inputs to the operator's row.
    operators: FxHashMap<(Option<u32>, StackId, Option<u32>), u32>,
    backward_stacks: BackwardStacks,
    calls: Calls,
}

impl StackBuilder<'_> {
    fn classify(&mut self, category: HostCategory, name: u32) -> (Role, FrameId) {
        *self.classified.entry((name, category as u8)).or_insert_with(|| {
            let name = &self.trace.names[name];
            (names::role(category, name), self.profile.stacks.intern(names::frame(category, name)))
        })
    }

    fn row_of(&self, operator: Option<u32>) -> Option<u32> {
        match self.timeline.host[operator? as usize].kind {
            HostKind::Operator { operator, .. } => Some(operator),
            _ => None,
        }
    }

    fn add_event(&mut self, index: usize, record: &HostRecord) -> Result<()> {
        let (role, frame) = self.classify(record.category, record.name);
        let (thread, mut span) = (record.thread, self.clock.span(record.start_ns, record.end_ns));
        let open = &mut self.threads[thread as usize].open;
        open.advance(span.start_ns, &mut self.profile.stacks)?;
        let (depth, base) = open.base(span.start_ns + span.duration_ns() / 2);
        let mut own = Context::default();
        let kind = match role {
            Role::RuntimeCall { is_wait } => return self.add_call(index, span, frame, base, is_wait),
            Role::Operator => {
                // The span is clipped, because rounding can make an operator outlast its caller.
                span = base.operator.map_or(span, |parent| span.within(self.timeline.host[parent as usize].span));
                let caller = self.caller_of_operator(index, base)?;
                let stack = self.profile.stacks.push_interned(caller, frame)?;
                (own.stack, own.operator) = ((caller != base.stack).then_some(stack), Some(index as u32));
                HostKind::Operator { operator: self.add_operator(record, stack, base.operator), is_call: true }
            }
            Role::Step(number) => {
                self.timeline.steps.push(StepMark { number, span, thread: Some(thread) });
                HostKind::Range
            }
            Role::BackwardCall => HostKind::Function,
            Role::Plain(kind) if record.category == HostCategory::Operator => {
                if let Some(caller) = self.with_executing_lines(record, base)? {
                    own.stack = Some(self.profile.stacks.push_interned(Some(caller), frame)?);
                }
                kind
            }
            Role::Plain(kind) => kind,
        };
        own.collective = describes_collective(self.trace, record, base.collective).then_some(index as u32);
        let entry = Entry { end_ns: span.end_ns, frame, own };
        let stack = self.threads[thread as usize].open.insert(depth, entry, &mut self.profile.stacks)?;
        let event = HostEvent { span, stack, thread, kind };
        self.backward_calls.extend((role == Role::BackwardCall).then_some(event));
        self.timeline.host.push(event);
        Ok(())
    }

    fn add_call(&mut self, index: usize, span: Interval, frame: FrameId, base: Context, is_wait: bool) -> Result<()> {
        let record = &self.trace.host[index];
        let is_wait = is_wait || record.is_marked_as_wait;
        let kind = HostKind::RuntimeCall { operator: self.row_of(base.operator), is_wait };
        let last = &mut self.threads[record.thread as usize].call;
        // A call inside the previous one is the runtime calling the driver.
        let outer = last.filter(|outer| outer.span.contains(span.start_ns) && span.end_ns <= outer.span.end_ns);
        let outer = outer.filter(|outer| self.profile.stacks.caller(outer.stack) == base.stack);
        let (caller, stacks) = (outer.map(|outer| outer.stack).or(base.stack), &mut self.profile.stacks);
        let stack = match record.category {
            HostCategory::Submission => {
                caller.map_or_else(|| stacks.push(None, Frame::named(Frame::UNKNOWN_CALLER, FrameKind::Gap)), Ok)?
            }
            _ => stacks.push_interned(caller, frame)?,
        };
        let event = HostEvent { span, stack, thread: record.thread, kind };
        *last = outer.or((record.category == HostCategory::Runtime).then_some(event));
        self.timeline.host.push(event);
        self.calls.extend(record.link.map(|id| (id, Call { index: index as u32, collective: base.collective })));
        Ok(())
    }

    fn add_operator(&mut self, record: &HostRecord, stack: StackId, parent: Option<u32>) -> u32 {
        if let Some(parent) = parent.map(|parent| parent as usize)
            && let HostKind::Operator { is_call, .. } = &mut self.timeline.host[parent].kind
        {
            let is_first_child = !std::mem::replace(&mut self.has_child[parent], true);
            *is_call = !(is_first_child && self.trace.host[parent].name == record.name);
        }
        let (parent, inputs) = (self.row_of(parent), self.trace.details[record.details].inputs);
        *self.operators.entry((parent, stack, inputs)).or_insert_with(|| {
            self.profile.operators.push(Operator {
                process: 0,
                stack,
                parent: parent.map(|parent| parent as usize),
                name: self.trace.names[record.name].clone(),
                inputs: inputs.map(|inputs| self.trace.inputs[inputs].clone()),
                calls: 0,
                host_ns: 0,
                delegated_ns: 0,
            });
            self.profile.operators.len() as u32 - 1
        })
    }

    fn caller_of_operator(&mut self, index: usize, base: Context) -> Result<Option<StackId>> {
        let (record, node) = (&self.trace.host[index], self.nodes.get(&index).copied());
        let is_autograd_thread = *self.threads[record.thread as usize].is_autograd_thread.get_or_insert_with(|| {
            self.operator_threads.extend((self.operator_threads.len() < MAX_OPERATOR_THREADS).then_some(record.thread));
            node.is_some()
        });
        let time_ns = self.clock.time_ns(record.start_ns);
        let origin = match node {
            Some(Some(forward)) => {
                let forward = self.timeline.host[forward];
                let from = Moment { thread: forward.thread, time_ns: forward.span.start_ns };
                self.timeline.backward_links.push((from, Moment { thread: record.thread, time_ns }));
                Some(forward.stack)
            }
            // Old versions of PyTorch add up gradients between the nodes, so those operators count as backward too.
            None if !is_autograd_thread || base.stack.is_some() || record.link.is_some() => {
                return self.with_call_stack(record, base);
            }
            _ => {
                while self.backward_calls.pop_if(|call| call.span.end_ns <= time_ns).is_some() {}
                match (self.backward_calls.last(), self.backward_call_stack) {
                    (Some(call), Some(lines)) => {
                        Some(self.lines.executing(call.stack, lines, self.trace, &mut self.profile.stacks)?)
                    }
                    (call, _) => call.map(|call| call.stack).or(base.stack),
                }
            }
        };
        self.backward_stacks.of(origin, &mut self.profile.stacks).map(Some)
    }

    /// Returns the parent's stack with the lines being executed, or `None` where the trace does not give them.
    fn with_executing_lines(&mut self, record: &HostRecord, base: Context) -> Result<Option<StackId>> {
        let has_lines = self.trace.has_executing_lines && self.has_python_events;
        let lines = self.trace.details[record.details].call_stack.filter(|_| has_lines);
        let Some((stack, lines)) = base.stack.zip(lines) else { return Ok(None) };
        let time_ns = self.clock.time_ns(record.start_ns);
        let is_in = |call: &HostEvent| call.thread == record.thread && call.span.contains(time_ns);
        if self.backward_calls.iter().rev().take(MAX_BACKWARD_CALL_DEPTH).any(is_in) {
            self.backward_call_stack = Some(lines);
        }
        self.lines.executing(stack, lines, self.trace, &mut self.profile.stacks).map(Some)
    }

    /// Adds an operator's Python frames. Old traces give each the whole stack, so the parent's part is skipped.
    fn with_call_stack(&mut self, record: &HostRecord, base: Context) -> Result<Option<StackId>> {
        let trace = self.trace;
        if let Some(stack) = self.with_executing_lines(record, base)? {
            return Ok(Some(stack));
        }
        let frames_of = |record: &HostRecord| Some(&trace.call_stacks[trace.details[record.details].call_stack?][..]);
        let Some(frames) = frames_of(record).filter(|_| !self.has_python_events) else { return Ok(base.stack) };
        let parents = base.operator.and_then(|parent| frames_of(&trace.host[parent as usize])).unwrap_or_default();
        let shared = frames.iter().zip(parents).take_while(|(own, parents)| own == parents).count();
        frames[shared..].iter().try_fold(base.stack, |top, &name| {
            let (_, frame) = self.classify(HostCategory::Python, name);
            self.profile.stacks.push_interned(top, frame).map(Some)
        })
    }

    fn context_at(&mut self, thread: u32, time_ns: u64) -> Result<Context> {
        let open = &mut self.threads[thread as usize].open;
        open.advance(time_ns, &mut self.profile.stacks)?;
        Ok(open.innermost())
    }

    /// Picks the thread whose operator or its parent has the name, or else the thread whose operator began last.
    fn context_in_operator(&mut self, name: Option<u32>, time_ns: u64) -> Result<Context> {
        let (mut best, wanted) = (None, name.map(|name| &self.trace.names[name]));
        for index in 0..self.operator_threads.len() {
            let context = self.context_at(self.operator_threads[index], time_ns)?;
            let row = self.row_of(context.operator).map(|row| &self.profile.operators[row as usize]);
            let rows = row.into_iter().chain(row.and_then(|row| Some(&self.profile.operators[row.parent?])));
            let fit =
                (rows.map(|row| &row.name).any(|name| Some(name) == wanted), context.operator, context.stack.is_some());
            best = best.filter(|&(best_fit, _)| best_fit >= fit).or(Some((fit, context)));
        }
        Ok(best.map_or(Context::default(), |(_, context)| context))
    }

    fn add_memory(&mut self, record: &MemoryRecord) -> Result<()> {
        let &MemoryRecord { pool, address, bytes, allocated_bytes, reserved_bytes, .. } = record;
        let time_ns = self.clock.time_ns(record.time_ns);
        let Context { stack, operator, .. } = match record.owner {
            MemoryOwner::Thread(thread) => self.context_at(thread, time_ns)?,
            MemoryOwner::Operator(name) => self.context_in_operator(name, time_ns)?,
            MemoryOwner::Nobody => Context::default(),
        };
        let operator = self.row_of(operator);
        let change = MemoryChange { time_ns, pool, operator, stack, address, bytes, allocated_bytes, reserved_bytes };
        self.timeline.memory.push(change);
        Ok(())
    }
}
