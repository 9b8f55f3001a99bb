//! Folded stacks: one line a stack, root first.

use std::io::{self, Write};

use crate::analysis::children::Children;
use crate::analysis::flame_graph::FlameGraph;

pub fn write(graph: &FlameGraph, output: &mut dyn Write) -> io::Result<()> {
    let labels = Vec::from_iter(graph.labels());
    let weight = |frame| Some(graph.label_and_weight(frame).1).filter(|&weight| weight > 0).map(|it| it.to_string());
    write_tree(&graph.children(), |frame| labels[graph.label_and_weight(frame).0].folded, weight, output)
}

/// Writes a line for each frame that has weights, in sorted order, and holds only one line at a time. Siblings must have
/// different names.
pub(super) fn write_tree<'a>(
    children: &Children,
    name_of: impl Fn(usize) -> &'a str,
    weights_of: impl Fn(usize) -> Option<String>,
    output: &mut dyn Write,
) -> io::Result<()> {
    // A frame's own line and the lines under it go on differently after its name, so a sibling's may come between them.
    let (mut pending, mut line) = (Vec::<(usize, usize, Option<String>)>::new(), String::new());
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
