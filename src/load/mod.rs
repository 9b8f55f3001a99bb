//! Turns run folders, recordings and other profilers' exports into one [`Profile`].

mod backward_stacks;
mod collectives;
mod estimates;
mod files;
mod host_stacks;
mod json;
mod kernel_code;
mod kineto;
mod limits;
mod msprof;
mod operators;
mod parallel;
mod progress;
mod ranges;
mod recording;
mod rows;
mod source;
mod steps;
mod sycl;
mod timeline;
mod trace;
mod unfinished;

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Error, Result, bail};

use self::files::{Contents, Item, file_name};
use self::json::NoTrace;
use self::progress::Progress;
pub use self::recording::UNFINISHED;
use self::trace::Imports;
use crate::profile::Profile;
use crate::recording::folder::SYMBOLS_EXTENSION;
use crate::recording::reader::Recording;
use crate::symbols::store::{Binaries, Symbols};
use crate::text::shell_word;

/// Each holds a file's events until they are merged.
const MAX_THREADS: usize = 16;

type WantsRank<'a> = &'a (dyn Fn(Option<u32>) -> bool + Sync);
type Reader = fn(&Item, WantsRank, &Progress) -> Result<Contents>;

pub fn load(paths: &[impl AsRef<Path>]) -> Result<Profile> {
    load_ranks(paths, &|_| true)
}

pub fn load_ranks(paths: &[impl AsRef<Path>], wants_rank: WantsRank) -> Result<Profile> {
    Loader { may_run_tools: true, ..Loader::default() }.load(paths, files::read, wants_rank)
}

/// For use inside a profiled program, which must not find that it has had a child. It reads no timeline.
pub fn load_without_tools(folder: &Path) -> Result<Profile> {
    Loader::default().load(&[folder], files::read_recording, &|_| true)
}

/// For a recording that has no file. It runs no tool either.
pub fn load_from_memory(recording: &Recording) -> Result<Profile> {
    load_with_symbols(recording, Symbols::default())
}

pub(crate) fn load_with_symbols(recording: &Recording, mut symbols: Symbols) -> Result<Profile> {
    let mut loader = Loader::default();
    symbols.complete(recording, &mut loader.binaries);
    recording::add(&mut loader.profile, recording, &symbols)?;
    Ok(loader.finish())
}

struct Input<'a> {
    item: Item,
    /// If that was named, and not the file.
    folder: Option<&'a Path>,
    is_folders_last: bool,
}

fn inputs(paths: &[impl AsRef<Path>]) -> Result<Vec<Input<'_>>> {
    let mut inputs = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        if path.is_dir() {
            let files = files::of_folder(path).with_context(|| path.display().to_string())?;
            let last = files.len() - 1;
            let input = |(index, item): (_, Item)| Input {
                folder: Some(path).filter(|&path| path != item.path()),
                item,
                is_folders_last: index == last,
            };
            inputs.extend(files.into_iter().enumerate().map(input));
        } else {
            inputs.push(Input { item: Item::File(path.into()), folder: None, is_folders_last: false });
        }
    }
    Ok(inputs)
}

#[derive(Default)]
struct Loader {
    profile: Profile,
    binaries: Binaries,
    /// Inside a profiled program it starts no thread and draws no bar either.
    may_run_tools: bool,
    /// A recording that is named twice, or by its folder too, counts once.
    processes: HashSet<(String, u32, u64)>,
    imports: Imports,
    /// Of the folder that is being read.
    folder_errors: Vec<Error>,
    folder_has_input: bool,
}

impl Loader {
    fn load(mut self, paths: &[impl AsRef<Path>], read: Reader, wants_rank: WantsRank) -> Result<Profile> {
        let inputs = inputs(paths)?;
        let total_bytes = || inputs.iter().map(|input| input.item.bytes()).sum();
        let progress = Progress::new(self.may_run_tools.then(total_bytes));
        let cores = self.may_run_tools.then(std::thread::available_parallelism).and_then(Result::ok);
        parallel::in_order(
            &inputs,
            cores.map_or(1, |cores| cores.get().min(MAX_THREADS)),
            |input| read(&input.item, wants_rank, &progress),
            |input, contents| self.add_input(input, contents).inspect_err(|_| progress.cancel()),
        )?;
        self.imports.note_missing_ranks(&mut self.profile, wants_rank);
        Ok(self.finish())
    }

    fn finish(mut self) -> Profile {
        for complaint in self.binaries.complaints() {
            self.profile.quality.note(complaint);
        }
        kernel_code::tell_namesakes_apart(&mut self.profile);
        self.profile
    }

    /// In a folder, one process's unreadable file does not hide those of the others.
    fn add_input(&mut self, input: &Input, contents: Result<Contents>) -> Result<()> {
        let path = input.item.path();
        let outcome = contents.and_then(|contents| self.add_contents(path, contents));
        let Some(folder) = input.folder else { return outcome.with_context(|| path.display().to_string()) };
        self.folder_has_input |= outcome.is_ok();
        self.folder_errors.extend(outcome.err().map(|error| files::unquoted(error, path).context(file_name(path))));
        if input.is_folders_last { self.end_folder().with_context(|| folder.display().to_string()) } else { Ok(()) }
    }

    fn end_folder(&mut self) -> Result<()> {
        let mut errors = std::mem::take(&mut self.folder_errors);
        errors.sort_by_key(Error::is::<NoTrace>);
        if !std::mem::take(&mut self.folder_has_input) {
            return Err(errors.remove(0));
        }
        for error in errors {
            self.profile.quality.damaged_blocks += u64::from(!error.is::<NoTrace>());
            self.profile.quality.note(format!("left out {error:#}"));
        }
        Ok(())
    }

    fn add_contents(&mut self, path: &Path, contents: Contents) -> Result<()> {
        match contents {
            Contents::Recording(recording) if self.may_run_tools => self.add_recording(path, &recording)?,
            Contents::Recording(recording) => self.add_recording(path, &recording.without_timeline())?,
            Contents::Trace(import) => self.imports.add(&mut self.profile, *import, &file_name(path)),
            Contents::UnwantedRank => {}
        }
        Ok(())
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
