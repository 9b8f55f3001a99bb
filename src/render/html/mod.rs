//! Builds a self-contained HTML report. `page/` draws the data from here, which `page/types.d.ts` describes.

mod blocks;
mod columns;
mod file;
mod graph;
mod host;
mod listings;
mod marks;
mod short_names;
mod sources;
mod tree;

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use self::columns::Columns;
use self::short_names::short_names;
pub use self::sources::Source;
use self::sources::Sources;
use self::tree::TreeFrame;
use crate::common::Report;
use crate::json;
use analysis::advice::advice;
use analysis::common::both;
use analysis::diff::Diff;
use analysis::flame_graph::FlameGraph;
use analysis::study::Study;
use analysis::timeline::heat::Grid;
use analysis::views::sliced::SlicedGraph;
use analysis::views::{Frames, View};

pub struct Options {
    /// The page opens with this view and these frames, if the user chose them.
    pub view: Option<View>,
    pub frames: Option<Frames>,
    pub source: Source,
    /// The inputs are quoted for a shell, because the page shows them in commands.
    pub inputs: Vec<String>,
}

pub struct Page {
    data: Value,
    columns: Columns,
    /// These tell the user which source files the page quotes, and which it leaves out.
    pub messages: Vec<String>,
}

impl Page {
    pub fn of(study: &Study, options: &Options) -> Result<Self> {
        let grid = Grid::of(&study.profile);
        let (advice, sliced) = both(|| advice(study), || SlicedGraph::of(study, grid.as_ref()));
        let mut views = sliced.views.iter().map(|layer| layer.view);
        let wanted = options.view.or(study.is_only_sampled.then_some(View::Wall));
        let view = match views.find(|&view| wanted.is_none_or(|chosen| chosen == view)) {
            Some(view) => view,
            // An input that has only the times of iterations still gets a page, with an empty graph.
            None if options.view.is_none() && !study.iterations.is_empty() => View::Time,
            None => {
                let view = wanted.unwrap_or(View::Time);
                view.flame_graph(Frames::All, study).map(|_| view)?
            }
        };

        let (mut columns, mut sources) = (Columns::default(), Sources::new(options.source, &study.profile));
        let nodes = sliced.tree.frames().zip(&sliced.host_frames).map(|(frame, &host)| TreeFrame {
            parent: frame.parent,
            label: frame.label,
            is_users: host.is_none_or(|host| host.is_users()),
            line: frame.line,
            path: host.filter(|host| Sources::shows(host)).and_then(|host| host.path.as_deref()),
        });
        let steps = graph::step_numbers(study, grid.as_ref());
        let mut data = json!({
            "kind": "report",
            "inputs": options.inputs,
            "selection": graph::selection(study),
            "view": view,
            "frames": options.frames,
            "source": options.source,
            "hasSteps": study.has_steps(),
            "isOnlySampled": study.is_only_sampled,
            "sampledProcesses": host::processes(&study.profile),
            "losses": Value::from_iter(study.profile.quality.losses().map(|loss| json!(loss))),
        });
        data["hotLines"] = marks::hot_lines(study, &sliced, view, &mut columns);
        data["adviceRows"] = marks::of_advice(study, advice.as_deref().unwrap_or_default(), &sliced, &mut columns);
        data["tree"] = tree::pack(nodes, &mut columns);
        data["views"] = graph::views(study, &sliced, &steps, &mut columns);
        data["series"] = graph::series(&sliced, &steps, &mut columns);
        data["gilHolders"] = host::gil_holders(&study.profile, &sliced, &mut columns);
        data["heat"] = grid.map(|grid| graph::heat(study, &grid, &mut columns)).into();
        data["steps"] = steps.into();
        data["listings"] = listings::listings(&study.profile, &mut sources);
        data["stallReasons"] = listings::stall_reasons(&study.profile);
        data["pipes"] = listings::pipes(&study.profile);
        data["excerpts"] = sources.excerpts(&sliced.distinct_frames);
        data["blocks"] = blocks::blocks(&study.profile, &mut columns);
        (data["filesRead"], data["filesLeftOut"]) = (sources.paths_read(), sources.left_out());
        // The page has the graph itself, and needs no list of its frames.
        let report = Report { study, view, graph: &FlameGraph::default() };
        data["report"] = json::Document::with_advice(report, || json!(advice)).into();
        data["owners"] = marks::owners(&study.profile, &sliced, &data["report"], &mut columns);
        data["shortNames"] = short_names(&data);
        Ok(Self { data, columns, messages: sources.messages() })
    }

    /// Builds the page of a comparison from its JSON `document`. The diff's graph must have all frames.
    pub(crate) fn of_diff(diff: &Diff, measure: &str, document: Value, frames: Option<Frames>) -> Self {
        let (mut columns, all) = (Columns::default(), diff.graph.frames());
        let nodes = all.iter().map(|frame| TreeFrame {
            parent: frame.parent,
            label: frame.label,
            is_users: diff.users_labels.contains(frame.label.folded),
            line: None,
            path: None,
        });
        let mut data = json!({
            "kind": "diff",
            "frames": frames,
            "measure": measure,
            "isOnHost": diff.is_on_host,
            "before": columns.fractions(all.iter().map(|frame| frame.own.before)),
            "after": columns.fractions(all.iter().map(|frame| frame.own.after)),
        });
        data["tree"] = tree::pack(nodes, &mut columns);
        data["diff"] = document;
        data["shortNames"] = short_names(&data);
        Self { data, columns, messages: Vec::new() }
    }

    pub fn write(&self, output: &mut dyn Write) -> Result<()> {
        file::write(&self.data, &self.columns.bytes, output)
    }
}
