//! `aiflame report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::{BAD_USAGE, output, tell, timeline};
use crate::analysis::selection::Selection;
use crate::analysis::study::Study;
use crate::analysis::views::{Frames, View};
use crate::load::load_ranks;
use crate::profile::Profile;
use crate::render::tables::Table;
use crate::render::{Format, Report, json};

#[derive(clap::Args)]
pub struct Arguments {
    /// Run folders, recordings, PyTorch profiler traces or folders of those; several are merged
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// What the width of the graph measures
    #[arg(long, value_enum, default_value_t = View::Time)]
    view: View,
    /// Which host frames to show
    #[arg(long, value_enum, default_value_t = Frames::All)]
    frames: Frames,
    /// [default: by the extension of FILE, else text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Print one list of the JSON report whole, as text or CSV: steps, operators.inputs, kernels.shapes...
    #[arg(long, value_name = "NAME", value_parser = Table::named)]
    table: Option<Table>,
    /// Write here instead of to stdout; in the format chrome, DIR/ gets a file for each process
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (file, view) = (arguments.output.as_deref(), arguments.view);
    let format = output::format_for(arguments.format, file, &arguments.paths);
    let format = format.and_then(|format| match (format, &arguments.table) {
        (Format::Text | Format::Csv, _) | (_, None) => Ok(format),
        _ => Err("--table goes with the formats text and csv".into()),
    });
    let Ok(format) = format.inspect_err(|complaint| tell(complaint)) else { return Ok(ExitCode::from(BAD_USAGE)) };

    let study = Study::of(profile(&arguments.paths, &arguments.selection)?, arguments.selection.clone())?;
    if format == Format::Chrome {
        return timeline::write(&study, file).map(|()| ExitCode::SUCCESS);
    }
    let graph = match &arguments.table {
        Some(table) if !table.name.starts_with("view.") => Ok(view.any_graph(arguments.frames, &study)),
        _ => view.flame_graph(arguments.frames, &study),
    };
    if format != Format::Text || file.is_some() || arguments.table.is_some() || graph.is_err() {
        study.profile.quality.notes.iter().for_each(tell);
    }
    let report = Report { study: &study, view, graph: &graph? };
    match &arguments.table {
        Some(table) => {
            let document = json::document(report);
            ensure!(
                !table.rows(&document).is_empty(),
                "there is no data for the table {}. {}",
                table.name,
                table.description
            );
            output::write_to(file, |output| format.write_table(table, &document, output))?
        }
        None => output::write_to(file, |output| format.write(report, output))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Of the chosen ranks.
pub(super) fn profile(paths: &[PathBuf], selection: &Selection) -> Result<Profile> {
    let profile = load_ranks(paths, &|rank| selection.has_rank(rank))?;
    ensure!(!profile.processes.is_empty(), "--rank matches no process. `--table processes` lists their ranks");
    Ok(profile)
}
