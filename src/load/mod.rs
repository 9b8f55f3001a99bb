//! Turns run folders, recordings and other profilers' exports into one [`Profile`].

mod estimates;
mod host_stacks;
mod kernel_code;
mod kineto;
mod operators;
mod recording;
mod rows;
mod steps;
mod sycl;
mod timeline;

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, bail};
use flate2::bufread::MultiGzDecoder;

pub use self::recording::UNFINISHED;
use crate::profile::{Process, Profile};
use crate::recording::blocks::MAGIC;
use crate::recording::folder::{RECORDING_EXTENSION, RunFolder, SYMBOLS_EXTENSION};
use crate::recording::reader::Recording;
use crate::recording::run::NO_LAUNCHES;
use crate::symbols::store::{Binaries, Symbols};
use crate::text::shell_word;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub fn load(paths: &[impl AsRef<Path>]) -> Result<Profile> {
    load_with(Loader { may_run_tools: true, ..Loader::default() }, paths)
}

/// Only the processes that are `wanted`.
pub fn load_where(paths: &[impl AsRef<Path>], _wanted: &(dyn Fn(&Process) -> bool + Sync)) -> Result<Profile> {
    load(paths)
}

/// For use inside a profiled program, which must not find that it has had a child. It reads no timeline.
pub fn load_without_tools(folder: &Path) -> Result<Profile> {
    load_with(Loader::default(), &[folder])
}

/// For a recording that has no file. It runs no tool either.
pub fn load_from_memory(recording: &Recording) -> Result<Profile> {
    let (mut loader, mut symbols) = (Loader::default(), Symbols::default());
    symbols.complete(recording, &mut loader.binaries);
    recording::add(&mut loader.profile, recording, &symbols)?;
    Ok(loader.finish())
}

fn load_with(mut loader: Loader, paths: &[impl AsRef<Path>]) -> Result<Profile> {
    for path in paths.iter().map(AsRef::as_ref) {
        if path.is_dir() { loader.add_folder(path) } else { loader.add_file(path) }
            .with_context(|| path.display().to_string())?;
    }
    Ok(loader.finish())
}

#[derive(Default)]
struct Loader {
    profile: Profile,
    binaries: Binaries,
    may_run_tools: bool,
    /// A recording that is named twice, or by its folder too, counts once.
    processes: HashSet<(String, u32, u64)>,
}

impl Loader {
    fn finish(mut self) -> Profile {
        for complaint in self.binaries.complaints() {
            self.profile.quality.note(complaint);
        }
        kernel_code::tell_namesakes_apart(&mut self.profile);
        self.profile
    }

    /// One process's unreadable recording does not hide those of the others.
    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let recordings = RunFolder(folder).recordings()?;
        if recordings.is_empty() {
            bail!("the folder has no .{RECORDING_EXTENSION} file: {NO_LAUNCHES}");
        }
        let add = |path: &Path| self.add_file(path).with_context(|| file_name(path)).err();
        let mut errors: Vec<_> = recordings.iter().map(AsRef::as_ref).filter_map(add).collect();
        if errors.len() == recordings.len() {
            return Err(errors.remove(0));
        }
        for error in errors {
            self.profile.quality.damaged_blocks += 1;
            self.profile.quality.note(format!("left out {error:#}"));
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let file = File::open(path)?;
        let file_bytes = file.metadata()?.len();
        let mut file = BufReader::new(file);
        let start = file.fill_buf()?;
        if start.is_empty() {
            bail!("the file is empty");
        } else if path.extension().is_some_and(|extension| extension == SYMBOLS_EXTENSION) {
            bail!("this file only holds names for the .{RECORDING_EXTENSION} file beside it; pass that, or the folder");
        } else if start.starts_with(MAGIC) || path.extension().is_some_and(|extension| extension == RECORDING_EXTENSION)
        {
            let recording = Recording::read(file, file_bytes)?;
            self.add_recording(path, &if self.may_run_tools { recording } else { recording.without_timeline() })
        } else if start.starts_with(GZIP_MAGIC) {
            kineto::add(&mut self.profile, MultiGzDecoder::new(file), &file_name(path))
        } else {
            kineto::add(&mut self.profile, file, &file_name(path))
        }
    }

    fn add_recording(&mut self, path: &Path, recording: &Recording) -> Result<()> {
        let process = &recording.process;
        if let Some(damage) = &recording.damage
            && recording.totals.is_empty()
        {
            bail!("the file {}, and none of its totals are left", damage.cause);
        }
        if !self.processes.insert((process.host.clone(), process.pid, process.start_unix_ns)) {
            return Ok(());
        }
        let symbols_path = path.with_extension(SYMBOLS_EXTENSION);
        let mut symbols = Symbols::load(&symbols_path, process);
        let mut has_grown = symbols.complete(recording, &mut self.binaries);
        if self.may_run_tools {
            match symbols.disassemble(recording) {
                Ok(has_added) => has_grown |= has_added,
                Err(error) => self.profile.quality.note(format!("GPU instructions have no mnemonics: {error:#}")),
            }
        } else if !symbols.undisassembled(recording).is_empty() {
            let folder = shell_word(path.parent().unwrap_or(path).display());
            self.profile.quality.note(format!(
                "mnemonics need nvdisasm, which is not started from inside a program. For them, run: \
                 aiflame report {folder} -o flamegraph.svg"
            ));
        }
        if has_grown && let Err(error) = symbols.save(&symbols_path, process) {
            let note =
                format!("cannot save names beside the recording, so it still needs its binaries: {}", error.kind());
            self.profile.quality.note(note);
        }
        if let Some(damage) = &recording.damage {
            self.profile.quality.damaged_blocks += damage.blocks;
            self.profile.quality.note(format!("{} {}; only its intact part is shown", file_name(path), damage.cause));
        }
        recording::add(&mut self.profile, recording, &symbols)
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
