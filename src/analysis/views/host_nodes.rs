//! Remembers the node of each host stack under each program's node.

use rustc_hash::FxHashMap;

use crate::flame_graph::Node;
use profile::{StackId, Stacks};

#[derive(Clone, Copy)]
struct First {
    stack: StackId,
    program: Node,
    node: Node,
}

pub struct HostNodes {
    /// Most stacks are under one program. This is indexed by stack, so that a walk to the root reads neighbouring memory.
    firsts: Vec<Option<First>>,
    others: FxHashMap<(Node, StackId), Node>,
}

impl HostNodes {
    pub fn new(stacks: &Stacks) -> Self {
        Self { firsts: vec![None; stacks.count()], others: FxHashMap::default() }
    }

    pub fn get(&self, program: Node, stack: StackId) -> Option<Node> {
        let first = self.firsts[stack.index()]?;
        if first.program == program { Some(first.node) } else { self.others.get(&(program, stack)).copied() }
    }

    /// The stack must have no node under this program yet.
    pub fn insert(&mut self, program: Node, stack: StackId, node: Node) {
        match &mut self.firsts[stack.index()] {
            Some(_) => _ = self.others.insert((program, stack), node),
            none => *none = Some(First { stack, program, node }),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (StackId, Node)> {
        let firsts = self.firsts.iter().flatten().map(|first| (first.stack, first.node));
        firsts.chain(self.others.iter().map(|(&(_, stack), &node)| (stack, node)))
    }
}
