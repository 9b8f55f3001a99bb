//! Loads a run folder in batches, so that its memory use does not depend on the size of the run.

use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::file::progress::Progress;
use crate::loader::Loader;
use crate::recording::{self, streamed};
use format::folder::{RECORDING_EXTENSION, RunFolder};
use format::parts::Parts;
use format::reader::Recording;
use format::regular_file;
use format::run::{NO_LAUNCHES, Run};
use profile::{Process, Profile, StreamedTimeline};

/// A batch goes to the sink when it has this many rows and stacks.
const BATCH_RECORDS: usize = 60_000;

pub trait BatchSink {
    /// Receives a batch. The batches of a run add up to its totals, and have no timelines.
    fn add_batch(&mut self, batch: Profile);

    /// Drops the totals and timelines so far.
    fn start_again(&mut self);

    /// Returns an error to end the loading.
    fn check_deadline(&self) -> Result<()>;

    /// Receives the timeline of each process that has steps, if the caller is [`Caller::COMMAND`].
    fn add_timeline(&mut self, process: &Process, timeline: &dyn StreamedTimeline);
}

#[derive(Clone, Copy)]
pub struct Caller {
    may_run_tools: bool,
    progress: fn(&[PathBuf]) -> Progress,
}

impl Caller {
    pub const COMMAND: Self = Self {
        may_run_tools: true,
        progress: |paths| Progress::with_bar(paths.iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum()),
    };
    /// The program must not see a child process of ours, so no tool is run. No timeline is read either.
    pub const PROFILED_PROGRAM: Self = Self { may_run_tools: false, progress: |_| Progress::default() };
}

/// Loads the recordings of a folder. Only those of `run`, the caller's own, get their source fingerprinted.
///
/// This calls no importer, so the importers and SQLite stay out of the library that is loaded into programs.
pub fn load_in_batches(folder: &Path, run: &Run, caller: Caller, sink: &mut impl BatchSink) -> Result<()> {
    let mut first = Loader::new(caller.may_run_tools);
    first.add_run_folder(folder, run, caller, sink)?;
    if first.kernel_names.needs_reload {
        sink.start_again();
        let mut second = Loader::new(caller.may_run_tools);
        second.kernel_names = first.kernel_names;
        second.add_run_folder(folder, run, caller, sink)?;
    }
    Ok(())
}

/// Returns whether the user's own run wrote the recording. Someone else may have put theirs in the folder.
fn is_made_in(run: &Run, path: &Path, recording: &Recording) -> bool {
    // SAFETY: `geteuid` takes no arguments and cannot fail.
    let user = unsafe { libc::geteuid() };
    recording.process.run_id == run.id && path.symlink_metadata().is_ok_and(|file| file.is_file() && file.uid() == user)
}

impl Loader {
    fn add_run_folder(&mut self, folder: &Path, run: &Run, caller: Caller, sink: &mut impl BatchSink) -> Result<()> {
        let name = folder.display();
        let paths = RunFolder(folder).data_files().with_context(|| name.to_string())?;
        ensure!(!paths.is_empty(), "{name}: the folder has no .{RECORDING_EXTENSION} file: {NO_LAUNCHES}");
        let progress = (caller.progress)(&paths);
        for path in &paths {
            sink.check_deadline()?;
            let outcome = self.add_in_parts(path, run, &progress, sink);
            self.note_file_in_folder(path, outcome);
        }
        self.end_folder(folder)?;
        sink.add_batch(self.finish());
        Ok(())
    }

    fn add_in_parts(&mut self, path: &Path, run: &Run, progress: &Progress, sink: &mut impl BatchSink) -> Result<()> {
        let file = regular_file::open(path)?;
        let mut parts = Parts::read(BufReader::with_capacity(1 << 16, progress.watch(&file)), file.metadata()?.len())?;
        let is_of_samples = parts.outline().process.is_host_sampler();
        // The recordings come first. A run that has launches shows no samples at its end, so only their names are saved.
        // Even that would hold up a program's own exit.
        let is_unshown = is_of_samples && self.has_added_launches;
        if is_unshown {
            recording::add_losses(&mut self.profile.quality, parts.outline());
            if !self.may_run_tools {
                return Ok(());
            }
        }
        let own_run = is_made_in(run, path, parts.outline()).then_some(&parts);
        let Some(symbols) = self.begin_recording(path, parts.outline(), parts.has_totals(), own_run)? else {
            return Ok(());
        };
        if parts.is_large() {
            // This frees memory. Opening the binaries again takes little time compared with loading a large recording.
            self.close_binaries();
        }
        if is_unshown {
            return Ok(());
        }
        if self.may_run_tools && !is_of_samples {
            let process = recording::describe_process(parts.outline());
            streamed::with_timeline(&parts, &file, &symbols, |timeline| sink.add_timeline(&process, timeline));
        }
        let mut is_first = !self.is_continuation(parts.outline());
        while let Some(part) = parts.next_part() {
            let known = self.profile.processes.len();
            match is_of_samples {
                true => recording::host_samples::add(&mut self.profile, part, &symbols, &[], &|_| true)?,
                false => recording::add(&mut self.profile, part, &symbols)?,
            }
            if !std::mem::take(&mut is_first) || (is_of_samples && self.has_added_recording) {
                self.profile.processes[known..].iter_mut().for_each(|process| process.count = 0);
            }
            self.has_added_recording |= !is_of_samples;
            let Profile { launches, operators, sampled, stacks, .. } = &self.profile;
            self.has_added_launches |= !launches.is_empty();
            if launches.len() + operators.len() + sampled.len() + stacks.count() >= BATCH_RECORDS {
                sink.add_batch(self.take_profile());
            }
        }
        Ok(())
    }
}
