//! Draws flame graphs for a run folder, and for the program that is being profiled.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::analysis::study::Study;
use crate::analysis::views::{Frames, View};
use crate::capture::guest::log;
use crate::capture::guest::threads::done_within;
use crate::capture::session::{self, Refusal};
use crate::load::{UNFINISHED, load_from_memory, load_without_tools};
use crate::profile::Interval;
use crate::recording::folder::{FOLDED_NAME, RunFolder, SVG_NAME, is_being_written, replace_file};
use crate::render::{Format, Report, folded, pprof, svg};

/// Less the umask, as for any file that a program writes.
const GRAPH_MODE: u32 = 0o666;
const DRAW_PATIENCE: Duration = Duration::from_secs(60);

/// Where the next report begins, if that is after the first launch.
static RESET_UNIX_NS: AtomicU64 = AtomicU64::new(0);

/// Returns the SVG's path. The caller holds the folder's lock.
pub(crate) fn draw(folder: &Path, study: &Study) -> Result<PathBuf> {
    let profile = &study.profile;
    let view = View::for_a_run(profile);
    let mut graph = view.flame_graph(Frames::All, study)?;
    graph.limit_device_detail();
    for (name, contents) in [(FOLDED_NAME, folded::render(&graph)), (SVG_NAME, svg::render(profile, view, &graph)?)] {
        replace_file(&folder.join(name), contents.as_bytes(), GRAPH_MODE)
            .with_context(|| format!("cannot write {name}"))?;
    }
    Ok(folder.join(SVG_NAME))
}

/// For a process that is exiting under a bare preload.
pub fn draw_if_last(folder: &Path) {
    let drawn = || -> Result<()> {
        let _lock = RunFolder(folder).lock()?;
        let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
        let drawn_at = modified(&folder.join(SVG_NAME));
        let finished = || -> Result<Option<Vec<_>>> {
            let recordings = RunFolder(folder).recordings()?;
            Ok(recordings.iter().map(|path| (!is_being_written(path)).then(|| modified(path))).collect())
        };
        let mut due = finished()?.filter(|times| times.iter().any(|&time| time >= drawn_at));
        while let Some(times) = due {
            let study = Study::whole(load_without_tools(folder)?);
            study.profile.quality.notes.iter().for_each(log::once);
            log::info(format_args!("wrote {}", draw(folder, &study)?.display()));
            // A process that gave up waiting for the lock may have come and gone meanwhile.
            due = finished()?.filter(|now| *now != times);
        }
        Ok(())
    };
    // Without a folder there is no recording, and the collector has said why.
    if folder.is_dir()
        && let Err(error) = drawn()
    {
        log::info(format_args!("no flame graph in {}: {error:#}", folder.display()));
    }
}

/// For a program that goes on running. Returns the SVG's path.
pub fn draw_now(folder: &Path) -> Result<PathBuf, Refusal> {
    let failure = format!("no flame graph in {}", folder.display());
    let folder = folder.to_owned();
    let drawn = done_within(DRAW_PATIENCE, move || {
        let _lock = RunFolder(&folder).lock()?;
        let study = Study::whole(load_without_tools(&folder)?);
        if let Err(error) = View::for_a_run(&study.profile).flame_graph(Frames::All, &study) {
            return anyhow::Ok(Err(Refusal::NoData(error.to_string())));
        }
        study.profile.quality.notes.iter().filter(|note| *note != UNFINISHED).for_each(log::once);
        draw(&folder, &study).map(Ok)
    });
    drawn
        .and_then(|drawn| drawn.map_err(|error| format!("{error:#}")))
        .map_err(|cause| Refusal::Io(format!("{failure}: {cause}")))?
}

/// This process's profile since the last `reset`.
pub fn report_now(view: &str, format: &str, reset: bool) -> Result<Vec<u8>, Refusal> {
    let (view, format): (View, Format) = (choice("view", view)?, choice("format", format)?);
    if format == Format::Chrome {
        let reason =
            "the format chrome needs the timeline, which only the run folder has: run `aiflame report` on that";
        return Err(Refusal::InvalidArgument(reason.into()));
    }
    let failed = |error: anyhow::Error| Refusal::Internal(format!("{error:#}"));
    session::with_snapshot(reset, |recording| {
        let now_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64);
        let start_ns = recording.process.start_unix_ns.max(RESET_UNIX_NS.load(Ordering::Relaxed));
        let rendered = done_within(DRAW_PATIENCE, move || {
            let study = Study::whole(load_from_memory(&recording).map_err(failed)?);
            let graph = view.flame_graph(Frames::All, &study).map_err(|error| Refusal::NoData(error.to_string()))?;
            let (report, mut bytes) = (Report { study: &study, view, graph: &graph }, Vec::new());
            match format {
                Format::Pprof => pprof::write(report, Interval::between(start_ns, now_ns), &mut bytes),
                _ => format.write(report, &mut bytes),
            }
            .map_err(failed)?;
            Ok(bytes)
        });
        let bytes = rendered.map_err(|cause| Refusal::Internal(format!("no report: {cause}")))??;
        if reset {
            RESET_UNIX_NS.store(now_ns, Ordering::Relaxed);
        }
        Ok(bytes)
    })
}

fn choice<T: ValueEnum>(what: &str, name: &str) -> Result<T, Refusal> {
    T::from_str(name, true).map_err(|_| {
        let names: Vec<_> = T::value_variants()
            .iter()
            .filter_map(|value| Some(value.to_possible_value()?.get_name().to_owned()))
            .collect();
        Refusal::InvalidArgument(format!("there is no {what} {name:?}; expected one of: {}", names.join(", ")))
    })
}
