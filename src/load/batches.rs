//! Loads a run folder a batch at a time, so that the memory it takes does not depend on the size of the run.

use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;

use super::kernel_code::Namesakes;
use super::progress::Progress;
use super::{Loader, inputs, recording, streamed};
use format::parts::Parts;
use format::reader::Recording;
use format::regular_file;
use format::run::Run;
use profile::{Process, Profile, StreamedTimeline};

/// A batch is handed over once its rows and stacks come to so many.
const BATCH_RECORDS: usize = 60_000;

pub trait BatchSink {
    /// The batches of a run add up to its totals, and have no timelines.
    fn add_batch(&mut self, batch: Profile);

    /// Drops the totals and timelines so far.
    fn start_again(&mut self);

    /// An error ends the loading.
    fn check_deadline(&self) -> Result<()>;

    /// For each process that has steps, if the loading is for the command.
    fn add_timeline(&mut self, process: &Process, timeline: &dyn StreamedTimeline);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Command,
    /// It must not find that it has had a child, so no tool is run. No timeline is read either.
    ProfiledProgram,
}

/// `run` is the one that the caller is part of, whose source is fingerprinted.
///
/// It reaches no importer, so those and SQLite stay out of the library that is loaded into programs.
pub fn load_in_batches(folder: &Path, run: &Run, caller: Caller, sink: &mut impl BatchSink) -> Result<()> {
    let namesakes = load_once(folder, run, caller, Namesakes::default(), sink)?;
    if namesakes.has_come_late {
        sink.start_again();
        load_once(folder, run, caller, namesakes, sink)?;
    }
    Ok(())
}

fn load_once(
    folder: &Path,
    run: &Run,
    caller: Caller,
    namesakes: Namesakes,
    sink: &mut impl BatchSink,
) -> Result<Namesakes> {
    let mut loader = Loader { may_run_tools: caller == Caller::Command, namesakes, ..Loader::default() };
    let folders = [folder];
    let inputs = inputs(&folders)?;
    let total_bytes = || inputs.iter().map(|input| input.item.bytes()).sum();
    let progress = Progress::new(loader.may_run_tools.then(total_bytes));
    for input in &inputs {
        sink.check_deadline()?;
        let outcome = loader.add_in_parts(input.item.path(), run, &progress, sink);
        loader.note_outcome(input, outcome)?;
    }
    sink.add_batch(loader.finish());
    Ok(loader.namesakes)
}

/// The folder may hold someone else's recording: one that they added, or one with a date that kept it from being set
/// aside.
fn is_made_in(run: &Run, path: &Path, recording: &Recording) -> bool {
    // SAFETY: it takes no arguments.
    let user = unsafe { libc::geteuid() };
    recording.process.run_id == run.id && path.symlink_metadata().is_ok_and(|file| file.is_file() && file.uid() == user)
}

impl Loader {
    fn add_in_parts(&mut self, path: &Path, run: &Run, progress: &Progress, sink: &mut impl BatchSink) -> Result<()> {
        let file = regular_file::open(path)?;
        let mut parts = Parts::read(BufReader::with_capacity(1 << 16, progress.watch(&file)), file.metadata()?.len())?;
        let just_made = is_made_in(run, path, parts.outline()).then_some(&parts);
        let Some(symbols) = self.begin_recording(path, parts.outline(), parts.has_totals(), just_made)? else {
            return Ok(());
        };
        if parts.is_large() {
            // Opening them again for the next recording takes little time beside this one's.
            self.close_binaries();
        }
        if self.may_run_tools {
            let process = recording::describe_process(parts.outline());
            streamed::with_timeline(&parts, &file, &symbols, |timeline| sink.add_timeline(&process, timeline));
        }
        let mut is_first = true;
        while let Some(part) = parts.next_part() {
            recording::add(&mut self.profile, part, &symbols)?;
            if let Some(process) = self.profile.processes.last_mut().filter(|_| !std::mem::take(&mut is_first)) {
                process.count = 0;
            }
            let Profile { launches, operators, stacks, .. } = &self.profile;
            if launches.len() + operators.len() + stacks.count() >= BATCH_RECORDS {
                sink.add_batch(self.take_profile());
            }
        }
        Ok(())
    }
}
