//! Merges the stacks of two runs into one tree.

use rustc_hash::FxHashMap;

use super::basis::{Side, change};
use super::change::Change;
use super::names::Names;
use crate::common::add_to;
use crate::flame_graph::limits::GraphLimits;
use crate::flame_graph::{FlameGraph, GraphFrame, Label, Node};

/// Means are scaled to this total, because a graph's weights must be whole numbers.
const FULL_WIDTH: f64 = 1e12;

pub struct DiffGraph {
    /// Each frame's weight is the larger of its own weights in the two runs, scaled.
    pub tree: FlameGraph,
    /// Each frame has its own weight here, and then its weight with its descendants.
    weights: Vec<(Change, Change)>,
}

#[derive(Clone, Copy)]
pub struct DiffFrame<'a> {
    /// The parent has a lower index in [`DiffGraph::frames`].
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
                    add_to(&mut own[index][side], frame.weight);
                }
                nodes.push(node);
            }
        }
        // Totals are summed as integers, so that rounding cannot show a change in a frame that did not change.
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

    /// Returns `None` if the graph already fits.
    pub fn merge_narrow_frames(&self, limits: GraphLimits) -> Option<Self> {
        let (tree, nodes) = self.tree.merge_narrow_frames(limits)?;
        let mut weights = vec![(Change::default(), Change::default()); tree.frames().len()];
        for ((frame, node), &(own, total)) in self.tree.frames().zip(&nodes).zip(&self.weights) {
            weights[node.index()].0 += own;
            if frame.parent.is_none_or(|parent| nodes[parent] != *node) {
                weights[node.index()].1 += total;
            }
        }
        Some(Self { tree, weights })
    }

    /// Returns the frames, with each parent before its children. Some have no weight in either run.
    pub fn frames(&self) -> Vec<DiffFrame<'_>> {
        let frame = |(GraphFrame { parent, label, .. }, &(own, total))| DiffFrame { parent, label, own, total };
        self.tree.frames().zip(&self.weights).map(frame).collect()
    }
}
