//! Keeps a growing flame graph within a fixed number of frames.
//!
//! A frame that is merged early may reappear later, without its earlier weight. So each merge first writes the new
//! weights to a scratch file, and `finish` adds them all up again in the frames that are left.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::limits::{GraphLimits, NARROW};
use super::{FlameGraph, LabelId, Node, Style};

pub struct BoundedGraph {
    graph: FlameGraph,
    kept_frames: u64,
    /// Each frame that survived the latest merge has this much of its weight in the file already.
    saved_weights: Vec<u64>,
    /// The file comes with the size of each [`Delta`] in it. It is unlinked, so even a crash leaves nothing behind.
    scratch: Option<(File, Vec<usize>)>,
}

/// Holds the weights that were added between two merges.
#[derive(Serialize, Deserialize)]
struct Delta {
    label_hashes: Vec<u64>,
    /// Each frame has the distance back to its parent (0 for a root), its label and its weight.
    frames: Vec<(u32, u32, u64)>,
}

impl BoundedGraph {
    pub fn new(kept_frames: u64) -> Self {
        Self { graph: FlameGraph::default(), kept_frames, saved_weights: Vec::new(), scratch: None }
    }

    pub fn total(&self) -> u64 {
        self.graph.total
    }

    /// Lets `add` extend the graph. It must not remove frames or weight.
    pub fn grow(&mut self, scratch_folder: &Path, add: impl FnOnce(FlameGraph) -> FlameGraph) -> io::Result<()> {
        self.graph = add(std::mem::take(&mut self.graph));
        // Merging copies the graph, so it is put off until the graph has doubled.
        if self.graph.nodes.len() as u64 <= 2 * self.kept_frames {
            return Ok(());
        }
        let bytes = postcard::to_allocvec(&self.delta()).map_err(io::Error::other)?;
        let (file, sizes) = match &mut self.scratch {
            Some(scratch) => scratch,
            none => none.insert((tempfile::tempfile_in(scratch_folder)?, Vec::new())),
        };
        file.write_all(&bytes)?;
        sizes.push(bytes.len());
        let limits = GraphLimits { frames: self.kept_frames, ..GraphLimits::NONE };
        if let Some((merged, _)) = self.graph.merge_narrow_frames(limits) {
            self.graph = merged;
        }
        self.saved_weights = self.graph.nodes.values().copied().collect();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<FlameGraph> {
        let Some((mut file, sizes)) = self.scratch.take() else { return Ok(self.graph) };
        let (latest, mut graph) = (self.delta(), self.graph);
        graph.nodes.values_mut().for_each(|weight| *weight = 0);
        graph.total = 0;
        let labels = label_hashes(&graph).zip((0..).map(LabelId)).collect();
        add_again(&mut graph, &labels, latest);
        file.rewind()?;
        for size in sizes {
            let mut bytes = vec![0; size];
            file.read_exact(&mut bytes)?;
            add_again(&mut graph, &labels, postcard::from_bytes(&bytes).map_err(io::Error::other)?);
        }
        Ok(graph)
    }

    fn delta(&self) -> Delta {
        let frames = self.graph.nodes.iter().enumerate().map(|(index, (&(parent, label), &weight))| {
            let distance = parent.map_or(0, |parent| index - parent.index());
            (distance as u32, label.0, weight - self.saved_weights.get(index).unwrap_or(&0))
        });
        Delta { label_hashes: label_hashes(&self.graph).collect(), frames: frames.collect() }
    }
}

fn label_hashes(graph: &FlameGraph) -> impl Iterator<Item = u64> {
    graph.labels.keys().map(|folded| xxh3_64(folded.as_bytes()))
}

fn add_again(graph: &mut FlameGraph, labels_by_hash: &FxHashMap<u64, LabelId>, delta: Delta) {
    let labels = Vec::from_iter(delta.label_hashes.iter().map(|hash| labels_by_hash.get(hash).copied()));
    let narrow = graph.label(NARROW, Style::Neutral);
    // This holds each frame's nearest ancestor that survives in the graph, and whether that is the frame itself.
    let mut places = Vec::<(Option<Node>, bool)>::with_capacity(delta.frames.len());
    for (distance, label, weight) in delta.frames {
        let (parent, has_parent) = if distance == 0 { (None, true) } else { places[places.len() - distance as usize] };
        let label = labels[label as usize].filter(|_| has_parent);
        let own = label.and_then(|label| graph.nodes.get_index_of(&(parent, label))).map(Node::at);
        places.push((own.or(parent), own.is_some()));
        if weight > 0 {
            let node = own.or(parent.filter(|parent| graph.is_in_kernel(parent.index())));
            let node = node.unwrap_or_else(|| graph.labelled_child(parent, narrow));
            graph.add_weight(node, weight);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn widths_by_stack(graph: &FlameGraph) -> std::collections::BTreeMap<String, u64> {
        let mut stacks = Vec::<String>::new();
        for frame in graph.frames() {
            stacks.push(format!("{};{}", frame.parent.map_or("", |parent| &stacks[parent]), frame.label.folded));
        }
        stacks.into_iter().zip(graph.widths()).collect()
    }

    fn with_stack(mut graph: FlameGraph, names: &[String], weight: u64) -> FlameGraph {
        let leaf = names.iter().fold(None, |parent, name| Some(graph.child(parent, name, Style::C)));
        graph.add_weight(leaf.unwrap(), weight);
        graph
    }

    proptest! {
        #[test]
        fn a_frame_that_was_merged_and_comes_back_has_its_whole_width(
            stacks in prop::collection::vec((prop::collection::vec("[abc]", 1..6), 0..1000_u64), 1..100),
            kept_frames in 2..30_u64,
        ) {
            let (mut whole, mut bounded) = (FlameGraph::default(), BoundedGraph::new(kept_frames));
            for (names, weight) in stacks {
                whole = with_stack(whole, &names, weight);
                bounded.grow(&std::env::temp_dir(), |graph| with_stack(graph, &names, weight)).unwrap();
            }
            let (bounded, widths) = (bounded.finish().unwrap(), widths_by_stack(&whole));
            prop_assert!(bounded.total() == whole.total() && bounded.frames().len() as u64 <= 4 * kept_frames + 1);
            for (stack, width) in widths_by_stack(&bounded).into_iter().filter(|(stack, _)| !stack.ends_with(NARROW)) {
                prop_assert_eq!(width, widths[&stack]);
            }
        }
    }
}
