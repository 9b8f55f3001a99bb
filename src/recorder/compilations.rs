//! The compilation that a thread is in. It is a range, in which operators are not recorded: a compiler runs them only
//! to learn their results' shapes. The operators around it are interrupted, so that it is no part of their time.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Recorder;
use super::catalog::MAX_DEFINITIONS_FOR_OPERATORS;
use super::producer::OPENING_CALL;
use format::records::{
    Compilation, CompilationDetails, CompilationKind, CompilationOutcome, CompiledFunction, Key, StackId, Sums,
};
use guest::clock::monotonic_ns;
use guest::panic_guard::{has_failed, lock};
use profile::Frame;

/// This many compilations of each kind and outcome are kept singly, and this many functions are named.
const MAX_DETAILED: usize = 1000;
const MAX_TEXT_BYTES: usize = 1024;
const TOO_MANY: &str = "there were more than 1,000 compilations of one kind; the later ones are added up, without \
    their steps and reasons";

/// What a process has used of its limits.
#[derive(Default)]
pub(crate) struct Compilations {
    counts: FxHashMap<(CompilationKind, CompilationOutcome), usize>,
    functions: FxHashSet<CompiledFunction>,
}

pub(crate) struct OpenCompilation {
    kind: CompilationKind,
    stack: StackId,
    range_ticket: u64,
    start_ns: u64,
    next_steps: (u64, u64),
}

/// What a framework says of a compilation at its end.
pub struct Description {
    pub outcome: CompilationOutcome,
    pub is_recompilation: Option<bool>,
    pub function: Option<CompiledFunction>,
    pub id: Option<String>,
    pub reason: Option<String>,
}

impl Description {
    pub const UNKNOWN: Self =
        Self { outcome: CompilationOutcome::Unknown, is_recompilation: None, function: None, id: None, reason: None };
}

impl Recorder {
    pub fn is_compiling(&self) -> bool {
        self.existing_producer().is_some_and(|producer| producer.operators.are_interrupted())
    }

    /// Returns `None` inside another compilation, of which this one is a part. Otherwise the same thread must call
    /// [`Self::end_compilation`]. Like a range, it is tracked outside the window too.
    pub fn begin_compilation(&'static self, kind: CompilationKind) -> Option<()> {
        (!has_failed() && !self.is_compiling()).then_some(())?;
        let producer = self.producer();
        let stack = producer.caller(OPENING_CALL).stack;
        producer.operators.interrupt(self.is_open() || self.has_budget(), producer)?;
        let range_ticket = self.start_range(Frame::COMPILE.as_bytes());
        let (start_ns, next_steps) = (monotonic_ns(), self.steps.next_numbers());
        *lock(&producer.compilation) = Some(OpenCompilation { kind, stack, range_ticket, start_ns, next_steps });
        Some(())
    }

    pub fn end_compilation(&'static self, description: Description) -> Option<()> {
        let producer = self.existing_producer()?;
        let open = lock(&producer.compilation).take()?;
        let ns = monotonic_ns() - open.start_ns;
        // Tracing may be the first that a program does with its operators.
        let is_recorded = (self.are_operators_kernels() && self.admits_call()) || self.is_active();
        self.end_range(open.range_ticket);
        let compilation = is_recorded.then(|| self.within_limits(open, description));
        let id =
            compilation.and_then(|it| lock(&self.process().catalog).define_within(MAX_DEFINITIONS_FOR_OPERATORS, it));
        // A message would begin the recording, which on a device waits for the first launch.
        if let Some(id) = id {
            *lock(&producer.overflow).entry(Key::Compilations(id)).or_default() +=
                Sums { count: 1, timed: 1, ns, bytes: 0 };
        }
        producer.modules.leave_out(ns);
        producer.operators.go_on(producer)
    }

    fn within_limits(&self, open: OpenCompilation, description: Description) -> Compilation {
        let OpenCompilation { kind, stack, start_ns, next_steps: (marked_step, inferred_step), .. } = open;
        let Description { outcome, is_recompilation, function, id, reason } = description;
        let mut used = lock(&self.process().compilations);
        let function = function
            .map(|it| CompiledFunction { name: clipped(it.name), file: clipped(it.file), line: it.line })
            .filter(|function| used.functions.len() < MAX_DETAILED || used.functions.contains(function));
        used.functions.extend(function.clone());
        let count = used.counts.entry((kind, outcome)).or_default();
        *count += 1;
        let (id, reason) = (id.map(clipped), reason.map(clipped));
        let details = (*count <= MAX_DETAILED)
            .then(|| Box::new(CompilationDetails { start_ns, marked_step, inferred_step, id, reason }));
        drop(used);
        if details.is_none() {
            self.note(TOO_MANY);
        }
        Compilation { stack, kind, outcome, is_recompilation, function: function.map(Box::new), details }
    }
}

fn clipped(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}
