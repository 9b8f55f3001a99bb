//! `aiflame start` and `aiflame stop`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::conclusion::draw;
use super::tell;
use format::control::{self, Command};
use format::folder::{RunFolder, is_being_written};
use format::reader::Head;
use format::run::Run;
use load::UNFINISHED;

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Arguments {
    /// The run folder of the running processes
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Arguments { folder }: &Arguments, command: Command) -> Result<ExitCode> {
    // Under the folder's lock no process is halfway through creating its files.
    let listed = RunFolder(folder).recordings().and_then(|recordings| match recordings.is_empty() {
        true => Ok(recordings),
        false => RunFolder(folder).lock().and_then(|_lock| RunFolder(folder).recordings()),
    });
    let purpose = "which a process creates when it first uses a device, for its owner to control";
    let mut live = listed.with_context(|| format!("cannot read {}, {purpose}", folder.display()))?;
    live.retain(|recording| is_being_written(recording));
    ensure!(
        !live.is_empty(),
        "no running process has {} as its run folder; one appears there when it first uses a device",
        folder.display()
    );
    // The drawing fingerprints source files only for its own run, so it takes the run of the live processes.
    let mut run = Run::begin(None);
    if let Ok(head) = Head::read(&live[0]) {
        run.id = head.process.run_id;
    }
    for recording in &live {
        control::send(recording, command).with_context(|| {
            format!("cannot reach the process of {}; only its owner can control it", recording.display())
        })?;
    }

    let (processes, deadline) = (live.len(), Instant::now() + TIMEOUT);
    while !live.is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
        live.retain(|recording| !control::is_acknowledged(recording) && is_being_written(recording));
    }
    ensure!(
        live.is_empty(),
        "{} of {processes} processes did not answer within {TIMEOUT:?}; they will {} when they run again",
        live.len(),
        command.word()
    );
    let processes = format!("{processes} {}", if processes == 1 { "process" } else { "processes" });
    match command {
        Command::Start => tell(format_args!("started {processes}")),
        Command::Stop => {
            tell(format_args!("stopped {processes}"));
            draw(folder, &run).iter().filter(|message| *message != UNFINISHED).for_each(tell);
        }
    }
    Ok(ExitCode::SUCCESS)
}
