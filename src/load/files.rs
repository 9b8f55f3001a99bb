//! Which files a path stands for, and what each holds.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::kineto::{self, Import};
use super::progress::Progress;
use super::{WantsRank, recording};
use crate::recording::blocks::MAGIC;
use crate::recording::folder::{RECORDING_EXTENSION, RunFolder, SYMBOLS_EXTENSION};
use crate::recording::reader::Recording;
use crate::recording::run::NO_LAUNCHES;
use crate::text::shell_word;

const BUFFER_BYTES: usize = 64 << 10;

pub enum Contents {
    Recording(Box<Recording>),
    Trace(Box<Import>),
    UnwantedRank,
}

/// A folder's recordings, or else what may be traces. Beside recordings, those would be exports of the same run.
pub fn of_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let recordings = RunFolder(folder).recordings()?;
    let files = if recordings.is_empty() { json_files(folder)? } else { recordings };
    if files.is_empty() {
        // TensorBoard's log folder has one for each run, and runs are not to be mixed.
        let has_traces = |inner: &PathBuf| json_files(inner).is_ok_and(|files| !files.is_empty());
        if let Some(inner) = entries(folder)?.into_iter().find(has_traces) {
            bail!("the folder has no trace of its own. Name one run's folder, such as {}", shell_word(inner.display()));
        }
        bail!("the folder has no .{RECORDING_EXTENSION} file and no .json or .json.gz trace: {NO_LAUNCHES}");
    }
    Ok(files)
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn json_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = entries(folder)?;
    paths.retain(|path| {
        let name = file_name(path).to_ascii_lowercase();
        // macOS leaves `._NAME` beside each file in an archive.
        !name.starts_with('.') && (name.ends_with(".json") || name.ends_with(".json.gz")) && !path.is_dir()
    });
    Ok(paths)
}

pub fn read(path: &Path, wants_rank: WantsRank, progress: &Progress) -> Result<Contents> {
    let file = File::open(path)?;
    let file_bytes = file.metadata()?.len();
    let mut file = BufReader::with_capacity(BUFFER_BYTES, progress.watch(file));
    let start = file.fill_buf()?;
    let has_extension = |extension| path.extension().is_some_and(|own| own == extension);
    ensure!(!start.is_empty(), "the file is empty");
    ensure!(
        !has_extension(SYMBOLS_EXTENSION),
        "this file only holds names for the .{RECORDING_EXTENSION} file beside it; pass that, or the folder"
    );
    let contents = if start.starts_with(MAGIC) || has_extension(RECORDING_EXTENSION) {
        let recording = Recording::read(file, file_bytes)?;
        wants_rank(recording::describe_process(&recording).rank).then(|| Contents::Recording(recording.into()))
    } else {
        let import = kineto::load(&mut file, file_bytes, &file_name(path), wants_rank)?;
        import.map(|import| Contents::Trace(import.into()))
    };
    Ok(contents.unwrap_or(Contents::UnwantedRank))
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
