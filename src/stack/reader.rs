//! Gives the calling thread's stack an id. For a stack that it has had before, that only rereads the return addresses.

use std::ops::Range;
use std::sync::Mutex;

use format::records::StackId;
use guest::arch::Registers;
use guest::arch::frames::registers_here;
use guest::fork::PerProcess;
use guest::panic_guard::{lock, without_cancellation};
use guest::prefetch::prefetch_next;
use guest::recurring::Recurring;
use guest::threads;

use crate::memo::{Inputs, Key, Memo, Prediction};
use crate::modules::{MAX_FRAMES, Modules};
use crate::python::{self, Frames, LineCache};
use crate::trace::{Entry, Trace};
use crate::unwind::{Cursor, Unwinder, Value};
use crate::window::{StackWindow, Tracked};

/// Reading an unwind table takes tens of KB of stack, which a thread or fiber of the program's may not have.
const SCRATCH_STACK_BYTES: usize = 512 << 10;
/// How much of a stack of unknown bounds is copied to be unwound.
const FOREIGN_STACK_BYTES: usize = 128 << 10;
/// The unwinder gets room for this many frames of ours, which are not shown.
const MAX_HIDDEN_FRAMES: usize = 64;

/// These take about 12 MB and 6 MB for each thread. Past either limit, the thread forgets all its Python stacks.
const MAX_PYTHON_TRACES: usize = 4096;
const MAX_PYTHON_STACKS: usize = 1 << 17;

/// Other labels are addresses.
const BASE_LABEL: usize = usize::MAX;

static SLOW_PATH: PerProcess<Mutex<SlowPath>> = PerProcess::new();

#[derive(Default)]
struct SlowPath {
    unwinder: Option<Box<Unwinder>>,
    modules: Modules,
    scratch_stack: Vec<u128>,
}

/// Returns the id for a stack's entries, which are root first.
type Define<'a> = &'a mut dyn FnMut(&[Entry]) -> StackId;

/// The part of a stack that cannot change during one call of Python's. A read inside that call checks only the rest.
#[derive(Clone, Copy)]
pub struct Base {
    /// The native stack from here up is the caller's.
    stack_avma: u64,
    /// It tells the native frames from any others, and is 0 for no frames at all.
    trace: u64,
    python_frame_avma: u64,
    fingerprint: u64,
}

impl Base {
    pub const NONE: Self = Self { stack_avma: u64::MAX, trace: 0, python_frame_avma: 0, fingerprint: 0 };
}

/// Each thread needs a reader of its own.
pub struct StackReader {
    stack_avma: Range<u64>,
    /// Room to copy a stack outside those bounds, as far as the memo checks it.
    foreign_copy: Vec<u8>,
    memos: Memos,
}

#[derive(Default)]
struct Memos {
    native: Memo<StackId>,
    python: PythonMemo,
}

/// One native stack runs many Python stacks, so its trace is kept to be merged with each.
#[derive(Default)]
struct PythonMemo {
    /// Its values are indexes into `traces`.
    native: Memo<usize>,
    traces: Vec<Trace>,
    /// The key is the index of a trace and the fingerprint of the Python frames.
    stacks: Recurring<(usize, u64), (StackId, Prediction)>,
    lines: LineCache,
    /// Counts the traces that have been forgotten.
    forgotten: u64,
}

impl StackReader {
    pub fn for_current_thread() -> Self {
        Self { stack_avma: threads::current_stack_avma(), foreign_copy: Vec::new(), memos: Memos::default() }
    }

    /// Returns the id that `define` gave, now or earlier, to the present stack under the same `label`. The thread must be
    /// in the call that `base` is of.
    #[inline(never)]
    pub fn read(&mut self, label: usize, base: &Base, define: Define) -> StackId {
        let registers = registers_here();
        // This stores the registers in our frame, so that the memo can check the frame pointer like any other slot.
        let registers = std::hint::black_box(&registers);
        let key = Key { sp: registers.sp, label, base: 0 };
        let Some(window) = self.live_window(registers) else { return self.read_foreign(key, registers, define) };
        self.memos.read(key, base, &window, || unwind(registers, &window), define)
    }

    /// Returns the base of a call that Python is making now, inside that of `outer`. `stack_avma` is in a frame that lasts
    /// as long as the call.
    #[inline(never)]
    pub fn base(&mut self, stack_avma: u64, python: Frames, outer: &Base) -> Base {
        let registers = registers_here();
        let registers = std::hint::black_box(&registers);
        let Some(window) = self.live_window(registers) else { return Base::NONE };
        let (key, memo) = (Key { sp: registers.sp, label: BASE_LABEL, base: 0 }, &mut self.memos.python);
        let (_, trace, fingerprint) = memo.read(key, outer, &window, || unwind(registers, &window), python, None);
        Base { stack_avma, trace: memo.forgotten + trace as u64 + 1, python_frame_avma: python.top_avma(), fingerprint }
    }

    #[inline(always)]
    fn live_window(&self, registers: &Registers) -> Option<StackWindow<'static>> {
        // SAFETY: from the caller's stack pointer to the end of the thread's stack, all is mapped.
        self.stack_avma.contains(&registers.sp).then(|| unsafe { StackWindow::live(registers.sp..self.stack_avma.end) })
    }

    /// Nothing says where a fiber's stack or a signal stack ends, so it is read from a copy.
    #[cold]
    fn read_foreign(&mut self, key: Key, registers: &Registers, define: Define) -> StackId {
        let mut needed_bytes = self.foreign_copy.len();
        let unwind_whole = || {
            let (trace, inputs) = unwind(registers, &StackWindow::copy(key.sp, &mut vec![0; FOREIGN_STACK_BYTES]));
            needed_bytes =
                inputs.checks.iter().map(|check| (check.slot as usize + 1) * 8).fold(needed_bytes, usize::max);
            (trace, inputs)
        };
        let stack =
            self.memos.read(key, &Base::NONE, &StackWindow::copy(key.sp, &mut self.foreign_copy), unwind_whole, define);
        self.foreign_copy.resize(needed_bytes, 0);
        stack
    }
}

impl Memos {
    #[inline]
    fn read(
        &mut self,
        key: Key,
        base: &Base,
        window: &StackWindow,
        unwind: impl FnOnce() -> (Trace, Inputs),
        define: Define,
    ) -> StackId {
        if let Some(python) = python::current_frames() {
            return self.python.read(key, base, window, unwind, python, Some(define)).0;
        }
        self.native.recall(key, window, None).unwrap_or_else(|| self.learn(key, unwind(), define))
    }

    #[cold]
    fn learn(&mut self, key: Key, (trace, inputs): (Trace, Inputs), define: Define) -> StackId {
        let stack = define(&trace.entries());
        self.native.remember(key, &inputs, stack);
        stack
    }
}

impl PythonMemo {
    /// Returns the stack, the index of its trace and its fingerprint. Without `define`, the stack means nothing.
    #[inline(never)]
    fn read(
        &mut self,
        key: Key,
        base: &Base,
        window: &StackWindow,
        unwind: impl FnOnce() -> (Trace, Inputs),
        python: Frames,
        define: Option<Define>,
    ) -> (StackId, usize, u64) {
        if self.traces.len() > MAX_PYTHON_TRACES || self.stacks.len() > MAX_PYTHON_STACKS {
            *self = Self { forgotten: self.forgotten + self.traces.len() as u64, ..Self::default() };
        }
        let base = if key.sp < base.stack_avma { base } else { &Base::NONE };
        let key = Key { base: base.trace, ..key };
        self.stacks.expected().next().inspect(|&(.., &(_, prediction))| self.native.prefetch(prediction));
        let fingerprint = python.fingerprint(base.python_frame_avma, base.fingerprint);
        // The Python stack predicts the native one better than the previous native stack does, which many share.
        let expected = self.stacks.expected().find(|&(_, &(_, its), _)| its == fingerprint);
        let prediction = expected.map(|(.., &(_, prediction))| prediction);
        let index = self.native.recall(key, window, prediction).unwrap_or_else(|| {
            let (trace, mut inputs) = unwind();
            inputs.checks.retain(|check| key.sp + 8 * u64::from(check.slot) < base.stack_avma);
            self.native.remember(key, &inputs, self.traces.len());
            self.traces.push(trace);
            self.traces.len() - 1
        });
        let merge = || {
            let stack = define.map_or(StackId(0), |define| {
                let (frames, is_whole) = python.decode(&mut self.lines);
                define(&self.traces[index].entries_with_python(&frames, is_whole))
            });
            (stack, self.native.last())
        };
        let merged = self.stacks.index_of(&(index, fingerprint), merge);
        prefetch_next(&self.stacks);
        (self.stacks[merged].0, index, fingerprint)
    }
}

/// `registers` must be the calling thread's, and lie in `window`.
#[cold]
fn unwind(registers: &Registers, window: &StackWindow) -> (Trace, Inputs) {
    let SlowPath { unwinder, modules, scratch_stack } = &mut *lock(SLOW_PATH.get());
    scratch_stack.reserve_exact(SCRATCH_STACK_BYTES / size_of::<u128>());
    let work = std::panic::AssertUnwindSafe(|| {
        if modules.forget_if_stale() {
            *unwinder = None;
        }
        let unwinder = unwinder.get_or_insert_default();
        let fp = Value::SavedAt(&raw const registers.fp as u64);
        let leaf = Cursor { avma: registers.ip, sp: registers.sp, fp, link_register: None };
        let mut stack = Tracked::new(window);
        let (frames, is_complete) = unwinder.unwind(leaf, &mut stack, modules, MAX_FRAMES + MAX_HIDDEN_FRAMES);
        let (trace, witnesses) = modules.trace(frames, is_complete);
        (trace, Inputs { checks: stack.checks, witnesses })
    });
    // SAFETY: the scratch stack is aligned, large enough and ours under the lock, and no panic crosses the switch.
    let traced = without_cancellation(|| unsafe {
        psm::on_stack(scratch_stack.as_mut_ptr().cast(), SCRATCH_STACK_BYTES, || std::panic::catch_unwind(work))
    });
    traced.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
