use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::SourceLine;
use crate::text::{base_name, is_inductor_output};

const MAX_DEPTH: usize = 32_768;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    C,
    Cpp,
    Python,
    /// An operator, module or range.
    Annotation,
    /// The runtime call that submitted work or waited for it.
    RuntimeCall,
    /// What follows it is the stack that prepared the work, from its root.
    Origin,
    /// Stands for frames that are missing.
    Gap,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: String,
    pub kind: FrameKind,
    /// The line being executed.
    pub line: Option<SourceLine>,
    /// The program's own code, as opposed to a library's.
    pub in_program: bool,
}

impl Frame {
    pub const UNKNOWN_CALLER: &str = "[unknown caller]";
    /// The frames before it only let the work go. The stack that submitted it is missing.
    pub const DEFERRED: &str = "[deferred by SYCL]";

    pub fn python(function: &str, path: &str, number: u32) -> Self {
        let (file, marks) =
            (base_name(path), ["site-packages/", "dist-packages/", "/lib/python3", "/lib64/python3", "<frozen "]);
        let is_library = marks.iter().any(|mark| path.contains(mark)) || is_inductor_output(path)
            // Libraries generate functions from strings, and `python -c` runs one.
            || (path == "<string>" && function != "<module>");
        Self {
            name: format!("py::{function} ({file}:{number})"),
            kind: FrameKind::Python,
            line: Some(SourceLine { file: file.into(), number, text: None }),
            in_program: !is_library,
        }
    }

    pub fn module(class: &str) -> Self {
        Self::named(format!("nn.Module: {class}"), FrameKind::Annotation)
    }

    /// False for the insides of libraries and runtimes.
    pub fn is_users(&self) -> bool {
        let is_start_up = self.name == "_start";
        (self.in_program && !is_start_up)
            || matches!(self.kind, FrameKind::Annotation | FrameKind::Origin | FrameKind::Gap)
    }

    /// The name without the line that a Python frame's ends with.
    pub fn function(&self) -> &str {
        self.name
            .rsplit_once(':')
            .filter(|_| self.kind == FrameKind::Python && self.line.is_some())
            .map_or(&self.name, |(function, _)| function)
    }

    pub fn named(name: impl Into<String>, kind: FrameKind) -> Self {
        Self { name: name.into(), kind, line: None, in_program: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(usize);

/// Host stacks, as a tree that shares their roots.
#[derive(Default)]
pub struct Stacks {
    frames: IndexSet<Frame, FxBuildHasher>,
    /// From a caller and an index into `frames`, to the depth.
    nodes: IndexMap<(Option<StackId>, usize), usize, FxBuildHasher>,
}

impl Stacks {
    pub fn push(&mut self, caller: Option<StackId>, frame: Frame) -> Result<StackId> {
        let depth = caller.map_or(1, |caller| self.nodes[caller.0] + 1);
        ensure!(depth <= MAX_DEPTH, "a stack is deeper than the limit of {MAX_DEPTH} frames");
        let (frame, _) = self.frames.insert_full(frame);
        Ok(StackId(self.nodes.insert_full((caller, frame), depth).0))
    }

    pub fn caller(&self, stack: StackId) -> Option<StackId> {
        self.node(stack).0
    }

    pub fn leaf(&self, stack: StackId) -> &Frame {
        &self.frames[self.node(stack).1]
    }

    fn node(&self, stack: StackId) -> (Option<StackId>, usize) {
        self.nodes.keys()[stack.0]
    }

    /// The stack itself, then its callers' stacks.
    pub fn with_callers(&self, stack: StackId) -> impl Iterator<Item = StackId> {
        std::iter::successors(Some(stack), |&stack| self.caller(stack))
    }

    pub fn root_to_leaf(&self, stack: Option<StackId>) -> Vec<&Frame> {
        let mut frames: Vec<_> = stack.into_iter().flat_map(|stack| self.leaf_to_root(stack)).collect();
        frames.reverse();
        frames
    }

    pub fn leaf_to_root(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        self.with_callers(stack).map(|stack| self.leaf(stack))
    }
}
