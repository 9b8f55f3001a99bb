//! The stacks of two runs in one tree.

use rustc_hash::FxHashMap;

use super::Change;
use super::basis::{Side, change};
use super::names::Names;
use crate::analysis::flame_graph::{FlameGraph, Label, Node};

pub struct DiffGraph {
    /// Without weights.
    tree: FlameGraph,
    /// For each of its frames: without its children, and with them.
    weights: Vec<(Change, Change)>,
}

#[derive(Clone, Copy)]
pub struct DiffFrame<'a> {
    /// An earlier index into [`DiffGraph::frames`].
    pub parent: Option<usize>,
    pub label: Label<'a>,
    pub own: Change,
    pub total: Change,
}

impl DiffGraph {
    pub(super) fn of(graphs: &[FlameGraph; 2], sides: &[Side; 2], names: &Names) -> Self {
        let (mut tree, mut own) = (FlameGraph::default(), Vec::<[u64; 2]>::new());
        for (side, graph) in graphs.iter().enumerate() {
            let (mut nodes, mut shared_names) = (Vec::<Option<Node>>::new(), FxHashMap::default());
            for frame in graph.frames() {
                let parent = frame.parent.and_then(|parent| nodes[parent]);
                let name =
                    shared_names.entry((frame.label.folded, frame.line)).or_insert_with(|| names.frame(side, frame));
                let node = name.as_ref().map(|name| tree.child(parent, name, frame.label.style)).or(parent);
                if let Some(index) = node.map(Node::index) {
                    own.resize(own.len().max(index + 1), [0; 2]);
                    own[index][side] = own[index][side].saturating_add(frame.weight);
                }
                nodes.push(node);
            }
        }
        // In whole numbers, so that a frame which did not change shows no change at all.
        let mut totals = own.clone();
        for (index, frame) in tree.frames().enumerate().rev() {
            if let Some(parent) = frame.parent {
                totals[parent] = [0, 1].map(|side| totals[parent][side].saturating_add(totals[index][side]));
            }
        }
        let weights = own.into_iter().zip(totals).map(|(own, total)| (change(sides, own), change(sides, total)));
        Self { tree, weights: weights.collect() }
    }

    /// A parent comes before its children. Some have no weight in either run.
    pub fn frames(&self) -> Vec<DiffFrame<'_>> {
        let frames = self.tree.frames().zip(&self.weights);
        frames
            .map(|(frame, &(own, total))| DiffFrame { parent: frame.parent, label: frame.label, own, total })
            .collect()
    }
}
