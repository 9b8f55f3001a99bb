//! Draws a run folder's graph, and summarises the run.

use std::path::Path;

use anyhow::Result;

use analysis::run::summary::RunSummary;
use format::folder::RunFolder;
use format::run::Run;
use publish::Drawing;
use render::text;

const SUMMARY_ROWS: usize = 5;

/// Returns what to tell the user.
pub(super) fn draw(folder: &Path, run: &Run) -> Vec<String> {
    let mut messages = Vec::new();
    if let Err(error) = summarise_and_draw(folder, run, &mut messages) {
        messages.push(format!("no flame graph: {error:#}"));
    }
    messages
}

fn summarise_and_draw(folder: &Path, run: &Run, messages: &mut Vec<String>) -> Result<()> {
    let _lock = RunFolder(folder).lock()?;
    let mut drawing = Drawing::load(folder, run, Some(RunSummary::new(SUMMARY_ROWS)))?;
    messages.extend(drawing.summary.iter().flat_map(text::summary));
    messages.push(String::new());
    messages.extend(drawing.notes.iter().cloned());
    let graph = drawing.take_graph()?;
    messages.push(format!("wrote {}", drawing.write(graph)?.display()));
    Ok(())
}
