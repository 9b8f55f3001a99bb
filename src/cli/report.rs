//! `aiflame report`.

use std::io;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::input::Input;
use super::{BAD_USAGE, output, tell, timeline};
use analysis::kernels::peaks::PeakFlags;
use analysis::study::Study;
use analysis::views::{Frames, View};
use load::Needs;
use render::html::{self, Page, Source};
use render::table::Table;
use render::text::Extent;
use render::{Format, Report, json};
use text::shell_word;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run folders, recordings, PyTorch profiler traces or folders of those; several are merged
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// In text and Markdown, give every table instead of one screen
    #[arg(long, conflicts_with = "table")]
    all: bool,
    /// What the width of the graph measures [default: time, or wall if nothing was launched]
    #[arg(long, value_enum)]
    view: Option<View>,
    /// Which host frames to show [default: all, or user for launches in the format notebook]
    #[arg(long, value_enum)]
    frames: Option<Frames>,
    /// [default: by the extension of FILE, else text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Print one list of the JSON report whole, as text, CSV or JSON: steps, operators.inputs, kernels.shapes...
    #[arg(long, value_name = "NAME", value_parser = Table::named)]
    table: Option<Table>,
    /// Write here instead of to stdout; in the format chrome, DIR/ gets a file for each process
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Look for source in this folder too, even if it is not known to be what ran; may be repeated
    #[arg(long, value_name = "DIR", conflicts_with = "no_source")]
    #[arg(value_parser = PathBufValueParser::new().try_map(real_folder))]
    source: Vec<PathBuf>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    peaks: PeakFlags,
}

fn real_folder(path: PathBuf) -> io::Result<PathBuf> {
    let real = path.canonicalize()?;
    if real.is_dir() { Ok(real) } else { Err(io::ErrorKind::NotADirectory.into()) }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (file, selection) = (arguments.output.as_deref(), &arguments.input.selection);
    let format = output::format_for(arguments.format, file, &arguments.paths);
    let format = format.and_then(|format| match (format, &arguments.table) {
        (Format::Text | Format::Csv | Format::Json, _) | (_, None) => Ok(format),
        _ => Err("--table goes with the formats text, csv and json".into()),
    });
    let Ok(format) = format.inspect_err(|complaint| tell(complaint)) else { return Ok(ExitCode::from(BAD_USAGE)) };
    arguments.input.enforce_limits()?;

    let is_of_totals = matches!(format, Format::Folded | Format::Svg)
        && arguments.view != Some(View::Idle)
        && !selection.needs_timeline();
    let needs = if is_of_totals { Needs::Totals } else { Needs::Timelines };
    let mut profile = arguments.input.load(&arguments.paths, needs)?;
    profile.source_folders.clone_from(&arguments.source);
    let view = arguments.view.unwrap_or(View::default_for(&[&profile]));
    // The process is about to exit, which is quicker than freeing each row.
    let study =
        ManuallyDrop::new(Study { peak_flags: arguments.peaks.clone(), ..Study::of(profile, selection.clone())? });
    if format == Format::Html {
        return write_page(&study, arguments).map(|()| ExitCode::SUCCESS);
    }
    if format == Format::Chrome {
        return timeline::write(&study, file, &arguments.paths).map(|()| ExitCode::SUCCESS);
    }
    // A cell has no room for a framework's inner frames. Without launches, a library's frames may be all that there is.
    let is_brief = format == Format::Notebook && !view.is_of_samples();
    let frames = arguments.frames.unwrap_or(if is_brief { Frames::User } else { Frames::All });
    let graph = match &arguments.table {
        Some(table) if !table.name.starts_with("view.") => Ok(view.possibly_empty_graph(frames, &study)),
        _ => view.flame_graph(frames, &study),
    };
    if !matches!(format, Format::Text | Format::Markdown)
        || file.is_some()
        || arguments.table.is_some()
        || graph.is_err()
    {
        study.profile.quality.notes.iter().for_each(tell);
    }
    let mut graph = graph?;
    if matches!(format, Format::Folded | Format::Pprof) {
        graph = output::fit(|limits| graph.merge_narrow_frames(limits)).map_or(graph, |(merged, _)| merged);
    }
    let report = Report { study: &study, view, graph: &graph };
    match &arguments.table {
        Some(table) => {
            let document = json::document(report);
            let Table { name, description, .. } = table;
            let is_answered = format == Format::Json || !table.rows(&document).is_empty();
            ensure!(is_answered, "there is no data for the table {name}. {description}");
            output::write_to(file, &arguments.paths, |output| format.write_table(table, &document, output))?
        }
        None if format == Format::Json => {
            let write = |output: &mut dyn io::Write| Ok(ManuallyDrop::new(json::Document::of(report)).write(output)?);
            output::write_to(file, &arguments.paths, write)?
        }
        None => {
            output::write_to(file, &arguments.paths, |output| format.write_extent(report, extent(arguments), output))?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn extent(Arguments { all, view, frames, input, .. }: &Arguments) -> Extent {
    match view.is_some() || frames.is_some() || !input.selection.by.is_empty() {
        _ if *all => Extent::All,
        true => Extent::ScreenOfView,
        false => Extent::Screen,
    }
}

fn write_page(study: &Study, arguments: &Arguments) -> Result<()> {
    study.profile.quality.notes.iter().for_each(tell);
    let inputs = arguments.paths.iter().map(|path| shell_word(path.display()));
    let (view, frames, inputs) = (arguments.view, arguments.frames, inputs.collect());
    let source = if arguments.input.no_source { Source::LeftOut } else { Source::FromFiles };
    let page = Page::of(study, &html::Options { view, frames, source, inputs })?;
    output::write_to(arguments.output.as_deref(), &arguments.paths, |output| page.write(output))?;
    page.messages.iter().for_each(tell);
    Ok(())
}
