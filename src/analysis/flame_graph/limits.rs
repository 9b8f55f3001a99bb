//! Makes a graph fit a size, by merging its narrowest frames. The frames that stay keep their exact widths.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::{FlameGraph, Node, Style};

/// This frame holds the weight of merged children, which would otherwise look like the parent's own. It is not used
/// inside a kernel, where a frame's own weight already means that no more detail is known.
pub(super) const NARROW: &str = "[narrow frames]";
/// A folded line ends with at most two weights, as in a diff, each after a space, and a newline.
const LINE_END_BYTES: u64 = 43;
/// inferno writes this many bytes for a frame, besides its name.
const SVG_FRAME_BYTES: u64 = 280;
/// inferno leaves out a frame that is narrower than one part in this many.
const SVG_PARTS: u64 = 10_000;

#[derive(Clone, Copy)]
pub struct GraphLimits {
    pub frames: u64,
    pub folded_bytes: u64,
    pub svg_bytes: u64,
}

impl GraphLimits {
    pub const NONE: Self = Self { frames: u64::MAX, folded_bytes: u64::MAX, svg_bytes: u64::MAX };
    /// An SVG limits the folded size too, because inferno holds the folded lines in memory.
    pub const SVG: Self = Self { frames: 200_000, folded_bytes: 32_000_000, svg_bytes: 9_000_000 };
}

/// Counts frames, folded bytes and SVG bytes. It is signed, because keeping the last child removes a merged line.
type Size = [i128; 3];

/// Computes what each frame adds to the size of a graph.
struct Costs<'a> {
    graph: &'a FlameGraph,
    widths: Vec<u64>,
    /// This is the length of each frame's stack in a folded line.
    stack_bytes: Vec<u64>,
    /// This is the length of each label after XML escaping. The SVG has each name twice.
    xml_bytes: Vec<u64>,
}

impl<'a> Costs<'a> {
    fn of(graph: &'a FlameGraph) -> Self {
        let mut stack_bytes = Vec::<u64>::with_capacity(graph.nodes.len());
        for &(parent, label) in graph.nodes.keys() {
            let parents_bytes = parent.map_or(0, |parent| stack_bytes[parent.index()] + 1);
            stack_bytes.push(parents_bytes + graph.labels.keys()[label.0 as usize].len() as u64);
        }
        let escaped = |name: &String| name.bytes().map(|byte| if b"<>&'\"".contains(&byte) { 6 } else { 1 }).sum();
        Self { graph, widths: graph.widths(), stack_bytes, xml_bytes: graph.labels.keys().map(escaped).collect() }
    }

    /// Returns the size of a frame whose merged children weigh `merged_weight`.
    fn size(&self, frame: usize, merged_weight: u64) -> Size {
        let (label, weight) = self.graph.label_and_weight(frame);
        let line_bytes = self.stack_bytes[frame] + LINE_END_BYTES;
        let in_svg = |width: u64, name_bytes: u64| match width >= (self.graph.total / SVG_PARTS).max(1) {
            true => SVG_FRAME_BYTES + 2 * name_bytes,
            false => 0,
        };
        let (has_merged, narrow_bytes) = (u64::from(merged_weight > 0), NARROW.len() as u64);
        let folded_bytes = u64::from(weight > 0) * line_bytes + has_merged * (line_bytes + 1 + narrow_bytes);
        let svg_bytes = in_svg(self.widths[frame], self.xml_bytes[label]) + in_svg(merged_weight, narrow_bytes);
        [1 + has_merged, folded_bytes, svg_bytes].map(i128::from)
    }
}

impl FlameGraph {
    pub fn within(&self, limits: GraphLimits) -> Cow<'_, Self> {
        self.merge_narrow_frames(limits).map_or(Cow::Borrowed(self), |(merged, _)| Cow::Owned(merged))
    }

    /// Returns the merged graph and the node that received each frame's weight, or `None` if the graph already fits.
    pub fn merge_narrow_frames(&self, limits: GraphLimits) -> Option<(Self, Vec<Node>)> {
        let is_kept = self.widest_that_fit(limits)?;
        let (mut merged, mut labels, mut nodes) = (Self::default(), vec![None; self.labels.len()], Vec::<Node>::new());
        let narrow = merged.label(NARROW, Style::Neutral);
        merged.lines = self.lines.clone();
        for (index, (frame, &(_, label))) in self.frames().zip(self.nodes.keys()).enumerate() {
            let node = match frame.parent {
                parent if is_kept[index] => {
                    let label = labels[label.0 as usize]
                        .get_or_insert_with(|| merged.folded_label(frame.label.folded.into(), frame.label.style));
                    let node = merged.labelled_child(parent.map(|parent| nodes[parent]), *label);
                    self.node_lines.get(index).into_iter().flatten().for_each(|&line| merged.set_line_id(node, line));
                    node
                }
                Some(parent) if !is_kept[parent] || self.is_in_kernel(parent) => nodes[parent],
                parent => merged.labelled_child(parent.map(|parent| nodes[parent]), narrow),
            };
            merged.add_weight(node, frame.weight);
            nodes.push(node);
        }
        Some((merged, nodes))
    }

    /// Tells whether the frame is a kernel or is inside one. The frame of the kernel's file is neither.
    pub(super) fn is_in_kernel(&self, frame: usize) -> bool {
        let is_on_device = |frame| !self.labels[self.label_and_weight(frame).0].suffix().is_empty();
        is_on_device(frame) && self.nodes.keys()[frame].0.is_some_and(|parent| is_on_device(parent.index()))
    }

    /// Tells for each frame whether it is kept. Returns `None` if all frames fit.
    fn widest_that_fit(&self, limits: GraphLimits) -> Option<Vec<bool>> {
        let (costs, most) = (Costs::of(self), [limits.frames, limits.folded_bytes, limits.svg_bytes].map(i128::from));
        let fits = |size: Size| size.iter().zip(most).all(|(&part, most)| part <= most);
        let add = |a: Size, b: Size| std::array::from_fn(|part| a[part] + b[part]);
        if fits((0..self.nodes.len()).map(|frame| costs.size(frame, 0)).fold([0; 3], add)) {
            return None;
        }
        // A parent is at least as wide as its child and comes earlier, so it is always kept first.
        let mut ranked = Vec::from_iter((0..self.nodes.len()).filter(|&frame| costs.widths[frame] > 0));
        ranked.sort_by_key(|&frame| Reverse(costs.widths[frame]));
        let (mut is_kept, mut merged_weights) = (vec![false; self.nodes.len()], vec![0; self.nodes.len()]);
        // The size starts with room for the one frame that holds the merged roots.
        let mut size =
            [1, NARROW.len() as u64 + LINE_END_BYTES, SVG_FRAME_BYTES + 2 * NARROW.len() as u64].map(i128::from);
        for frame in ranked {
            merged_weights[frame] = costs.widths[frame] - self.nodes[frame];
            size = add(size, costs.size(frame, merged_weights[frame]));
            if let Some(parent) = self.nodes.keys()[frame].0.map(Node::index) {
                size = add(size, costs.size(parent, merged_weights[parent]).map(|part| -part));
                merged_weights[parent] -= costs.widths[frame];
                size = add(size, costs.size(parent, merged_weights[parent]));
            }
            if !fits(size) {
                break;
            }
            is_kept[frame] = true;
        }
        Some(is_kept)
    }
}
