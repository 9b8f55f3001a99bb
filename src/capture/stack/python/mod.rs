//! The calling thread's Python frames, and their places among its native ones.

pub mod context;
mod frames;
pub mod greenlet;
mod layout;
pub mod lines;
mod reuse;

use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;
use std::sync::OnceLock;

pub use self::frames::{Frames, KnownLines, PythonFrame, PythonLine};
pub use self::layout::Layout;
use super::{Entry, Trace};
use crate::capture::guest::loader::{LoadedModule, global_symbol_avma};

/// Set once an interpreter has been found. The error is its version, if its frames cannot be read.
static INTERPRETER: OnceLock<Result<Interpreter, String>> = OnceLock::new();

struct Interpreter {
    layout_index: usize,
    this_thread_state: unsafe extern "C" fn() -> u64,
    is_finalizing: unsafe extern "C" fn() -> c_int,
    code_type_avma: u64,
    api: Option<context::Api>,
    /// The interpreter's own code, whose frames Python's replace.
    extent_avma: Range<u64>,
    libc_extent_avma: Range<u64>,
}

/// `Some` if this call is the one that found it.
pub fn look_for_interpreter() -> Option<()> {
    let get_version = INTERPRETER.get().is_none().then(|| global_symbol_avma(c"Py_GetVersion"))??;
    // SAFETY: the function has this signature, works at any time, and returns a static C string.
    let version =
        unsafe { CStr::from_ptr(std::mem::transmute::<u64, unsafe extern "C" fn() -> *const c_char>(get_version)()) };
    let version = version.to_string_lossy().split(' ').next().unwrap_or_default().to_owned();
    // Not inside the cell's lock: this waits for the loader's, whose holder may be calling us.
    INTERPRETER.set(Interpreter::of(&version, get_version).ok_or(version)).ok()?;
    let interpreter = interpreter()?;
    let layout = layout()?;
    if layout.code_version.is_none() {
        // SAFETY: this is the type of code objects, and only one caller gets here.
        unsafe { reuse::watch(interpreter.code_type_avma + layout.type_deallocator()) };
    }
    Some(())
}

/// It is never unloaded.
pub fn interpreter_module() -> Option<LoadedModule> {
    LoadedModule::containing(interpreter()?.extent_avma.start)
}

#[inline]
fn interpreter() -> Option<&'static Interpreter> {
    INTERPRETER.get()?.as_ref().ok()
}

pub fn layout() -> Option<&'static Layout> {
    Some(&Layout::ALL[interpreter()?.layout_index])
}

pub fn is_interpreter_code(avma: u64) -> bool {
    interpreter().is_some_and(|interpreter| interpreter.extent_avma.contains(&avma))
}

/// Why Python frames cannot be read.
pub fn complaint() -> Option<String> {
    let version = INTERPRETER.get()?.as_ref().err()?;
    Some(format!("Python {version} shows as native frames: those of CPython 3.10 to 3.14 can be read"))
}

impl Interpreter {
    fn of(version: &str, own_avma: u64) -> Option<Self> {
        // A pre-release has a suffix that fails to parse, and may have another layout.
        let numbers: Vec<u32> =
            version.trim_end_matches('+').split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let &[major, minor, _] = &numbers[..] else { return None };
        // Only free-threaded builds count references in two places, and only tracing builds list objects.
        let is_free_threaded = global_symbol_avma(c"_Py_DecRefShared").is_some();
        if minor < 13 && global_symbol_avma(c"_Py_ForgetReference").is_some() {
            return None;
        }
        let is_finalizing =
            global_symbol_avma(c"Py_IsFinalizing").or_else(|| global_symbol_avma(c"_Py_IsFinalizing"))?;
        let this_thread_state = global_symbol_avma(c"PyGILState_GetThisThreadState")?;
        let module = LoadedModule::containing(own_avma)?;
        // We call it from now on, though the program may close it.
        module.keep_for_good();
        Some(Self {
            layout_index: Layout::index_of(major, minor, is_free_threaded)?,
            // SAFETY: CPython exports the function with this signature.
            this_thread_state: unsafe { std::mem::transmute::<u64, unsafe extern "C" fn() -> u64>(this_thread_state) },
            // SAFETY: as above.
            is_finalizing: unsafe { std::mem::transmute::<u64, unsafe extern "C" fn() -> c_int>(is_finalizing) },
            code_type_avma: global_symbol_avma(c"PyCode_Type")?,
            api: context::Api::look_up(),
            extent_avma: module.extent_avma(),
            libc_extent_avma: LoadedModule::containing(libc::gnu_get_libc_version as *const () as u64)?.extent_avma(),
        })
    }
}

/// That of the calling thread.
#[inline]
fn thread_state() -> Option<(&'static Interpreter, u64)> {
    let interpreter = interpreter()?;
    // SAFETY: neither function needs the GIL.
    let state = unsafe { ((interpreter.is_finalizing)() == 0).then(|| (interpreter.this_thread_state)()) };
    Some((interpreter, state.filter(|&state| state != 0)?))
}

/// `None` on a thread that is running no Python.
#[inline]
pub fn current_frames() -> Option<Frames> {
    let (interpreter, thread_state) = thread_state()?;
    // SAFETY: the state is this thread's own, and only finalisation lets another thread free it.
    unsafe { Frames::of(thread_state, interpreter.layout_index, interpreter.code_type_avma) }
}

/// Root first. Python frames stand where their evaluation loop does, and the interpreter's own frames
/// are left out, with what only starts it.
pub fn interleave<'a>(trace: &'a Trace, (python, is_whole): &'a (Vec<PythonFrame>, bool)) -> Vec<Entry<'a>> {
    let Some(interpreter) = interpreter().filter(|_| !python.is_empty()) else { return trace.entries() };
    let (mut entries, mut python) = (Vec::from_iter((!is_whole).then_some(Entry::Truncated)), python.iter().peekable());
    // A frame reaches from its stack pointer up to that of its caller.
    for (depth, frame) in trace.frames.iter().rev().enumerate() {
        entries
            .extend(std::iter::from_fn(|| python.next_if(|python| python.loop_avma >= frame.sp)).flat_map(entries_of));
        if depth == 0 && !trace.complete && !matches!(entries[..], [Entry::Truncated]) {
            entries.push(Entry::Truncated);
        }
        let only_starts = entries.is_empty() && (depth == 0 || interpreter.libc_extent_avma.contains(&frame.avma));
        if !only_starts && !interpreter.extent_avma.contains(&frame.avma) {
            entries.push(Entry::Native(frame));
        }
    }
    entries.extend(python.flat_map(entries_of));
    entries
}

fn entries_of(frame: &PythonFrame) -> impl Iterator<Item = Entry<'_>> {
    frame.module_class.as_deref().map(Entry::ModuleCall).into_iter().chain([Entry::Python(&frame.line)])
}
