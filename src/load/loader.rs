//! Reads the inputs on several threads, and adds each to the profile once.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Error, Result, bail};

use crate::file::WantsRank;
use crate::file::paths::file_name;
use crate::file::progress::Progress;
use crate::file::unsupported::{NoTrace, is_no_trace, redacted};
use crate::inputs::{self, Contents, Input, Needs};
use crate::parallel;
use crate::recording::host_samples::Recorded;
use crate::recording::{self, KernelNames};
use crate::trace::{Imports, replays};
use format::folder::{RunFolder, SYMBOLS_EXTENSION};
use format::parts::Parts;
use format::reader::Recording;
use format::records::ProgramStart;
use format::symbols::Symbols;
use profile::Profile;
use symbols::resolve::{self, Binaries};
use text::shell_word;

/// Threads are limited because each holds one file's events until they are merged.
const MAX_THREADS: usize = 16;
/// Locked folders are limited because each takes a file descriptor.
const MAX_LOCKED_FOLDERS: usize = 256;

pub fn load(paths: &[impl AsRef<Path>]) -> Result<Profile> {
    load_ranks(paths, &|_| true, Needs::Timelines)
}

pub fn load_ranks(paths: &[impl AsRef<Path>], wants_rank: WantsRank, needs: Needs) -> Result<Profile> {
    let mut loader = Loader::new(true);
    let folders = paths.iter().map(AsRef::as_ref).filter(|path| path.is_dir());
    folders.clone().for_each(|folder| RunFolder(folder).await_last_samples());
    let _locks = Vec::from_iter(folders.take(MAX_LOCKED_FOLDERS).map(|folder| RunFolder(folder).pin_recordings()));
    let inputs = inputs::list(paths)?;
    let progress = Progress::with_bar(inputs.iter().map(|input| input.item.bytes()).sum());
    parallel::in_order(
        &inputs,
        std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS)),
        |input| inputs::read(&input.item, wants_rank, needs, &progress),
        |input, contents| loader.add_input(input, contents).inspect_err(|_| progress.cancel()),
    )?;
    let captures = loader.imports.add_captures(&mut loader.profile);
    loader.imports.add_merged(&mut loader.profile);
    loader.imports.note_missing_ranks(&mut loader.profile, wants_rank);
    for (samples, symbols) in std::mem::take(&mut loader.host_samples) {
        recording::host_samples::add(&mut loader.profile, &samples, &symbols, &loader.recorded, wants_rank)?;
    }
    let mut profile = loader.finish();
    replays::infer_operators(&mut profile, &captures)?;
    // In a job of one rank, a collective's operator only copies or scales.
    if loader.imports.world_size != 1 {
        profile.mark_communication_by_launcher();
    }
    Ok(profile)
}

/// Loads a recording that has no file. It starts no child process, because it runs inside a profiled program.
pub fn load_from_memory(recording: &Recording) -> Result<Profile> {
    load_with_symbols(recording, Symbols::default())
}

/// The same for a process's recording and its host samples.
pub fn load_with_samples(recording: Recording, samples: &Recording) -> Result<Profile> {
    let (mut loader, [mut own, mut sampled]) = (Loader::default(), <[Symbols; 2]>::default());
    resolve::complete(&mut own, &recording, &mut loader.binaries);
    resolve::complete(&mut sampled, samples, &mut loader.binaries);
    recording::add(&mut loader.profile, &recording, &own)?;
    let recorded = [Recorded { process: recording.process, index: Some(0) }];
    recording::host_samples::add(&mut loader.profile, samples, &sampled, &recorded, &|_| true)?;
    Ok(loader.finish())
}

pub fn load_with_symbols(recording: &Recording, mut symbols: Symbols) -> Result<Profile> {
    let mut loader = Loader::default();
    resolve::complete(&mut symbols, recording, &mut loader.binaries);
    match recording.process.is_host_sampler() {
        true => recording::host_samples::add(&mut loader.profile, recording, &symbols, &[], &|_| true)?,
        false => recording::add(&mut loader.profile, recording, &symbols)?,
    }
    Ok(loader.finish())
}

#[derive(Default)]
pub struct Loader {
    pub profile: Profile,
    binaries: Binaries,
    pub kernel_names: KernelNames,
    /// This is false inside a profiled program, where the loader starts no child process.
    pub may_run_tools: bool,
    /// Holds the processes that are loaded, so that a recording that is named twice counts once.
    processes: HashSet<(String, u32, u64, bool)>,
    /// Identifies the Python processes so far by run, host, pid and the start of the program.
    python_processes: HashSet<(String, String, u32, u64)>,
    /// These two outlast a batch.
    pub has_added_recording: bool,
    pub has_added_launches: bool,
    recorded: Vec<Recorded>,
    imports: Imports,
    /// These wait for the recordings of their processes.
    host_samples: Vec<(Box<Recording>, Symbols)>,
    /// These two describe the folder that is being read.
    folder_errors: Vec<Error>,
    folder_has_input: bool,
}

impl Loader {
    pub fn new(may_run_tools: bool) -> Self {
        Self { may_run_tools, ..Self::default() }
    }

    fn add_input(&mut self, input: &Input, contents: Result<Contents>) -> Result<()> {
        let path = input.item.path();
        let outcome = contents.and_then(|contents| self.add_contents(path, contents));
        let Some(folder) = input.folder else { return outcome.with_context(|| path.display().to_string()) };
        self.note_file_in_folder(path, outcome);
        if input.is_last_in_folder { self.end_folder(folder) } else { Ok(()) }
    }

    pub fn finish(&mut self) -> Profile {
        self.close_binaries();
        self.take_profile()
    }

    pub fn close_binaries(&mut self) {
        for note in std::mem::take(&mut self.binaries).notes() {
            self.profile.quality.note(note);
        }
    }

    pub fn take_profile(&mut self) -> Profile {
        self.kernel_names.disambiguate(&mut self.profile);
        std::mem::take(&mut self.profile)
    }

    /// In a folder, one unreadable file becomes a note and does not hide the others.
    pub fn note_file_in_folder(&mut self, path: &Path, outcome: Result<()>) {
        self.folder_has_input |= outcome.is_ok();
        self.folder_errors.extend(outcome.err().map(|error| redacted(error, path).context(file_name(path))));
    }

    /// Fails if none of the folder's files could be read.
    pub fn end_folder(&mut self, folder: &Path) -> Result<()> {
        let mut errors = std::mem::take(&mut self.folder_errors);
        errors.sort_by_key(Error::is::<NoTrace>);
        if !std::mem::take(&mut self.folder_has_input) {
            return Err(errors.remove(0).context(folder.display().to_string()));
        }
        for error in errors {
            self.profile.quality.damaged_blocks += u64::from(!is_no_trace(&error));
            self.profile.quality.note(format!("left out {error:#}"));
        }
        Ok(())
    }

    fn add_contents(&mut self, path: &Path, contents: Contents) -> Result<()> {
        match contents {
            Contents::Recording(recording) => {
                if let Some(symbols) = self.begin_recording(path, &recording, !recording.totals.is_empty(), None)? {
                    match recording.process.is_host_sampler() {
                        true => self.host_samples.push((recording, symbols)),
                        false => {
                            let index = Some(self.profile.processes.len());
                            recording::add(&mut self.profile, &recording, &symbols)?;
                            if self.is_continuation(&recording) {
                                index.into_iter().for_each(|index| self.profile.processes[index].count = 0);
                            }
                            self.recorded.push(Recorded { process: recording.process, index });
                        }
                    }
                }
            }
            Contents::OtherRank(process) => self.recorded.push(Recorded { process, index: None }),
            Contents::Traces(imports) => {
                imports.into_iter().for_each(|import| self.imports.add(&mut self.profile, import, &file_name(path)))
            }
        }
        Ok(())
    }

    /// Tells whether the process has an earlier recording, as after a block of the Python module. Ask once for each.
    pub fn is_continuation(&mut self, recording: &Recording) -> bool {
        let process = &recording.process;
        let start = recording.all::<ProgramStart>().next().filter(|_| process.pid != 0 && !process.is_host_sampler());
        start.is_some_and(|(_, start)| {
            !self.python_processes.insert((process.run_id.clone(), process.host.clone(), process.pid, start.unix_ns))
        })
    }

    /// Notes a recording's damage and resolves its addresses. Returns `None` if it is already loaded. `own_run` is
    /// only given for the user's own recording at the end of its run, and only then is source fingerprinted.
    pub fn begin_recording(
        &mut self,
        path: &Path,
        recording: &Recording,
        has_totals: bool,
        own_run: Option<&Parts>,
    ) -> Result<Option<Symbols>> {
        let process = &recording.process;
        if let Some(damage) = &recording.damage
            && !has_totals
        {
            bail!("the file {}, and none of its totals are left", damage.cause);
        }
        if !self.processes.insert((process.host.clone(), process.pid, process.start_unix_ns, process.is_host_sampler()))
        {
            return Ok(None);
        }
        let merged = recording.condensed.iter().flat_map(|condensed| &condensed.latest);
        self.processes.extend(
            merged.map(|&(pid, start_unix_ns)| (process.host.clone(), pid, start_unix_ns, process.is_host_sampler())),
        );
        let symbols_path = path.with_extension(SYMBOLS_EXTENSION);
        let mut symbols = Symbols::load(&symbols_path, process);
        let are_fresh = symbols.is_empty();
        let mut has_grown = resolve::complete(&mut symbols, recording, &mut self.binaries);
        if let Some(parts) = own_run {
            has_grown |= symbols::fingerprints::add_missing(&mut symbols, are_fresh, parts, &mut self.binaries);
        }
        if self.may_run_tools {
            match resolve::disassemble(&mut symbols, recording) {
                Ok(has_added) => has_grown |= has_added,
                Err(error) => self.profile.quality.note(format!("GPU instructions have no mnemonics: {error:#}")),
            }
        } else if !resolve::undisassembled(&symbols, recording).is_empty() {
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
        Ok(Some(symbols))
    }
}
