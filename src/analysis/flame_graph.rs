//! Weighted stacks of labelled frames: what every flame graph format draws.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use crate::profile::SourceLine;
use crate::text::printable;

/// Each costs a folded line of its own, which under PyTorch has 5 to 10 KB.
const MAX_DETAILED_FRAMES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Style {
    Python,
    Annotation,
    C,
    Cpp,
    /// Between host and device, or in the place of missing frames.
    Neutral,
    KernelSource,
    Instruction,
    Offset,
}

impl Style {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::KernelSource => "_[G]",
            Self::Instruction | Self::Offset => "_[g]",
            _ => "",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Label<'a> {
    /// As in folded output: with its suffix, and with no `;` or control character.
    pub folded: &'a str,
    pub style: Style,
}

impl<'a> Label<'a> {
    pub fn name(self) -> &'a str {
        &self.folded[..self.folded.len() - self.style.suffix().len()]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node(usize);

impl Node {
    /// Its place among [`FlameGraph::frames`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// One frame of one stack.
#[derive(Clone, Copy)]
pub struct GraphFrame<'a> {
    /// An earlier index into [`FlameGraph::frames`].
    pub parent: Option<usize>,
    pub label: Label<'a>,
    /// With the number 0 if the frame stands for several lines.
    pub line: Option<&'a SourceLine>,
    /// Without its children's.
    pub weight: u64,
}

#[derive(Serialize)]
pub struct FrameTotal<'a> {
    pub name: &'a str,
    #[serde(rename = "self")]
    pub own: u64,
    pub total: u64,
}

#[derive(Clone, Default)]
pub struct FlameGraph {
    labels: IndexMap<String, Style, FxBuildHasher>,
    /// From a parent and an index into `labels`, to the node's own weight.
    nodes: IndexMap<(Option<Node>, usize), u64, FxBuildHasher>,
    lines: IndexSet<SourceLine, FxBuildHasher>,
    /// To an index into `lines`.
    node_lines: FxHashMap<Node, usize>,
    total: u64,
}

impl FlameGraph {
    pub fn child(&mut self, parent: Option<Node>, name: &str, style: Style) -> Node {
        let name = printable(name).replace(';', ",");
        let name = if name.trim().is_empty() { "[unnamed]" } else { &name };
        let label = self.labels.entry(format!("{name}{}", style.suffix()));
        let node = self.nodes.entry((parent, label.index()));
        label.or_insert(style);
        let index = node.index();
        node.or_default();
        Node(index)
    }

    pub fn set_line(&mut self, node: Node, line: &SourceLine) {
        let mut index = self.lines.get_index_of(line).unwrap_or_else(|| self.lines.insert_full(line.clone()).0);
        if let Some(&earlier) = self.node_lines.get(&node).filter(|&&earlier| earlier != index) {
            index =
                self.lines.insert_full(SourceLine { file: self.lines[earlier].file.clone(), number: 0, text: None }).0;
        }
        self.node_lines.insert(node, index);
    }

    pub fn add_weight(&mut self, node: Node, weight: u64) {
        // The total saturates, so no sum of weights overflows, here or in what reads the graph.
        let weight = weight.min(u64::MAX - self.total);
        (self.nodes[node.0], self.total) = (self.nodes[node.0] + weight, self.total + weight);
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Past the limit on frames inside kernels, merges the narrowest into their parents.
    pub fn limit_device_detail(&mut self) {
        // A parent comes before its children. The frames after the boundary are the file and the kernel.
        let (mut widths, mut device_depths) = (self.nodes.values().copied().collect::<Vec<_>>(), Vec::new());
        for &(parent, label) in self.nodes.keys() {
            let is_device = !self.labels[label].suffix().is_empty();
            device_depths.push(parent.filter(|_| is_device).map_or(0, |parent| device_depths[parent.0] + 1));
        }
        let parent_of = |(index, &(parent, _)): (usize, &(Option<Node>, usize))| Some((index, parent?.0));
        let details: Vec<_> = self
            .nodes
            .keys()
            .enumerate()
            .filter(|&(index, _)| device_depths[index] > 2)
            .filter_map(parent_of)
            .collect();
        if details.len() <= MAX_DETAILED_FRAMES {
            return;
        }
        for &(index, parent) in details.iter().rev() {
            widths[parent] += widths[index];
        }
        let mut ranked: Vec<_> = details.iter().map(|&(index, _)| std::cmp::Reverse(widths[index])).collect();
        let too_narrow = ranked.select_nth_unstable(MAX_DETAILED_FRAMES).1.0;
        for &(index, parent) in details.iter().rev().filter(|&&(index, _)| widths[index] <= too_narrow) {
            self.nodes[parent] += std::mem::take(&mut self.nodes[index]);
        }
    }

    pub fn labels(&self) -> impl Iterator<Item = Label<'_>> {
        self.labels.iter().map(|(folded, &style)| Label { folded, style })
    }

    /// With those that have no weight in or under them.
    pub fn frames(&self) -> impl ExactSizeIterator<Item = GraphFrame<'_>> + DoubleEndedIterator {
        let labels: Vec<_> = self.labels().collect();
        self.nodes.iter().enumerate().map(move |(index, (&(parent, label), &weight))| GraphFrame {
            parent: parent.map(Node::index),
            label: labels[label],
            line: self.node_lines.get(&Node(index)).map(|&line| &self.lines[line]),
            weight,
        })
    }

    /// Every stack that has a weight, root first, as indexes into [`Self::labels`].
    pub fn stacks(&self) -> impl Iterator<Item = (Vec<usize>, u64)> {
        self.nodes.iter().filter(|&(_, &weight)| weight > 0).map(|(&leaf, &weight)| {
            let to_root = std::iter::successors(Some(leaf), |&(parent, _)| Some(self.nodes.keys()[parent?.0]));
            let mut labels: Vec<_> = to_root.map(|(_, label)| label).collect();
            labels.reverse();
            (labels, weight)
        })
    }

    /// Heaviest first. A frame that recurs in one stack counts once towards its total. An offset
    /// means nothing apart from its function, so its weight is its parent's own.
    pub fn frame_totals(&self) -> Vec<FrameTotal<'_>> {
        let mut frames: Vec<_> = self.labels.keys().map(|name| FrameTotal { name, own: 0, total: 0 }).collect();
        for (mut labels, weight) in self.stacks() {
            labels.pop_if(|leaf| self.labels[*leaf] == Style::Offset);
            frames[labels[labels.len() - 1]].own += weight;
            labels.sort_unstable();
            labels.dedup();
            labels.into_iter().for_each(|label| frames[label].total += weight);
        }
        frames.retain(|frame| frame.total > 0);
        frames.sort_by_key(|frame| (std::cmp::Reverse((frame.total, frame.own)), frame.name));
        frames
    }
}
