//! What each launching thread owns. A thread that ends leaves it to the next one.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use crossbeam::utils::CachePadded;
use rustc_hash::FxHashMap;

use super::bulletin::{ThreadList, ThreadScopes};
use super::call_times::CallTimes;
use super::catalog::Catalog;
use super::compilations::OpenCompilation;
use super::messages::Message;
use super::meter::Meter;
use super::module_calls::ThreadModules;
use super::operator_times::OperatorTimes;
use super::operators::ThreadOperators;
use super::queue::{Inbox, Outbox};
use super::ranges::ThreadRanges;
use super::transitions::Transition;
use super::{ProcessState, Recorder};
use format::records::{
    Caller, EntityId, Frame, Key, ModuleInstanceId, OperatorId, RangeId, Stack, StackId, Sums, Thread, ThreadId,
};
use guest::clock::monotonic_ns;
use guest::fork;
use guest::panic_guard::{contained, lock};
use guest::thread_clock::ThreadClock;
use guest::threads::{self, ThreadExitHook};
use guest::unshared::Unshared;
use stack::python::Frames;
use stack::{Base, Entry, StackReader};

use guest::recurring::Recurring;

pub const QUEUE_MESSAGES: usize = 32_768;
const QUEUE_TRANSITIONS: usize = 65_536;
/// Later threads are recorded as one, so that totals stay bounded in a server that churns them.
const MAX_DISTINCT_THREADS: u32 = 1024;
const MAX_REMEMBERED_EXTENSIONS: usize = 1 << 16;
/// The innermost frame of a stack that opens a range or calls an operator. It is never shown.
pub const OPENING_CALL: &str = "[range]";

thread_local! {
    /// It has no destructor, so a launch may come at any point of a thread's teardown.
    static CURRENT: Cell<Option<&'static Producer>> = const { Cell::new(None) };
}

pub(crate) struct Producer {
    pub recorder: &'static Recorder,
    pub process: &'static ProcessState,
    fork_generation: u32,
    clock: Unshared<ThreadClock>,
    pub outbox: Outbox<Message, QUEUE_MESSAGES>,
    pub transitions: Outbox<Transition, QUEUE_TRANSITIONS>,
    /// Whoever holds the aggregator reads these ends of the queues.
    pub inbox: CachePadded<Mutex<Inbox<Message>>>,
    pub operator_times: CachePadded<Mutex<OperatorTimes>>,
    /// Sums that go around the queue: those of messages that found it full, and of compilations.
    pub overflow: Mutex<FxHashMap<Key, Sums>>,
    /// When the thread entered a kernel launch that is not on the queue yet, or 0.
    pub launching_since_ns: CachePadded<AtomicU64>,
    pub ranges: ThreadRanges,
    pub modules: ThreadModules,
    pub operators: ThreadOperators,
    pub compilation: Mutex<Option<OpenCompilation>>,
    pub call_times: CallTimes,
    pub meter: Meter,
    /// The host sampler reads these.
    pub scopes: &'static ThreadScopes<AtomicU64>,
    /// Its place among the process's producers.
    place: usize,
    thread: AtomicU32,
    /// It is unavailable when a signal handler launches in the middle of another launch.
    stack_cache: Unshared<Option<StackCache>>,
    /// Such a launch gets this stack. It is defined beforehand, as the handler may have interrupted the catalog.
    unread_stack: StackId,
}

/// The id of a thread's innermost range or operator, if it is in any.
#[derive(Default)]
pub struct Innermost(AtomicU32);

impl Innermost {
    #[inline]
    pub fn get<Id: EntityId>(&self) -> Option<Id> {
        self.0.load(Ordering::Relaxed).checked_sub(1).map(Id::from_number)
    }

    #[inline]
    pub fn set(&self, id: Option<impl EntityId>) {
        self.0.store(id.map_or(0, |id| id.number() + 1), Ordering::Relaxed);
    }
}

struct StackCache {
    reader: StackReader,
    extended: Recurring<(StackId, Frame), StackId>,
}

impl StackCache {
    fn for_current_thread() -> Self {
        Self { reader: StackReader::for_current_thread(), extended: Recurring::default() }
    }

    fn extend(&mut self, stack: StackId, frame: Frame, catalog: &Mutex<Catalog>) -> StackId {
        self.extended.remembered((stack, frame), MAX_REMEMBERED_EXTENSIONS, || lock(catalog).extend_stack(stack, frame))
    }

    #[inline]
    fn in_module(&mut self, stack: StackId, module: ModuleInstanceId, process: &ProcessState) -> StackId {
        let frame = Frame::InModule(module);
        self.extended.remembered((stack, frame), MAX_REMEMBERED_EXTENSIONS, || {
            let extended = lock(&process.catalog).extend_stack(stack, frame);
            lock(&process.posted).share_opener(stack, extended);
            extended
        })
    }
}

impl Recorder {
    /// Returns the calling thread's producer.
    #[inline]
    pub(crate) fn producer(&'static self) -> &'static Producer {
        self.existing_producer().unwrap_or_else(|| self.adopt_producer())
    }

    #[inline]
    pub(crate) fn existing_producer(&self) -> Option<&'static Producer> {
        CURRENT.get().filter(|it| it.fork_generation == fork::generation() && std::ptr::eq(it.recorder, self))
    }

    #[cold]
    fn adopt_producer(&'static self) -> &'static Producer {
        static EXIT_HOOK: OnceLock<Option<ThreadExitHook>> = OnceLock::new();
        let producers = &self.process().producers;
        let producer = producers.take_idle_or_create(self);
        let thread = if producers.threads_seen.fetch_add(1, Ordering::Relaxed) < MAX_DISTINCT_THREADS {
            Thread { tid: Some(threads::current_tid()), name: threads::current_name() }
        } else {
            Thread { tid: None, name: "other threads".into() }
        };
        producer.thread.store(self.define(thread).0, Ordering::Relaxed);
        producers.posted.set(producer.place, threads::current_tid(), producer.scopes);
        CURRENT.set(Some(producer));
        if let Some(hook) = EXIT_HOOK.get_or_init(|| ThreadExitHook::new(Producer::abandon)) {
            hook.arm_for_current_thread();
        }
        producer
    }
}

impl Producer {
    extern "C" fn abandon(_: *mut c_void) {
        contained(|| {
            let producer = CURRENT.take().filter(|producer| producer.fork_generation == fork::generation())?;
            producer.stack_cache.with(Option::take)?;
            producer.process.producers.posted.set(producer.place, 0, producer.scopes);
            producer.ranges.clear();
            producer.modules.clear();
            producer.operators.clear(producer);
            let ThreadScopes { call_name, is_waiting, operator_count, module_count, .. } = producer.scopes;
            [call_name, is_waiting, operator_count, module_count]
                .iter()
                .for_each(|word| word.store(0, Ordering::Release));
            *lock(&producer.compilation) = None;
            producer.launching_since_ns.store(0, Ordering::Release);
            lock(&producer.process.producers.idle).push(producer);
            Some(())
        });
    }

    /// Only the owning thread may call it. A signal handler that interrupts it gets the real clock.
    #[inline(always)]
    pub fn now_ns(&self) -> u64 {
        self.clock.with(ThreadClock::now_ns).unwrap_or_else(monotonic_ns)
    }

    #[inline]
    pub fn thread(&self) -> ThreadId {
        ThreadId(self.thread.load(Ordering::Relaxed))
    }

    /// Returns the innermost range of the task that the thread is running. Only the owning thread may call it.
    #[inline]
    pub fn innermost_range(&self) -> Option<RangeId> {
        self.ranges.innermost(self.recorder)
    }

    /// Returns the innermost operator of the greenlet that the thread is running. Only the owning thread may call it.
    #[inline]
    pub fn innermost_operator(&self) -> Option<OperatorId> {
        self.operators.innermost(self)
    }

    /// Returns the thread and its present stack, with the ranges and operators that are open.
    #[inline(always)]
    pub fn caller(&self, runtime_call: &'static str) -> Caller {
        let stack = self.stack_in(self.innermost_range(), self.innermost_operator(), runtime_call);
        Caller { stack, thread: self.thread() }
    }

    #[inline(always)]
    pub fn stack_in(
        &self,
        range: Option<RangeId>,
        operator: Option<OperatorId>,
        runtime_call: &'static str,
    ) -> StackId {
        self.read_stack(range, operator, runtime_call, |_, _| ())
    }

    /// Returns the stack that is opening a range, and posts its frames if it is new.
    #[inline(always)]
    pub fn range_opener(&self) -> StackId {
        self.read_stack(None, None, OPENING_CALL, |id, entries| lock(&self.process.posted).add_opener(id, entries))
    }

    #[inline(always)]
    fn read_stack(
        &self,
        range: Option<RangeId>,
        operator: Option<OperatorId>,
        runtime_call: &'static str,
        on_new: impl Fn(StackId, &[Entry]),
    ) -> StackId {
        let catalog = &self.process.catalog;
        let read = self.with_stack_cache(|stack_cache| {
            let mut define = |entries: &[Entry]| {
                self.recorder.note_new_work();
                let id = lock(catalog).define_stack(entries, runtime_call);
                on_new(id, entries);
                id
            };
            let stack = stack_cache.reader.read(runtime_call.as_ptr().addr(), &self.modules.base(), &mut define);
            let stack =
                self.modules.innermost().map_or(stack, |module| stack_cache.in_module(stack, module, self.process));
            let context = range.map(Frame::InRange).into_iter().chain(operator.map(Frame::InOperator));
            context.fold(stack, |stack, frame| stack_cache.extend(stack, frame, catalog))
        });
        read.unwrap_or(self.unread_stack)
    }

    #[inline]
    pub fn base_of_call(&self, stack_avma: u64, frames: Frames) -> Base {
        self.with_stack_cache(|cache| cache.reader.base(stack_avma, frames, &self.modules.base())).unwrap_or(Base::NONE)
    }

    /// A new name needs the catalog's lock, so this runs under the stack cache's guard against signal handlers.
    #[inline]
    pub fn add_call_time(&self, name: &'static str, duration_ns: u64) {
        self.stack_cache.with(|_| self.call_times.add(name, duration_ns, self.recorder));
    }

    pub fn extended(&self, stack: StackId, frame: Frame) -> StackId {
        self.with_stack_cache(|stack_cache| stack_cache.extend(stack, frame, &self.process.catalog)).unwrap_or(stack)
    }

    #[inline]
    fn with_stack_cache<T>(&self, work: impl FnOnce(&mut StackCache) -> T) -> Option<T> {
        self.stack_cache.with(|stack_cache| work(stack_cache.get_or_insert_with(StackCache::for_current_thread)))
    }
}

#[derive(Default)]
pub(crate) struct Producers {
    all: Mutex<Vec<&'static Producer>>,
    idle: Mutex<Vec<&'static Producer>>,
    threads_seen: AtomicU32,
    created: AtomicUsize,
    posted: ThreadList,
}

impl Producers {
    pub fn all(&self) -> Vec<&'static Producer> {
        lock(&self.all).clone()
    }

    fn take_idle_or_create(&self, recorder: &'static Recorder) -> &'static Producer {
        if let Some(producer) = lock(&self.idle).pop() {
            return producer;
        }

        // SAFETY: other threads see a producer only for its inboxes, overflow, marks, ranges and times, until it is idle.
        let ((outbox, inbox), (transitions, transitions_inbox), clock, stack_cache, modules, operators, call_times) = unsafe {
            (
                Outbox::new(),
                Outbox::new(),
                Unshared::new(ThreadClock::default()),
                Unshared::new(None),
                ThreadModules::new(),
                ThreadOperators::new(),
                CallTimes::new(),
            )
        };
        let scopes = &*Box::leak(Box::default());
        let producer = Box::leak(Box::new(Producer {
            recorder,
            process: recorder.process(),
            fork_generation: fork::generation(),
            clock,
            outbox,
            transitions,
            operator_times: CachePadded::new(Mutex::new(OperatorTimes::new(
                transitions_inbox,
                &recorder.process().host_kernels.operator_stream,
            ))),
            inbox: CachePadded::new(Mutex::new(inbox)),
            overflow: Mutex::default(),
            launching_since_ns: CachePadded::default(),
            ranges: ThreadRanges::new(scopes),
            modules,
            operators,
            compilation: Mutex::default(),
            call_times,
            meter: Meter::default(),
            scopes,
            place: self.created.fetch_add(1, Ordering::Relaxed),
            thread: AtomicU32::default(),
            stack_cache,
            unread_stack: recorder.define(Stack { caller: None, frame: Frame::Truncated }),
        }));
        lock(&self.all).push(producer);
        producer
    }
}
