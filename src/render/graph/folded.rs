//! Writes folded stacks: one line for each stack, with the root first.

use std::io::{self, Write};

use analysis::flame_graph::{Children, FlameGraph};
use profile::Scaling;

/// The format has no comments, so scaled weights get a root frame that says so.
pub fn write(graph: &FlameGraph, scaling: Option<Scaling>, output: &mut dyn Write) -> io::Result<()> {
    let labels = Vec::from_iter(graph.labels());
    let weight = |frame| Some(graph.label_and_weight(frame).1).filter(|&weight| weight > 0).map(|it| it.to_string());
    let root = scaling.map_or(String::new(), |scaling| format!("[{}];", scaling.label()));
    write_under(root, &graph.children(), |frame| labels[graph.label_and_weight(frame).0].folded, weight, output)
}

/// Writes a line for each frame that has weights, in sorted order, and holds only one line in memory at a time.
/// Siblings must have different names.
pub(crate) fn write_tree<'a>(
    children: &Children,
    name_of: impl Fn(usize) -> &'a str,
    weights_of: impl Fn(usize) -> Option<String>,
    output: &mut dyn Write,
) -> io::Result<()> {
    write_under(String::new(), children, name_of, weights_of, output)
}

fn write_under<'a>(
    mut line: String,
    children: &Children,
    name_of: impl Fn(usize) -> &'a str,
    weights_of: impl Fn(usize) -> Option<String>,
    output: &mut dyn Write,
) -> io::Result<()> {
    // A frame's own line continues with a space and its children's with `;`, so a sibling can sort between them.
    let mut pending = Vec::<(usize, usize, Option<String>)>::new();
    let mut parent = None;
    loop {
        let first = pending.len();
        for child in children.under(parent) {
            pending.extend(weights_of(child).map(|weights| (child, line.len(), Some(format!(" {weights}")))));
            pending.extend(children.under(Some(child)).next().map(|_| (child, line.len(), None)));
        }
        pending[first..].sort_unstable_by(|(a, _, a_end), (b, _, b_end)| {
            let (a, b, a_end, b_end) = (name_of(*a), name_of(*b), a_end.as_deref(), b_end.as_deref());
            let shared = a.len().min(b.len());
            let (a, b) = (a.as_bytes().split_at(shared), b.as_bytes().split_at(shared));
            let (a_end, b_end) = (a_end.unwrap_or(";").as_bytes(), b_end.unwrap_or(";").as_bytes());
            b.0.cmp(a.0).then_with(|| b.1.iter().chain(b_end).cmp(a.1.iter().chain(a_end)))
        });
        parent = loop {
            let Some((frame, stack_bytes, end)) = pending.pop() else { return Ok(()) };
            line.truncate(stack_bytes);
            line.extend([name_of(frame), end.as_deref().unwrap_or(";")]);
            if end.is_none() {
                break Some(frame);
            }
            line.push('\n');
            output.write_all(line.as_bytes())?;
        };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use analysis::flame_graph::Style;
    use analysis::flame_graph::limits::GraphLimits;

    const NARROW: &str = "[narrow frames]";

    fn widths_by_stack(graph: &FlameGraph) -> BTreeMap<String, u64> {
        let mut stacks = Vec::<String>::new();
        for frame in graph.frames() {
            stacks.push(format!("{};{}", frame.parent.map_or("", |parent| &stacks[parent]), frame.label.folded));
        }
        stacks.into_iter().zip(graph.widths()).collect()
    }

    fn text(graph: &FlameGraph) -> String {
        let mut bytes = Vec::new();
        write(graph, None, &mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    proptest! {
        #[test]
        fn a_merged_graph_fits_and_its_frames_keep_their_widths(
            stacks in prop::collection::vec((prop::collection::vec("[ab][ !1<]?", 1..8), 0..1000_u64), 1..60),
            folded_bytes in 60..3000_u64,
        ) {
            let mut graph = FlameGraph::default();
            for (names, weight) in stacks {
                let leaf = names.iter().fold(None, |parent, name| Some(graph.child(parent, name, Style::C)));
                graph.add_weight(leaf.unwrap(), weight);
            }
            let merged = graph.within(GraphLimits { folded_bytes, ..GraphLimits::NONE });
            prop_assert!(text(&merged).len() as u64 <= folded_bytes && text(&graph).lines().is_sorted());
            let weights = text(&merged).lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum::<u64>();
            prop_assert_eq!(weights, graph.total());
            let (whole, kept) = (widths_by_stack(&graph), widths_by_stack(&merged));
            prop_assert!(kept.iter().all(|(stack, width)| stack.ends_with(NARROW) || whole[stack] == *width));
            let narrowest_kept = kept.iter().filter(|(stack, _)| !stack.ends_with(NARROW)).map(|(_, width)| width).min();
            let widest_merged = whole.iter().filter(|(stack, _)| !kept.contains_key(*stack)).map(|(_, width)| width).max();
            prop_assert!(narrowest_kept.is_none() || widest_merged <= narrowest_kept);
        }
    }

    #[test]
    fn frames_inside_a_kernel_merge_into_their_parents() {
        let mut graph = FlameGraph::default();
        let file = graph.child(None, "a.cu", Style::KernelSource);
        let kernel = graph.child(Some(file), "gemm", Style::KernelSource);
        for (name, weight) in [("FMA", 90), ("LDG", 7), ("STG", 2), ("BRA", 1), ("NOP", 1)] {
            let instruction = graph.child(Some(kernel), name, Style::Instruction);
            graph.add_weight(instruction, weight);
        }
        let merged = graph.within(GraphLimits { frames: 5, ..GraphLimits::NONE });
        assert_eq!(text(&merged), "a.cu_[G];gemm_[G] 11\na.cu_[G];gemm_[G];FMA_[g] 90\n");
    }
}
