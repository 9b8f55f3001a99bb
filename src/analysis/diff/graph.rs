//! The stacks of two runs in one tree.

use rustc_hash::FxHashMap;

use super::basis::{Side, change};
use super::change::Change;
use super::names::Names;
use crate::flame_graph::limits::GraphLimits;
use crate::flame_graph::{FlameGraph, Label, Node};

/// A graph's weights are whole numbers, and means are not.
const FULL_WIDTH: f64 = 1e12;

pub struct DiffGraph {
    /// Each frame weighs the larger of its two own weights, scaled.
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
        let weights: Vec<_> = weights.collect();
        let scale = FULL_WIDTH / weights.iter().map(|(own, _)| own.larger()).sum::<f64>();
        for (index, (own, _)) in weights.iter().enumerate().filter(|(_, (own, _))| own.larger() > 0.0) {
            tree.add_weight(Node::at(index), ((own.larger() * scale).round() as u64).max(1));
        }
        Self { tree, weights }
    }

    /// The same frames, each as wide as in the run where it was wider.
    pub fn widths(&self) -> &FlameGraph {
        &self.tree
    }

    /// `None` if the graph fits as it is.
    pub fn merge_narrow_frames(&self, limits: GraphLimits) -> Option<Self> {
        let (tree, nodes) = self.tree.merge_narrow_frames(limits)?;
        let add = |sum: &mut Change, more: Change| {
            (sum.before, sum.after) = (sum.before + more.before, sum.after + more.after)
        };
        let mut weights = vec![(Change::default(), Change::default()); tree.frames().len()];
        for ((frame, node), &(own, total)) in self.tree.frames().zip(&nodes).zip(&self.weights) {
            add(&mut weights[node.index()].0, own);
            if frame.parent.is_none_or(|parent| nodes[parent] != *node) {
                add(&mut weights[node.index()].1, total);
            }
        }
        Some(Self { tree, weights })
    }

    /// A parent comes before its children. Some have no weight in either run.
    pub fn frames(&self) -> Vec<DiffFrame<'_>> {
        let frames = self.tree.frames().zip(&self.weights);
        frames
            .map(|(frame, &(own, total))| DiffFrame { parent: frame.parent, label: frame.label, own, total })
            .collect()
    }
}
