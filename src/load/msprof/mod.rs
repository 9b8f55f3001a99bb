//! Imports the exports of Ascend's profilers: msprof, and torch_npu's, which adds the host's side to msprof's.
//!
//! Each form is read into one [`Activity`], which then completes a trace like any other profiler's.

mod activity;
mod cells;
mod communication;
mod database;
mod database_host;
mod events;
mod export;
mod iterations;
mod kernel_table;
mod links;
mod memory;
mod pipes;
mod sqlite;
mod table;
mod task;

use std::path::Path;

use anyhow::{Error, Result, bail};

pub use self::activity::Activity;
use self::export::Kind;
pub use self::export::{Export, exports, rank_beside};
use self::table::Table;
use crate::file::WantsRank;
use crate::file::paths::file_name;
use crate::file::progress::{self, Progress};
use crate::file::source::Source;
use crate::file::unsupported::{Unsupported, redacted};
use crate::trace::records::Trace;
use crate::trace::{self, Import};

/// Returns no imports for a rank that is not wanted.
pub fn load(export: &Export, wants_rank: WantsRank, progress: &Progress) -> Result<Vec<Import>> {
    if export.rank.is_some() && !wants_rank(export.rank) {
        return Ok(Vec::new());
    }
    if let Some(problem) = &export.problem {
        bail!("{problem}");
    }
    let (mut trace, mut activity) = (Trace { rank: export.rank, ..Trace::default() }, Activity::default());
    export.notes.iter().for_each(|note| trace.quality.note(note));
    for (kind, path) in &export.parts {
        let outcome = read(*kind, path, progress, &mut trace, &mut activity);
        // A table beside a timeline and `communication.json` are optional, so an error in them is only a note.
        let is_optional =
            *kind == Kind::Communication || (*kind != Kind::Timeline && export.parts[0].0 == Kind::Timeline);
        let of_part = |error| redacted(error, path).context(file_name(path));
        match outcome.map_err(|error| if *path == export.path { error } else { of_part(error) }) {
            Err(error) if is_optional => {
                trace.quality.damaged_blocks += 1;
                trace.quality.note(format!("in {}, left out {error:#}", file_name(&export.path)));
            }
            outcome => outcome?,
        }
    }
    if !wants_rank(trace.rank) {
        return Ok(Vec::new());
    }
    activity.finish(&mut trace);
    trace::import(trace, &file_name(&export.path), wants_rank)
}

fn read(kind: Kind, path: &Path, progress: &Progress, trace: &mut Trace, activity: &mut Activity) -> Result<()> {
    let (mut file, file_bytes) = progress::open(path, progress)?;
    match kind {
        Kind::Timeline => {
            activity.read_timeline(Source::new(&mut file, file_bytes)?, &file_name(path), &|_| true, trace)?
        }
        Kind::Database => {
            let database = sqlite::Database::open(path, &mut file, file_bytes)?;
            let of_database = |error: Error| {
                if error.is::<Unsupported>() { error } else { error.context("cannot read the database") }
            };
            database::read(&database, trace, activity).map_err(of_database)?
        }
        Kind::Communication => activity.traffic_rows = Some(communication::read(Source::new(&mut file, file_bytes)?)?),
        Kind::Table => {
            let table = Table::open(Source::new(&mut file, file_bytes)?)?;
            if kernel_table::matches_header(&table) {
                activity.kernel_rows.extend(kernel_table::read(table, activity.tasks.is_empty(), trace)?);
            } else if iterations::matches_header(&table) {
                trace.iterations.extend(iterations::read(table)?);
            } else if memory::matches_header(&table) {
                memory::read(table, trace)?;
            } else {
                bail!("{}", table.unsupported_message());
            }
        }
    }
    Ok(())
}
