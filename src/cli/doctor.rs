//! `aiflame doctor`. It profiles a small kernel on each device, so what it says is what a run would get.

use std::io::{Read, Seek, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::library::{find_library, preload};
use super::probes::{self, Ability};
use capture::recorder::options::{OUTPUT_VARIABLE, Options};
use format::run::{RUN_VARIABLE, Run};
use load::load;
use profile::{InstructionSamples, Profile};
use text::printable;

/// Each has its title, and the name of its probe.
const RUNTIMES: [(&str, &str); 6] = [
    ("Python", "python"),
    ("CPU", "cpu"),
    ("OpenCL", "opencl"),
    ("Level Zero", "level-zero"),
    ("CUDA", "cuda"),
    ("Ascend", "ascend"),
];
const TIMEOUT: Duration = Duration::from_secs(60);
/// They choose a stretch of the user's program, and would leave the probe out.
const WINDOW_VARIABLES: [&str; 3] = ["AIFLAME_START", "AIFLAME_DELAY", "AIFLAME_DURATION"];
const NO_LAYERS: &str = "the loader did not load aiflame, so it has no layers. Install ocl-icd 2.3 or later";
const NO_STALL_EVENTS: &str = "stall reasons need the perf events stalled-cycles-frontend or stalled-cycles-backend, which \
    this processor or virtual machine does not offer";
const NO_SCRATCH: &str = "cannot make temporary files for the probes; TMPDIR chooses where";
const NO_SAMPLER: &str = "kernels on this device are timed, but aiflame has no way to sample them";

pub fn run() -> Result<ExitCode> {
    if let Ok(task) = std::env::var(probes::TASK_VARIABLE) {
        return probes::run(&task).map(|()| ExitCode::SUCCESS);
    }
    let library = find_library()?;
    tempfile::tempfile().context(NO_SCRATCH)?;
    say(&format!("aiflame {}, with {}", env!("CARGO_PKG_VERSION"), library.display()));
    for (title, runtime) in RUNTIMES {
        say("");
        say(title);
        match output_of(probe(runtime)?) {
            Err(error) => say(&format!("  not available: {error:#}")),
            Ok((names, _)) => {
                for (index, name) in names.lines().enumerate() {
                    say(&format!("  {name}"));
                    let findings =
                        examine(runtime, index, &library).unwrap_or_else(|error| vec![format!("nothing: {error:#}")]);
                    findings.iter().for_each(|finding| say(&format!("    {finding}")));
                }
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn say(line: &str) {
    // A reader that has seen enough is no error.
    let _ = writeln!(std::io::stdout(), "{}", printable(line));
}

fn probe(task: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("doctor").env(probes::TASK_VARIABLE, task);
    Ok(command)
}

fn examine(runtime: &str, device: usize, library: &Path) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let mut command = probe(&format!("{runtime} {device}"))?;
    WINDOW_VARIABLES.iter().fold(&mut command, Command::env_remove).env("AIFLAME_LOG", "info");
    command.env(OUTPUT_VARIABLE, folder.path()).env(RUN_VARIABLE, Run::begin(None).to_string());
    preload(&mut command, library, &Options::from_variables(std::env::var_os).0)?;
    let (_, messages) = output_of(command)?;
    match load(&[folder.path()]) {
        Ok(profile) if runtime == "python" => {
            let notes = profile.quality.notes.iter().filter(|note| note.contains("Python"));
            Ok(listed(&probes::python_abilities(&profile), "").chain(notes.map(|note| format!("- {note}"))).collect())
        }
        Ok(profile) => Ok(findings(&profile, runtime)),
        Err(_) if messages.is_empty() && runtime == "opencl" => bail!(NO_LAYERS),
        Err(error) if messages.is_empty() => Err(error),
        Err(_) => bail!(messages),
    }
}

fn findings(profile: &Profile, runtime: &str) -> Vec<String> {
    let any_sample = |wanted: fn(&InstructionSamples) -> bool| {
        profile.launches.iter().flat_map(|launches| &launches.samples).any(wanted)
    };
    let (samples, stalls) = (any_sample(|_| true), any_sample(|samples| samples.stalls.is_some()));
    // A compiled kernel's lines depend on how it was built, not on the machine.
    let lines =
        (runtime == "opencl").then(|| ("source lines", any_sample(|samples| samples.instruction.line.is_some())));
    let abilities = [
        ("stacks", !profile.launches.is_empty() && profile.quality.truncated_stacks == 0),
        ("kernel times", profile.launches.iter().any(|launches| launches.timed > 0)),
        ("instruction samples", samples),
        ("mnemonics", any_sample(|samples| samples.instruction.mnemonic.is_some())),
        ("stall reasons", stalls),
    ];
    let abilities: Vec<_> = abilities.into_iter().chain(lines).collect();
    let of_pytorch = if runtime == "cpu" { probes::pytorch_abilities(profile) } else { Vec::new() };
    let mut notes: Vec<_> = profile
        .quality
        .notes
        .iter()
        .map(String::as_str)
        .filter(|note| lines.is_some() || !note.contains("no line table"))
        .collect();
    notes.extend((!samples && notes.is_empty()).then_some(NO_SAMPLER));
    notes.extend((samples && !stalls).then_some(NO_STALL_EVENTS));
    let notes = notes.into_iter().map(|note| format!("- {note}"));
    listed(&abilities, "").chain(listed(&of_pytorch, ", from PyTorch")).chain(notes).collect()
}

/// A line of those that there are, and one of the rest.
fn listed(abilities: &[Ability], source: &str) -> impl Iterator<Item = String> {
    [("gives", true), ("lacks", false)].into_iter().filter_map(move |(verb, has)| {
        let names: Vec<_> = abilities.iter().filter(|&&(_, has_it)| has_it == has).map(|&(name, _)| name).collect();
        (!names.is_empty()).then(|| format!("{verb}{source}: {}", names.join(", ")))
    })
}

/// Its stdout, and our messages on its stderr.
fn output_of(mut command: Command) -> Result<(String, String)> {
    let mut files = [tempfile::tempfile()?, tempfile::tempfile()?];
    let mut child = command.stdin(Stdio::null()).stdout(files[0].try_clone()?).stderr(files[1].try_clone()?).spawn()?;
    let deadline = Instant::now() + TIMEOUT;
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            None => {
                child.kill()?;
                bail!("the runtime did not answer within {TIMEOUT:?}");
            }
        }
    };
    let [stdout, stderr] = files.each_mut().map(|file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| String::from_utf8_lossy(&bytes).into_owned())
    });
    let messages = stderr?.lines().filter_map(|line| line.strip_prefix("aiflame: ")).collect::<Vec<_>>().join("; ");
    match status.success() {
        true => Ok((stdout?, messages)),
        false if messages.is_empty() => bail!("the runtime ended the probe with {status}"),
        false => bail!(messages),
    }
}
