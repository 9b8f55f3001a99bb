//! The modules that each thread is in. A stack has only their classes, and one marker on top says which they are, so a
//! model's layers share the definitions of their frames.

use std::sync::atomic::Ordering;

use xxhash_rust::xxh3::xxh3_64;

use super::Recorder;
use super::bulletin::set_entry;
use super::catalog::MAX_DEFINITIONS_FOR_STACKS;
use super::messages::Message;
use super::producer::{Innermost, Producer};
use format::records::{ModuleInstance, ModuleInstanceId, Name, Span};
use guest::panic_guard::lock;
use guest::recurring::Recurring;
use guest::unshared::Unshared;
use stack::Base;
use stack::python::modules::{Module, ModuleCall, Place};
use stack::python::{self, Frames, greenlet};

const MAX_REMEMBERED: usize = 1 << 16;
/// Each path has operators of its own, so paths get only a part of the catalog, and leave room for stacks.
const MAX_DEFINITIONS_FOR_PATHS: usize = MAX_DEFINITIONS_FOR_STACKS / 2;
const TOO_MANY_PATHS: &str = "modules were called from too many places; the later ones are listed without their paths";

#[derive(Clone, Copy)]
struct Defined {
    id: ModuleInstanceId,
    /// Where the host sampler finds the path, or 0.
    path_avma: u64,
}

struct Open {
    key: u64,
    /// The Python frame that made the call.
    caller_avma: u64,
    module_avma: u64,
    place: Place,
    base: Base,
    /// It is `None` once the catalog is full.
    defined: Option<Defined>,
    start_ns: u64,
    compiling_ns: u64,
    /// A backward pass may call a module again, to recompute what it did not keep.
    is_counted: bool,
}

#[derive(Default)]
struct State {
    /// These are in the order of their starts. With greenlets, they need not nest.
    open: Vec<Open>,
    calls: u64,
    /// The key is the caller, and the hashes of the class and the path.
    defined: Recurring<(Option<ModuleInstanceId>, u64, u64), Option<Defined>>,
}

pub(super) struct ThreadModules {
    state: Unshared<State>,
    innermost: Innermost,
}

impl ThreadModules {
    /// # Safety
    /// As for [`Unshared::new`].
    pub unsafe fn new() -> Self {
        // SAFETY: passed on to the caller.
        Self { state: unsafe { Unshared::new(State::default()) }, innermost: Innermost::default() }
    }

    #[inline]
    pub fn innermost(&self) -> Option<ModuleInstanceId> {
        if greenlet::is_loaded() {
            return self.state.with(|state| Some(state.innermost()?.defined?.id))?;
        }
        self.innermost.get()
    }

    /// Returns the part of the stack that the innermost call keeps as it is. Greenlets replace a thread's whole stack.
    #[inline]
    pub fn base(&self) -> Base {
        let base = self.state.with(|state| state.open.last().filter(|_| !greenlet::is_loaded()).map(|open| open.base));
        base.flatten().unwrap_or(Base::NONE)
    }

    /// Takes a compilation's time out of the calls that it was in.
    pub fn leave_out(&self, compiling_ns: u64) {
        self.state.with(|state| state.open.iter_mut().for_each(|open| open.compiling_ns += compiling_ns));
    }

    /// The calls that are still open hold Python's objects, which a thread that is ending may not release.
    pub fn clear(&self) {
        self.state.with(|state| std::mem::take(state).open.into_iter().for_each(std::mem::forget));
        self.innermost.set(None::<ModuleInstanceId>);
    }
}

impl State {
    #[inline]
    fn innermost(&self) -> Option<&Open> {
        if !greenlet::is_loaded() || self.open.is_empty() {
            return self.open.last();
        }
        let mut frames = python::current_frames().into_iter().flat_map(Frames::avmas);
        frames.find_map(|frame| self.open.iter().rfind(|open| open.caller_avma == frame))
    }

    /// Tells launches and samples of the calls from this one on.
    #[inline]
    fn publish(&self, first: usize, producer: &Producer) {
        producer.scopes.module_count.store(first as u64, Ordering::Relaxed);
        for (depth, open) in self.open.iter().enumerate().skip(first) {
            set_entry(&producer.scopes.modules, depth, [open.module_avma, open.defined.map_or(0, |it| it.path_avma)]);
        }
        producer.scopes.module_count.store(self.open.len() as u64, Ordering::Release);
        producer.modules.innermost.set(self.open.last().and_then(|open| Some(open.defined?.id)));
    }
}

impl Recorder {
    /// Returns the key with which to end the call.
    #[inline]
    pub fn begin_module_call(&'static self, call: &ModuleCall) -> Option<u64> {
        // A compiler calls modules only to trace them.
        let producer = Some(self.producer()).filter(|producer| !producer.operators.are_interrupted())?;
        let (state, _timing) = (&producer.modules.state, producer.timing());
        let outer = state.with(|state| state.innermost().map(|it| ((it.caller_avma, it.place.clone()), it.defined)))?;
        let (outer, mut defined) = outer.unzip();
        let mut module_avma = 0;
        // Finding a path may run finalisers, and they may call modules, so the state is not held meanwhile.
        let place = call.visit(outer, |module| {
            module_avma = module.avma;
            defined = Some(defined.map_or(Some(None), |caller| caller.map(|it| Some(it.id))).and_then(|caller| {
                let key = (caller, xxh3_64(module.class), module.place.path().map_or(0, |(_, hash)| hash));
                state.with(|state| {
                    state.defined.remembered(key, MAX_REMEMBERED, || self.define_module(caller, &module))
                })?
            }));
        });
        let (caller_avma, is_counted) =
            (call.caller_avma(), self.is_open() && !producer.operators.is_in_backward_pass());
        let base = call.frames.map_or(Base::NONE, |frames| producer.base_of_call(call.stack_avma, frames));
        state.with(|state| {
            state.calls += 1;
            let (key, defined, start_ns) = (state.calls, defined.flatten(), producer.now_ns());
            state.open.push(Open {
                key,
                caller_avma,
                module_avma,
                place,
                base,
                defined,
                start_ns,
                compiling_ns: 0,
                is_counted,
            });
            state.publish(state.open.len() - 1, producer);
            key
        })
    }

    #[inline]
    pub fn end_module_call(&'static self, key: u64) -> Option<()> {
        let producer = self.existing_producer()?;
        let end_ns = producer.now_ns();
        let Open { defined, start_ns, compiling_ns, is_counted, .. } = producer.modules.state.with(|state| {
            let depth = state.open.iter().rposition(|open| open.key == key)?;
            let open = state.open.remove(depth);
            state.publish(depth, producer);
            Some(open)
        })??;
        let (module, thread, duration_ns) = (defined?.id, producer.thread(), end_ns.saturating_sub(start_ns));
        let call = Span::ModuleCall { module, thread, start_ns, duration_ns };
        match (is_counted, self.has_covered(start_ns)) {
            (true, true) if compiling_ns == 0 => producer.send(move || Message::Log(call)),
            (true, true) => producer.send(move || Message::CompiledIn { call, compiling_ns }),
            // Without the calls that outlast their windows, long ones would be counted too seldom.
            (true, false) if self.has_budget() && self.started().is_some() => {
                producer.send(move || Message::Outlasted(module, duration_ns.saturating_sub(compiling_ns)))
            }
            _ => {}
        }
        Some(())
    }

    #[cold]
    fn define_module(&self, caller: Option<ModuleInstanceId>, module: &Module) -> Option<Defined> {
        let defined_with = |text: Option<&str>, limit| {
            let mut catalog = lock(&self.process().catalog);
            let class = catalog.define_within(limit, Name(String::from_utf8_lossy(module.class).into()))?;
            let path = text.map_or(Some(None), |text| catalog.define_within(limit, Name(text.into())).map(Some))?;
            let id = catalog.define_within(limit, ModuleInstance { caller, class, path })?;
            drop(catalog);
            let path_avma = path.zip(text).map_or(0, |(path, text)| lock(&self.process().posted).name(path, text));
            Some(Defined { id, path_avma })
        };
        if let Some((path, _)) = module.place.path() {
            match defined_with(Some(path), MAX_DEFINITIONS_FOR_PATHS) {
                Some(defined) => return Some(defined),
                None => self.note(TOO_MANY_PATHS),
            }
        }
        defined_with(None, MAX_DEFINITIONS_FOR_STACKS)
    }
}
