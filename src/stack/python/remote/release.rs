//! Tells which release of CPython a module holds, and where that keeps its threads, its GIL and its collector.

use super::super::debug_offsets::{self, COOKIE, MAX_WORDS, are_words, find};
use super::super::layout::{EvalLoop, Layout};
use crate::remote::{AddressSpace, RemoteModule};

const UNKNOWN_BUILD: &str =
    "it is neither a release of CPython 3.10 to 3.15 nor has a _Py_DebugOffsets of a known form";
/// Where glibc keeps a thread's id in its `pthread_t`. From 2.34 on, it also says so itself.
const PTHREAD_TID: u64 = if cfg!(target_arch = "x86_64") { 720 } else { 208 };
/// No structure that we copy whole is larger.
const MAX_STRUCTURE_BYTES: u64 = 2048;

/// What tells a frame that has not ended from the remains of one that has.
#[derive(Clone, Copy)]
pub enum Liveness {
    /// The frame's state is 0 while it executes.
    State { frame_state: u64 },
    /// The depth of its stack is -1, unless it has ended or has called a frame in the same evaluation loop.
    StackDepth { frame_stack_depth: u64, return_opcodes: [u8; 2] },
    /// It has a code object until it ends.
    Code,
}

#[derive(Clone, Copy)]
pub enum Tid {
    Native { thread_native_id: u64 },
    InPthread { pthread_tid: u64 },
}

#[derive(Clone, Copy)]
pub enum Gil {
    Shared { runtime_gil: u64 },
    PerInterpreter { interpreter_gil: u64 },
}

/// What tells the thread that runs the collector from the others.
#[derive(Clone, Copy)]
pub enum Collector {
    /// It holds the GIL, except in finalisers.
    GilHolder { interpreter_generations: u64 },
    /// It has suspended the others, except around finalisers.
    Attached { thread_attachment: u64, interpreter_gc: u64 },
    /// The interpreter notes its top frame.
    Frame { interpreter_frame: u64 },
}

/// Each offset is named for its structure, and then for its field.
#[derive(Clone, Copy)]
pub struct Offsets {
    pub runtime_interpreters: u64,
    pub interpreter_next: u64,
    pub interpreter_threads: u64,
    pub interpreter_collecting: u64,
    /// It points back to the runtime, and so checks offsets that the interpreter does not publish.
    pub interpreter_runtime: Option<u64>,
    pub thread_pthread: u64,
    pub tid: Tid,
    pub gil: Gil,
    pub gil_holder: u64,
    pub collector: Collector,
    /// It is `None` where frames are objects on the heap, and no thread has a stack of them.
    pub frame_owner: Option<u64>,
    /// The word before it is the frame's function, from 3.11 on.
    pub frame_globals: u64,
    pub liveness: Liveness,
}

pub struct Release {
    pub name: String,
    pub layout: Layout,
    pub offsets: Offsets,
    pub runtime_avma: u64,
    pub code_type_avma: u64,
}

pub fn refusal(name: &str, reason: &str) -> String {
    format!("samples of Python {name} have native frames alone, because {reason}")
}

impl Release {
    /// It follows no pointer, as the loader may not have relocated the module yet.
    pub fn of(space: &AddressSpace, module: &RemoteModule) -> Result<Self, String> {
        let symbol = |name: &str| module.symbol_avma(name, space.memory);
        // A program that is not position-independent has its own copy of each variable that it uses.
        let program = space.modules.iter().find(|module| module.description.is_program);
        let variable = |name: &str| program.and_then(|it| it.symbol_avma(name, space.memory)).or_else(|| symbol(name));
        let version = match symbol("Py_Version") {
            Some(avma) => space.memory.words(avma).map(|[version]| version as u32),
            None => symbol("Py_NewRef").map(|_| 0x030a_00f0),
        };
        let version = version.ok_or_else(|| refusal("before 3.10", "only later releases are read"))?;
        let [major, minor, _, level] = version.to_be_bytes();
        let name = format!("{major}.{minor}");
        let refuse = |reason: &str| refusal(&name, reason);
        let [runtime_avma, code_type_avma] =
            ["_PyRuntime", "PyCode_Type"].map(|it| variable(it).ok_or_else(|| refuse(&format!("it lacks {it}"))));
        let (runtime_avma, code_type_avma) = (runtime_avma?, code_type_avma?);

        let is_free_threaded = symbol("_Py_DecRefShared").is_some();
        // A pre-release may have another layout, and a build that traces references has one.
        let known = Layout::index_of(major.into(), minor.into(), is_free_threaded).filter(|_| level == 0xf0);
        let known = known.map(|index| Layout::ALL[index]);
        let found = match space.memory.words::<MAX_WORDS>(runtime_avma) {
            Some(table) if table[0] == COOKIE => published(&table, known),
            _ if symbol("_Py_ForgetReference").is_some() => None,
            _ => known.zip(before_3_13(version, pthread_tid(space))),
        };
        let (layout, offsets) = found.ok_or_else(|| refuse(UNKNOWN_BUILD))?;
        Ok(Self { name, layout, offsets, runtime_avma, code_type_avma })
    }

    /// A number that no other thread state of the interpreter has had.
    pub fn thread_serial(&self) -> u64 {
        self.layout.thread_context + 16
    }

    /// The fields of a thread state that we read lie within this many bytes.
    pub fn thread_bytes(&self) -> u64 {
        self.thread_serial() + 8
    }

    pub fn frame_bytes(&self) -> u64 {
        self.layout.frame_first_local + 8
    }
}

/// Returns `None` with a C library whose threads we do not know.
fn pthread_tid(space: &AddressSpace) -> Option<u64> {
    let is_named = |module: &RemoteModule, start: &str| module.file_name().starts_with(start);
    let published = || {
        let libc = space.modules.iter().find(|module| is_named(module, "libc.so"))?;
        // It is described by its width, its count and its offset, each in 32 bits.
        let [_, offset] = space.memory.words(libc.symbol_avma("_thread_db_pthread_tid", space.memory)?)?;
        Some(offset & 0xffff)
    };
    (!space.modules.iter().any(|module| is_named(module, "ld-musl"))).then(|| published().unwrap_or(PTHREAD_TID))
}

pub(super) fn before_3_13(version: u32, pthread_tid: Option<u64>) -> Option<Offsets> {
    let in_pthread = pthread_tid.map(|pthread_tid| Tid::InPthread { pthread_tid });
    let v3_11 = Offsets {
        runtime_interpreters: 40,
        interpreter_next: 0,
        interpreter_threads: 16,
        interpreter_collecting: 848,
        interpreter_runtime: Some(40),
        thread_pthread: 152,
        tid: Tid::Native { thread_native_id: 160 },
        gil: Gil::Shared { runtime_gil: 360 },
        gil_holder: 8,
        collector: Collector::GilHolder { interpreter_generations: 672 },
        frame_owner: Some(69),
        frame_globals: 8,
        liveness: Liveness::StackDepth { frame_stack_depth: 64, return_opcodes: [83; 2] },
    };
    Some(match version >> 8 {
        0x03_0a00..0x03_0b00 => Offsets {
            runtime_interpreters: 32,
            interpreter_threads: 8,
            interpreter_collecting: 816,
            interpreter_runtime: Some(16),
            thread_pthread: 176,
            tid: in_pthread?,
            gil: Gil::Shared { runtime_gil: 352 },
            collector: Collector::GilHolder { interpreter_generations: 640 },
            frame_owner: None,
            frame_globals: 48,
            liveness: Liveness::State { frame_state: 108 },
            ..v3_11
        },
        // In its first releases, a forked child keeps its parent's native id.
        0x03_0b00..0x03_0b03 => Offsets { tid: in_pthread.unwrap_or(v3_11.tid), ..v3_11 },
        0x03_0b03..0x03_0c00 => v3_11,
        0x03_0c00..0x03_0d00 => Offsets {
            interpreter_threads: 72,
            interpreter_collecting: 312,
            interpreter_runtime: Some(96),
            thread_pthread: 136,
            tid: Tid::Native { thread_native_id: 144 },
            gil: Gil::PerInterpreter { interpreter_gil: 384 },
            collector: Collector::GilHolder { interpreter_generations: 136 },
            frame_owner: Some(70),
            frame_globals: 24,
            liveness: Liveness::StackDepth { frame_stack_depth: 64, return_opcodes: [83, 121] },
            ..v3_11
        },
        _ => return None,
    })
}

/// Reads `_Py_DebugOffsets`, whose parts are recognised as in [`debug_offsets`]. `known` is our own layout for the release.
fn published(table: &[u64], known: Option<Layout>) -> Option<(Layout, Offsets)> {
    let &[_, version, free_threaded, runtime_size, _, runtime_interpreters, ref parts @ ..] = table else {
        return None;
    };
    let &[interpreter_size, _, interpreter_next, interpreter_threads, ..] = parts else { return None };
    (runtime_size.max(interpreter_size) < 1 << 30).then_some(())?;
    let (_, [gc, _, _, _, interpreter_gil, ..]) =
        find(parts, |[gc, modules, sys, builtins, pointer, gil, enabled]| {
            are_words(&[gc, modules, sys, builtins, pointer, gil], interpreter_size)
                && builtins == sys + 8
                && [0, gil].contains(&enabled)
        })?;
    let (thread, [thread_size, ..]) = find(parts, |[size, previous, next, interpreter]| {
        [previous, next, interpreter] == [0, 8, 16] && size > interpreter
    })?;
    let parts = &parts[thread..];
    let (_, [thread_pthread, thread_native_id, data_stack, status]) =
        find(parts, |[pthread, native, stack, status]| {
            are_words(&[pthread, native, stack, status], thread_size.min(MAX_STRUCTURE_BYTES))
                && [status, pthread, native, stack - stack.min(8)].is_sorted()
                && native == pthread + 8
        })?;
    // The state's id has always come just before its data stack.
    let own = debug_offsets::layout(table, data_stack - 8)?;
    let layout = known.filter(|&known| own == Layout { code_version: None, ..known }).unwrap_or(own);
    let (string, _) = find(parts, |[state, length, ascii]| {
        [state, length, ascii] == [layout.object_header + 16, layout.object_header, layout.ascii_data]
    })?;
    let (_, [_, collecting, collecting_frame]) = find(&parts[string + 3..], |[size, collecting, _]| {
        (64..size.min(MAX_STRUCTURE_BYTES)).contains(&collecting) && size < interpreter_size
    })?;
    let EvalLoop::Shim { frame_owner } = layout.eval_loop else { return None };
    let is_3_13 = version < 0x030e_0000;
    let offsets = Offsets {
        runtime_interpreters,
        interpreter_next,
        interpreter_threads,
        interpreter_collecting: gc + collecting,
        interpreter_runtime: None,
        thread_pthread,
        tid: Tid::Native { thread_native_id },
        gil: Gil::PerInterpreter { interpreter_gil },
        gil_holder: if free_threaded != 0 { 16 } else { 8 },
        collector: match free_threaded != 0 {
            _ if version >= 0x030f_0000 && collecting_frame == collecting + 8 => {
                Collector::Frame { interpreter_frame: gc + collecting_frame }
            }
            true => {
                Collector::Attached { thread_attachment: status + if is_3_13 { 8 } else { 12 }, interpreter_gc: gc }
            }
            false => Collector::GilHolder { interpreter_generations: gc + 24 },
        },
        frame_owner: Some(frame_owner),
        frame_globals: layout.frame_previous + 16,
        liveness: match is_3_13 {
            true => Liveness::StackDepth { frame_stack_depth: 64, return_opcodes: [36, 103] },
            false => Liveness::Code,
        },
    };
    let fits = runtime_interpreters < runtime_size
        && are_words(&[interpreter_next, interpreter_threads], interpreter_size)
        && layout.top_frame.0 < data_stack
        && layout.frame_first_local.max(layout.code_line_table) < MAX_STRUCTURE_BYTES;
    fits.then_some((layout, offsets))
}
