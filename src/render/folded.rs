//! Folded stacks: one line a stack, root first.

use crate::analysis::flame_graph::{FlameGraph, Label};

pub fn render(graph: &FlameGraph) -> String {
    lines(graph, |label| label.folded.to_owned()).into_iter().map(|line| line + "\n").collect()
}

/// Sorted, with each frame spelled by `spell`.
pub(super) fn lines(graph: &FlameGraph, spell: impl Fn(Label) -> String) -> Vec<String> {
    let names: Vec<_> = graph.labels().map(spell).collect();
    let line = |(labels, weight): (Vec<usize>, u64)| {
        format!("{} {weight}", labels.into_iter().map(|label| &*names[label]).collect::<Vec<_>>().join(";"))
    };
    let mut lines: Vec<_> = graph.stacks().map(line).collect();
    lines.sort_unstable();
    lines
}
