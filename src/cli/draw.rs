//! Draws a run folder's graph, and sums the run up.

use std::path::Path;

use anyhow::Result;

use crate::analysis::study::Study;
use crate::load::load;
use crate::publish;
use crate::recording::folder::RunFolder;
use crate::render::text;

const SUMMARY_ROWS: usize = 5;

/// Returns what to tell the user.
pub(super) fn draw(folder: &Path) -> Vec<String> {
    let mut messages = Vec::new();
    if let Err(error) = summarise_and_draw(folder, &mut messages) {
        messages.push(format!("no flame graph: {error:#}"));
    }
    messages
}

fn summarise_and_draw(folder: &Path, messages: &mut Vec<String>) -> Result<()> {
    let _lock = RunFolder(folder).lock()?;
    let study = Study::whole(load(&[folder])?);
    messages.extend(text::summary(&study, SUMMARY_ROWS));
    messages.push(String::new());
    messages.extend(study.profile.quality.notes.iter().cloned());
    messages.push(format!("wrote {}", publish::draw(folder, &study)?.display()));
    Ok(())
}
