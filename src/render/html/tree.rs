//! Packs a flame graph's tree into columns.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::columns::Columns;
use analysis::flame_graph::{Label, Style};
use profile::SourceLine;

pub struct TreeFrame<'a> {
    /// The parent has a lower index.
    pub parent: Option<usize>,
    pub label: Label<'a>,
    pub is_users: bool,
    pub line: Option<&'a SourceLine>,
    /// This is set for a host frame whose source the page may show.
    pub path: Option<&'a str>,
}

/// Holds the part of a frame that does not depend on its place in the tree, so that nodes can share it.
#[derive(PartialEq, Eq, Hash)]
struct Entry<'a> {
    name: &'a str,
    kind: &'static str,
    is_users: bool,
    line: Option<(&'a str, u32)>,
    path: Option<&'a str>,
}

pub struct Tree<'a> {
    entries: IndexSet<Entry<'a>, FxBuildHasher>,
    /// Each node has its parent and the index of its entry.
    nodes: Vec<(Option<usize>, usize)>,
}

impl<'a> Tree<'a> {
    pub fn of(frames: impl Iterator<Item = TreeFrame<'a>>) -> Self {
        let mut tree = Self { entries: IndexSet::default(), nodes: Vec::new() };
        for TreeFrame { parent, label, is_users, line, path } in frames {
            let kind = match (label.style, parent.map(|parent| tree.entries[tree.nodes[parent].1].kind)) {
                (Style::Neutral, Some(_)) if label.name() == "-" => "boundary",
                (Style::Neutral, _) => "neutral",
                (Style::KernelSource, Some("boundary")) => "file",
                (Style::KernelSource, Some("file")) => "kernel",
                (Style::KernelSource, _) => "source",
                (Style::Instruction, _) => "instruction",
                (Style::Offset, _) => "offset",
                (Style::Python, _) => "python",
                (Style::Annotation, _) => "annotation",
                (Style::C, _) => "c",
                (Style::Cpp, _) => "cpp",
            };
            let line = line.filter(|line| line.number > 0).map(|line| (&*line.file, line.number));
            let entry = tree.entries.insert_full(Entry { name: label.name(), kind, is_users, line, path }).0;
            tree.nodes.push((parent, entry));
        }
        tree
    }

    pub fn to_json(&self, columns: &mut Columns) -> Value {
        let labels = self.entries.iter().map(|&Entry { name, kind, is_users, line, path }| {
            let (file, line) = line.unzip();
            json!({"name": name, "kind": kind, "isUsers": is_users, "file": file, "line": line, "path": path})
        });
        let parents =
            self.nodes.iter().enumerate().map(|(index, (parent, _))| parent.map_or(0, |parent| index - parent));
        let mut tree = json!({
            "backToParent": columns.amounts(parents.map(|distance| distance as u64)),
            "label": columns.amounts(self.nodes.iter().map(|&(_, entry)| entry as u64)),
        });
        tree["labels"] = labels.collect();
        tree
    }
}
