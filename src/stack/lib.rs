//! The calling thread's stack, as an id, in the time it takes to reread its return addresses.

mod memo;
mod modules;
pub mod python;
mod rules;
mod unwinder;
mod window;

use std::ops::Range;
use std::sync::Mutex;

pub use modules::describe_module;
pub use unwinder::{NativeFrame, Trace, hide_module};

use self::memo::{Guess, Memo, Start};
use self::python::{Frames, KnownLines, PythonLine};
use self::unwinder::Unwinder;
use self::window::StackWindow;
use format::records::StackId;
use guest::arch::Registers;
use guest::arch::frames::registers_here;
use guest::fork::PerProcess;
use guest::panic_guard::{lock, without_cancellation};
use guest::prefetch::{Trail, prefetch_next};
use guest::recurring::Recurring;
use guest::threads;

/// A first unwind needs about 26 KB of stack, which a thread or fiber of the program's may not have.
const SCRATCH_STACK_BYTES: usize = 512 << 10;
/// How much of a stack of unknown bounds is copied to be unwound.
const FOREIGN_STACK_BYTES: usize = 128 << 10;

/// For each thread, about 12 MB and 6 MB. Past either, all that it remembers of Python starts again.
const MAX_PYTHON_TRACES: usize = 4096;
const MAX_PYTHON_STACKS: usize = 1 << 17;

static SLOW_PATH: PerProcess<Mutex<SlowPath>> = PerProcess::new();

#[derive(Default)]
struct SlowPath {
    unwinder: Option<Unwinder>,
    scratch_stack: Vec<u128>,
}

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

/// Gives a stack, root first, its id.
type Name<'a> = &'a mut dyn FnMut(&[Entry]) -> StackId;

/// One thread's means of naming its stack.
pub struct StackReader {
    stack_avma: Range<u64>,
    /// As long as the remembered stacks outside those bounds reach.
    foreign_copy: Vec<u8>,
    known: Known,
}

#[derive(Default)]
struct Known {
    memo: Memo<StackId>,
    under_python: UnderPython,
}

/// One native stack runs many Python ones, so its trace is kept to be joined with each.
#[derive(Default)]
struct UnderPython {
    /// Gives indexes into `traces`.
    memo: Memo<usize>,
    traces: Vec<Trace>,
    /// By trace and fingerprint.
    stacks: Recurring<(usize, u64), (StackId, Guess)>,
    lines: KnownLines,
    trail: Trail,
}

impl StackReader {
    pub fn for_current_thread() -> Self {
        Self { stack_avma: threads::current_stack_avma(), foreign_copy: Vec::new(), known: Known::default() }
    }

    /// The id that `name` gave, now or earlier, to the present stack under the same `label`.
    #[inline(never)]
    pub fn read(&mut self, label: usize, name: Name) -> StackId {
        let registers = registers_here();
        // Through memory, so that the frame pointer is a slot of the stack like any other.
        let registers = std::hint::black_box(&registers);
        let start = Start { sp: registers.sp, label };
        if !self.stack_avma.contains(&registers.sp) {
            return self.read_foreign(start, registers, name);
        }
        // SAFETY: from this frame's stack pointer to the end of the thread's stack, all is mapped.
        let window = unsafe { StackWindow::live(registers.sp..self.stack_avma.end) };
        self.known.read(start, &window, || unwind(registers, &window), name)
    }

    /// On a fiber or a signal stack nothing says where the stack ends, so it is read from a copy.
    #[cold]
    fn read_foreign(&mut self, start: Start, registers: &Registers, name: Name) -> StackId {
        let mut needed_bytes = self.foreign_copy.len();
        let unwind_whole = || {
            let trace = unwind(registers, &StackWindow::copy(start.sp, &mut vec![0; FOREIGN_STACK_BYTES]));
            needed_bytes =
                trace.checks.iter().map(|check| (check.slot as usize + 1) * 8).fold(needed_bytes, usize::max);
            trace
        };
        let stack = self.known.read(start, &StackWindow::copy(start.sp, &mut self.foreign_copy), unwind_whole, name);
        self.foreign_copy.resize(needed_bytes, 0);
        stack
    }
}

impl Known {
    #[inline(always)]
    fn read(&mut self, start: Start, window: &StackWindow, unwind: impl FnOnce() -> Trace, name: Name) -> StackId {
        if let Some(python) = python::current_frames() {
            return self.under_python.read(start, window, unwind, python, name);
        }
        self.memo.recall(start, window, None).unwrap_or_else(|| self.learn(start, unwind(), name))
    }

    #[cold]
    fn learn(&mut self, start: Start, trace: Trace, name: Name) -> StackId {
        let stack = name(&trace.entries());
        self.memo.remember(start, &trace, stack);
        stack
    }
}

impl UnderPython {
    #[inline(never)]
    fn read(
        &mut self,
        start: Start,
        window: &StackWindow,
        unwind: impl FnOnce() -> Trace,
        python: Frames,
        name: Name,
    ) -> StackId {
        if self.traces.len() > MAX_PYTHON_TRACES || self.stacks.len() > MAX_PYTHON_STACKS {
            *self = Self::default();
        }
        self.stacks.expected().next().inspect(|&(.., &(_, guess))| self.memo.prefetch(guess));
        let fingerprint = python.fingerprint(&mut self.trail);
        // The Python stack says more about what comes next than the native one, which many share.
        let expected = self.stacks.expected().find(|&(_, &(_, its), _)| its == fingerprint);
        let guess = expected.map(|(.., &(_, guess))| guess);
        let index = self.memo.recall(start, window, guess).unwrap_or_else(|| {
            let mut trace = unwind();
            self.memo.remember(start, &trace, self.traces.len());
            (trace.checks, trace.witnesses) = Default::default();
            self.traces.push(trace);
            self.traces.len() - 1
        });
        let join =
            || (name(&python::interleave(&self.traces[index], &python.decode(&mut self.lines))), self.memo.last());
        let joined = self.stacks.index_of(&(index, fingerprint), join);
        prefetch_next(&self.stacks);
        self.stacks[joined].0
    }
}

#[cold]
fn unwind(registers: &Registers, window: &StackWindow) -> Trace {
    let SlowPath { unwinder, scratch_stack } = &mut *lock(SLOW_PATH.get());
    scratch_stack.reserve_exact(SCRATCH_STACK_BYTES / size_of::<u128>());
    let work = std::panic::AssertUnwindSafe(|| unwinder.get_or_insert_default().trace(registers, window));
    // SAFETY: the scratch stack is aligned, large enough and ours under the lock, and no panic
    // crosses the switch.
    let traced = without_cancellation(|| unsafe {
        psm::on_stack(scratch_stack.as_mut_ptr().cast(), SCRATCH_STACK_BYTES, || std::panic::catch_unwind(work))
    });
    traced.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
