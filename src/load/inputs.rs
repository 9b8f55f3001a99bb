//! Finds the inputs that a path stands for, and reads each according to its format.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};

use crate::file::WantsRank;
use crate::file::paths::{entries, file_name, may_be_file};
use crate::file::progress::{Progress, open};
use crate::file::source::{Source, unpacked_start};
use crate::file::unsupported::{self, Unsupported};
use crate::msprof::{self, Activity, Export};
use crate::trace::records::Trace;
use crate::trace::{self, Import};
use format::blocks::MAGIC;
use format::folder::{RECORDING_EXTENSION, RunFolder, SAMPLES_EXTENSION, SYMBOLS_EXTENSION};
use format::reader::Recording;
use format::records::Process;
use format::run::NO_LAUNCHES;
use text::shell_word;

/// One input: a file, or the files of one Ascend export.
pub enum Item {
    File(PathBuf),
    Ascend(Export),
}

impl Item {
    pub fn path(&self) -> &Path {
        match self {
            Self::File(path) => path,
            Self::Ascend(export) => &export.path,
        }
    }

    pub fn bytes(&self) -> u64 {
        let bytes = |path: &Path| path.metadata().map_or(0, |file| file.len());
        match self {
            Self::File(path) => bytes(path),
            Self::Ascend(export) => export.parts.iter().map(|(_, path)| bytes(path)).sum(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// The caller needs no timeline, so a recording's is not read.
    Totals,
    Timelines,
}

pub enum Contents {
    Recording(Box<Recording>),
    /// The recording is of an unwanted rank.
    OtherRank(Process),
    /// There is one import for each process of a wanted rank.
    Traces(Vec<Import>),
}

pub struct Input<'a> {
    pub item: Item,
    /// Holds the folder, if the user named that and not the file.
    pub folder: Option<&'a Path>,
    pub is_last_in_folder: bool,
}

pub fn list(paths: &[impl AsRef<Path>]) -> Result<Vec<Input<'_>>> {
    let mut inputs = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        if path.is_dir() {
            let files = of_folder(path).with_context(|| path.display().to_string())?;
            let last = files.len() - 1;
            let input = |(index, item): (_, Item)| Input {
                folder: Some(path).filter(|&path| path != item.path()),
                item,
                is_last_in_folder: index == last,
            };
            inputs.extend(files.into_iter().enumerate().map(input));
        } else {
            inputs.push(Input { item: Item::File(path.into()), folder: None, is_last_in_folder: false });
        }
    }
    Ok(inputs)
}

/// Returns a folder's recordings, or else other profilers' files. Traces beside recordings would repeat the same run.
fn of_folder(folder: &Path) -> Result<Vec<Item>> {
    let recordings = RunFolder(folder).data_files()?;
    if !recordings.is_empty() {
        return Ok(recordings.into_iter().map(Item::File).collect());
    }
    let own = msprof::exports(folder)?;
    if !own.is_empty() {
        return Ok(own.into_iter().map(Item::Ascend).collect());
    }
    let items = traces_and_ranks(folder)?;
    if !items.is_empty() {
        return Ok(items);
    }
    // TensorBoard's log folder has a subfolder for each run, and runs must not be mixed.
    let entries = entries(folder)?;
    if let Some(inner) = entries.iter().find(|inner| traces_and_ranks(inner).is_ok_and(|items| !items.is_empty())) {
        bail!("the folder has no trace of its own. Name one run's folder, such as {}", shell_word(inner.display()));
    }
    if let Some(error) = entries.iter().find_map(|path| Some(unsupported_in_folder(path)?.context(file_name(path)))) {
        return Err(error);
    }
    bail!("the folder has no .{RECORDING_EXTENSION} file and no .json or .json.gz trace: {NO_LAUNCHES}")
}

fn unsupported_in_folder(path: &Path) -> Option<Error> {
    let is_data =
        [".csv", ".db", ".sqlite"].iter().any(|ending| file_name(path).trim_end_matches(".gz").ends_with(ending));
    let read = || read(&Item::File(path.into()), &|_| true, Needs::Totals, &Progress::default()).err();
    unsupported::by_name(path).or_else(|| (is_data && path.is_file()).then(read)?.filter(Error::is::<Unsupported>))
}

/// Returns a folder's JSON traces, and the exports in its subfolders, since Ascend's profilers make one for each rank.
fn traces_and_ranks(folder: &Path) -> io::Result<Vec<Item>> {
    let entries = entries(folder)?;
    let is_json = |path: &&PathBuf| {
        let name = file_name(path).to_ascii_lowercase();
        (name.ends_with(".json") || name.ends_with(".json.gz")) && may_be_file(path)
    };
    let ranks = entries.iter().flat_map(|inner| msprof::exports(inner).unwrap_or_default());
    Ok(entries.iter().filter(is_json).cloned().map(Item::File).chain(ranks.map(Item::Ascend)).collect())
}

pub fn read(item: &Item, wants_rank: WantsRank, needs: Needs, progress: &Progress) -> Result<Contents> {
    let path = match item {
        Item::File(path) => path,
        Item::Ascend(export) => return msprof::load(export, wants_rank, progress).map(Contents::Traces),
    };
    let (mut file, file_bytes) = open(path, progress)?;
    let (start, has_extension) = (file.fill_buf()?, |extension| path.extension().is_some_and(|own| own == extension));
    ensure!(
        !has_extension(SYMBOLS_EXTENSION),
        "this file only holds names for the .{RECORDING_EXTENSION} file beside it; pass that, or the folder"
    );
    if start.starts_with(MAGIC) || has_extension(RECORDING_EXTENSION) || has_extension(SAMPLES_EXTENSION) {
        let recording = match needs {
            Needs::Totals => super::recording::read_totals(path, file, file_bytes)?,
            Needs::Timelines => Recording::read(file, file_bytes)?,
        };
        let is_wanted = recording.process.is_host_sampler() || wants_rank(recording.rank());
        return Ok(if is_wanted {
            Contents::Recording(recording.into())
        } else {
            Contents::OtherRank(recording.process)
        });
    }
    let start = unpacked_start(start);
    if let Some(error) = unsupported::by_name(path).or_else(|| unsupported::by_start(&start)) {
        return Err(error);
    }
    if let Some(export) = Export::of_file(path, &start)? {
        return msprof::load(&export, wants_rank, progress).map(Contents::Traces);
    }
    let (mut trace, mut activity, name) = (Trace::default(), Activity::default(), file_name(path));
    activity.read_timeline(Source::new(&mut file, file_bytes)?, &name, wants_rank, &mut trace)?;
    ensure!(
        !trace.has_several_processes,
        "this export holds several processes, and is for viewers. `--format chrome -o DIR/` writes a file for each"
    );
    trace.rank = trace.rank.or_else(|| trace::rank_in(&name));
    if !trace.unnumbered_devices.is_empty() {
        // unitrace gives the rank in the names of its processes.
        trace.rank = trace.rank.or_else(|| trace.process_names.values().filter_map(|name| trace::rank_in(name)).min());
    }
    if !activity.is_empty() {
        trace.rank = trace.rank.or_else(|| msprof::rank_beside(path));
        activity.finish(&mut trace);
    }
    trace::import(trace, &name, wants_rank).map(Contents::Traces)
}
