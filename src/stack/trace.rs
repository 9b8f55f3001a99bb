//! An unwound stack, and the entries that it becomes alone or merged with Python's frames.

use std::sync::OnceLock;

use format::records::{Module, ModuleId};

use crate::python::{self, PythonFrame, PythonLine};

pub enum Entry<'a> {
    Native(&'a NativeFrame),
    Python(&'a PythonLine),
    /// The class of the `nn.Module` that the next frame calls.
    ModuleCall(&'a str),
    /// Stands for frames that could not be read.
    Truncated,
    /// The frame before it was found by the frame pointer.
    Guessed,
}

/// One is leaked for each distinct module, since counting references took a fifth of a new stack's time.
pub struct SharedModule {
    pub description: Module,
    /// The catalog stores its id for the module here.
    pub defined: OnceLock<ModuleId>,
}

pub struct NativeFrame {
    pub module: &'static SharedModule,
    pub svma: u64,
    pub avma: u64,
    pub sp: u64,
    pub is_guessed: bool,
}

pub struct Trace {
    /// The frames are leaf first, without aiflame's own.
    pub frames: Vec<NativeFrame>,
    /// Whether the last frame is the entry of the thread.
    pub is_complete: bool,
}

impl Trace {
    /// Returns the entries root first.
    pub fn entries(&self) -> Vec<Entry<'_>> {
        let mut entries = Vec::with_capacity(self.frames.len() + 1);
        entries.extend((!self.is_complete).then_some(Entry::Truncated));
        for frame in self.frames.iter().rev() {
            entries.push(Entry::Native(frame));
            entries.extend(frame.is_guessed.then_some(Entry::Guessed));
        }
        entries
    }

    /// Returns the entries root first, with each Python frame in the place of the evaluation loop that runs it. The
    /// interpreter's native frames are left out, and so is the start-up code before them.
    pub(crate) fn entries_with_python<'a>(&'a self, python: &'a [PythonFrame], is_whole: bool) -> Vec<Entry<'a>> {
        if python.is_empty() {
            return self.entries();
        }
        let (mut entries, mut python) =
            (Vec::from_iter((!is_whole).then_some(Entry::Truncated)), python.iter().peekable());
        // A native frame reaches from its stack pointer up to that of its caller.
        for (depth, frame) in self.frames.iter().rev().enumerate() {
            let run_here = std::iter::from_fn(|| python.next_if(|python| python.loop_avma >= frame.sp));
            entries.extend(run_here.flat_map(entries_of));
            if depth == 0 && !self.is_complete && !matches!(entries[..], [Entry::Truncated]) {
                entries.push(Entry::Truncated);
            }
            let is_start_up = entries.is_empty() && (depth == 0 || python::is_libc_code(frame.avma));
            if !is_start_up && !python::is_interpreter_code(frame.avma) {
                entries.push(Entry::Native(frame));
            }
            if frame.is_guessed && !matches!(entries.last(), Some(Entry::Guessed)) {
                entries.push(Entry::Guessed);
            }
        }
        entries.extend(python.flat_map(entries_of));
        entries.extend((self.frames.is_empty() && !self.is_complete).then_some(Entry::Truncated));
        entries
    }
}

fn entries_of(frame: &PythonFrame) -> impl Iterator<Item = Entry<'_>> {
    frame.module_class.as_deref().map(Entry::ModuleCall).into_iter().chain([Entry::Python(&frame.line)])
}
