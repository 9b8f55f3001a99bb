//! The process's recording in the run folder. It stays on the thread for files.

use std::io;
use std::path::PathBuf;

use super::Recorder;
use crate::capture::guest::clock::monotonic_ns;
use crate::capture::guest::descriptor::KeptFile;
use crate::capture::guest::shield::lock;
use crate::capture::guest::{log, process};
use crate::capture::settings::{Settings, settings};
use crate::recording::control::Mailbox;
use crate::recording::folder::RunFolder;
use crate::recording::records::Process;
use crate::recording::room::Neighbours;
use crate::recording::run::unix_ns;
use crate::recording::writer::{Changes, Writer};

#[derive(Default)]
pub struct Output {
    folder: PathBuf,
    path: PathBuf,
    writer: Option<Writer<KeptFile>>,
    /// What the user was told, when the writer was given up.
    complaint: Option<String>,
    pub mailbox: Option<Mailbox>,
    written_definition_blocks: usize,
}

/// As of now.
pub fn describe_process() -> Process {
    Process {
        run_id: settings().run.id.clone(),
        host: process::host_name(),
        pid: std::process::id(),
        program: process::program_name(),
        start_unix_ns: unix_ns(),
        start_monotonic_ns: monotonic_ns(),
    }
}

impl Output {
    pub fn create(process: &Process) -> Self {
        let Settings { folder, run, options, .. } = &*settings();
        let path = RunFolder(folder).recording_path(process);
        log::debug(format_args!("recording to {}", path.display()));
        let mut mailbox = None;
        let writer = RunFolder(folder).prepare_for(run).and_then(|lock| {
            let (neighbours, timeline_bytes) = (Neighbours::of(process, &RunFolder(folder)), options.timeline_mb << 20);
            mailbox = Mailbox::create(&path).ok();
            let writer =
                Writer::new(KeptFile::create(path.clone())?, process, neighbours.timeline_bytes(timeline_bytes))?;
            neighbours.make_room(timeline_bytes, &RunFolder(folder), &lock);
            Ok(writer)
        });
        let (complaint, writer) = (writer.as_ref().err().map(complain), writer.ok());
        Self { folder: folder.clone(), path, writer, complaint, mailbox, written_definition_blocks: 0 }
    }

    /// Whether it can take a new window's launches too.
    pub fn is_current(&self) -> bool {
        self.writer.is_some() && self.folder == settings().folder && self.path.exists()
    }

    /// Only at the very end: a program that has deleted its folder may count on its staying away.
    pub fn restore_if_deleted(&self) {
        if let Some(file) = self.writer.as_ref().map(Writer::storage).filter(|file| file.is_deleted())
            && let Err(error) = RunFolder(&self.folder).prepare_for(&settings().run).and_then(|_lock| file.restore())
        {
            complain(&error);
        }
    }

    /// `changes` must have been taken already, so that the definitions hold all that they refer to.
    pub fn write(&mut self, mut changes: Changes, recorder: &Recorder, finished: bool) -> Result<(), String> {
        changes.definitions = lock(&recorder.catalog).blocks_from(self.written_definition_blocks);
        self.written_definition_blocks += changes.definitions.len();
        if let Some(writer) = &mut self.writer
            && (finished || !changes.is_empty())
            && let Err(error) = writer.flush(&changes, unix_ns(), finished)
        {
            (self.writer, self.complaint) = (None, Some(complain(&error)));
        }
        self.complaint.clone().map_or(Ok(()), Err)
    }
}

fn complain(error: &io::Error) -> String {
    let complaint = format!("cannot write the recording in {}: {error}", settings().folder.display());
    log::once(format_args!("{complaint}. The program goes on; AIFLAME_OUTPUT chooses another folder"));
    complaint
}
