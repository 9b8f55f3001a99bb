//! What is known of the code in one process: its modules, and its Python interpreter.

use format::records::{Module, ModuleId};
use guest::clock::{monotonic_ns, thread_cpu_ns};
use rustc_hash::FxHashMap;
use stack::python::remote::{PythonStack, RemoteInterpreter};
use stack::remote::{AddressSpace, CodeCache, NativeStack, ProcessMemory, RemoteFrame, StackCopy};

use crate::bulletin::{RemoteBulletin, Scopes, TaskCache};
use crate::output::Output;
use crate::refusals::explain_unreadable;
use crate::spinning::SpinLoops;

/// The list of mappings is read again no sooner than this many times as long as reading it took.
const REFRESH_SPACING: u64 = 40;
/// Each reading in a row that does not help a stack doubles that time, up to this often.
const MAX_DOUBLINGS: u32 = 6;
/// A quiet time saves up this much of that spacing, as libraries come in bursts.
const REFRESH_BURST_NS: u64 = 100_000_000;
const MAX_REFRESH_INTERVAL_NS: u64 = 2_000_000_000;
const C_LIBRARIES: [&str; 7] = ["libc.so", "libc-", "libpthread", "ld-linux", "ld-musl", "ld-2.", Module::VDSO];
const POOL_LIBRARIES: [&str; 5] = ["libgomp", "libomp.", "libomp-", "libiomp", "libtbb."];
const CALLING_BACK_LIBRARIES: [&str; 1] = ["libcuda.so"];
const MAX_KNOWN_FUNCTIONS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    CLibrary,
    Interpreter,
    /// An OpenMP runtime or TBB, whose spin loops are long.
    Pool,
    Profiler,
    /// A driver that tells our library of its calls, so that no hook of ours is on the stack during one.
    CallingBack,
    Other,
}

#[derive(Clone, Copy)]
pub struct KnownModule {
    pub role: Role,
    /// The first sample in it defines it.
    id: Option<ModuleId>,
}

pub struct Program {
    pub space: AddressSpace,
    spin_loops: SpinLoops,
    /// There is one for each module of `space`.
    pub modules: Vec<KnownModule>,
    interpreter: Option<Result<RemoteInterpreter, String>>,
    bulletin: Option<Result<RemoteBulletin, &'static str>>,
    /// Maps a code address to the start of its function.
    functions: FxHashMap<u64, Option<u64>>,
    start_ns: u64,
    refreshed_ns: u64,
    refresh_cost_ns: u64,
    /// The spacing of the next reading counts from this time.
    spaced_from_ns: u64,
    useless_refreshes: u32,
}

/// The code has changed, and only a later copy of the stack can be unwound.
pub struct TooSoon;

impl Program {
    pub fn new(pid: u32) -> Self {
        Self {
            space: AddressSpace::new(ProcessMemory { tid: pid }),
            spin_loops: SpinLoops::default(),
            modules: Vec::new(),
            interpreter: None,
            start_ns: monotonic_ns(),
            refreshed_ns: 0,
            refresh_cost_ns: 0,
            spaced_from_ns: 0,
            useless_refreshes: 0,
            bulletin: None,
            functions: FxHashMap::default(),
        }
    }

    /// Returns false if it is too soon to read the mappings again.
    fn refresh(&mut self, output: &mut Output) -> bool {
        let (now_ns, due_ns) = (monotonic_ns(), self.spaced_from_ns + self.refresh_interval_ns(self.useless_refreshes));
        if now_ns < due_ns {
            return false;
        }
        self.spaced_from_ns = due_ns.max(now_ns.saturating_sub(REFRESH_BURST_NS));
        explain_unreadable(self.space.memory).inspect(|note| output.note(note));
        let (cpu_ns, unload_count) = (thread_cpu_ns(), self.space.unload_count);
        let has_new_modules = self.space.refresh();
        (self.refreshed_ns, self.refresh_cost_ns) =
            (monotonic_ns(), (thread_cpu_ns() - cpu_ns).min(monotonic_ns() - now_ns));
        if has_new_modules {
            // The first reading of a module is no guide to the next reading of the list.
            self.refresh_cost_ns /= 2;
        }
        if self.space.unload_count != unload_count {
            (self.modules, self.functions, self.spin_loops) = Default::default();
        }
        (self.modules.len()..self.space.modules.len()).for_each(|index| self.learn(index, output));
        true
    }

    fn refresh_interval_ns(&self, doublings: u32) -> u64 {
        (REFRESH_SPACING * self.refresh_cost_ns) << doublings.min(MAX_DOUBLINGS)
    }

    fn learn(&mut self, index: usize, output: &mut Output) {
        if self.interpreter.is_none() {
            self.interpreter = RemoteInterpreter::find(&self.space, index);
            self.interpreter.iter().filter_map(|found| found.as_ref().err()).for_each(|reason| output.note(reason));
        }
        let module = &self.space.modules[index];
        let bulletin = RemoteBulletin::find(module, self.space.memory);
        // Where memory may not be read, only its name tells our library.
        let is_profiler =
            (bulletin.is_some() && !module.description.is_program) || module.file_name().starts_with("libaiflame");
        if self.bulletin.is_none() {
            self.bulletin =
                bulletin.inspect(|found| found.as_ref().err().into_iter().for_each(|reason| output.note(reason)));
        }
        let is_among = |names: &[&str]| names.iter().any(|name| module.file_name().starts_with(name));
        let role = match &self.interpreter {
            Some(Ok(interpreter)) if module.extent_avma.contains(&interpreter.own_avma) => Role::Interpreter,
            _ if is_among(&C_LIBRARIES) => Role::CLibrary,
            _ if is_among(&POOL_LIBRARIES) => Role::Pool,
            _ if is_profiler => Role::Profiler,
            _ if is_among(&CALLING_BACK_LIBRARIES) => Role::CallingBack,
            _ => Role::Other,
        };
        self.modules.push(KnownModule { role, id: None });
    }

    /// Without native stacks, nothing leads us into a new library. So the mappings are also read as the process ages.
    pub fn look_for_interpreter(&mut self, now_ns: u64, output: &mut Output) {
        if let Some(reason) = self.interpreter.iter().flatten().find_map(RemoteInterpreter::refusal) {
            output.note(&reason);
            self.interpreter = Some(Err(reason));
        }
        let interval_ns = self.refreshed_ns.saturating_sub(self.start_ns).min(MAX_REFRESH_INTERVAL_NS);
        if (self.interpreter.is_none() || self.bulletin.is_none()) && now_ns >= self.refreshed_ns + interval_ns {
            self.refresh(output);
        }
    }

    /// Returns `None` if the stack leads into code that has gone, or may not be read.
    pub fn unwind(
        &mut self,
        copy: &StackCopy,
        code: &mut CodeCache,
        output: &mut Output,
    ) -> Result<Option<NativeStack>, TooSoon> {
        let unload_count = self.space.unload_count;
        // A stack does not show that a library has taken the place of generated code.
        if monotonic_ns() > self.refreshed_ns + self.refresh_interval_ns(MAX_DOUBLINGS).max(MAX_REFRESH_INTERVAL_NS) {
            self.refresh(output);
        }
        let mut stack = code.of(&self.space).unwind(copy);
        if stack.is_stale {
            self.refresh(output).then_some(()).ok_or(TooSoon)?;
            stack = code.of(&self.space).unwind(copy);
            self.useless_refreshes = if stack.is_stale { self.useless_refreshes + 1 } else { 0 };
        }
        // Nothing says whether the copy is from before the unload or after it.
        (self.space.unload_count == unload_count).then_some(()).ok_or(TooSoon)?;
        Ok(Some(stack).filter(|stack| !stack.is_stale))
    }

    pub fn blocked_python_stack(&mut self, inner_tid: u32) -> PythonStack {
        self.interpreter.iter_mut().flatten().for_each(RemoteInterpreter::look_afresh);
        self.python_stack(inner_tid)
    }

    pub fn python_stack(&mut self, inner_tid: u32) -> PythonStack {
        let Some(Ok(interpreter)) = &mut self.interpreter else { return PythonStack::default() };
        interpreter.read(self.space.memory, inner_tid)
    }

    /// Whether the thread is where it was when these frames were read. It costs far less than reading them again.
    pub fn is_still_at(&mut self, python: &PythonStack) -> bool {
        match (&mut self.interpreter, &python.footprint) {
            (Some(Ok(interpreter)), Some(footprint)) => interpreter.is_at(footprint, self.space.memory),
            _ => false,
        }
    }

    pub fn bulletin(&mut self) -> Option<&mut RemoteBulletin> {
        self.bulletin.as_mut()?.as_mut().ok()
    }

    pub fn scopes(&mut self, inner_tid: u32, context_avma: u64, task: &mut TaskCache) -> Scopes {
        let memory = self.space.memory;
        self.bulletin().map(|bulletin| bulletin.scopes(memory, inner_tid, context_avma, task)).unwrap_or_default()
    }

    /// The first address must be in the module with this index.
    pub fn are_in_one_function(&mut self, index: usize, avma: u64, other_avma: u64) -> bool {
        if self.functions.len() > MAX_KNOWN_FUNCTIONS {
            self.functions.clear();
        }
        let (module, memory) = (&self.space.modules[index], self.space.memory);
        let mut start = |avma| *self.functions.entry(avma).or_insert_with(|| module.function_avma(avma, memory));
        avma == other_avma
            || (module.extent_avma.contains(&other_avma) && start(avma).is_some_and(|it| start(other_avma) == Some(it)))
    }

    /// See [`RemoteInterpreter::gil_holder`].
    pub fn gil_holder(&mut self, futex_avma: u64) -> Option<Option<u32>> {
        self.interpreter.as_mut()?.as_mut().ok()?.gil_holder(self.space.memory, futex_avma)
    }

    pub fn module_id(&mut self, index: usize, output: &mut Output) -> ModuleId {
        let (KnownModule { role, id }, description) =
            (&mut self.modules[index], &self.space.modules[index].description);
        // The interpreter may be the program's file, but it is not the user's code.
        *id.get_or_insert_with(|| {
            output.define(Module {
                is_program: description.is_program && *role != Role::Interpreter,
                ..description.clone()
            })
        })
    }

    /// Whether a thread at this instruction, with this stack, is spinning until another has done something.
    pub fn is_spinning(&mut self, ip: u64, stack: &NativeStack, code: &mut CodeCache) -> bool {
        let role_of = |frame: &RemoteFrame| {
            (!self.space.modules[frame.module].description.is_vdso()).then(|| self.modules[frame.module].role)
        };
        self.spin_loops.is_spinning(ip, &stack.frames, role_of, &mut code.of(&self.space))
    }
}
