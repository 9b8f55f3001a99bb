//! What is planted in a run folder overwrites nothing, and someone else's input takes and runs nothing of ours.

mod costs;
pub mod made;
mod named;
mod planted;
mod sizes;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::harness::*;

/// The text of a file that must stay as it is, and out of every output.
const SECRET: &str = "hunter2";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Plant {
    LinkToFile,
    LinkToFolder,
    LinkToNothing,
    HardLink,
    Pipe,
    Folder,
}

const PLANTS: [Plant; 6] =
    [Plant::LinkToFile, Plant::LinkToFolder, Plant::LinkToNothing, Plant::HardLink, Plant::Pipe, Plant::Folder];

/// Its folder `outside` has one file, with a name that a run folder has too.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(Runtime::Pocl);
    ["outside", "run"].into_iter().for_each(|name| fs::create_dir(sandbox.path(name)).unwrap());
    fs::write(sandbox.path(DECOY), SECRET).unwrap();
    sandbox
}

const DECOY: &str = "outside/flamegraph.svg";

fn plant(sandbox: &Sandbox, plant: Plant, name: &str) {
    let path = sandbox.path(name);
    match plant {
        Plant::LinkToFile => symlink(sandbox.path(DECOY), path).unwrap(),
        Plant::LinkToFolder => symlink(sandbox.path("outside"), path).unwrap(),
        Plant::LinkToNothing => symlink(sandbox.path("outside/new"), path).unwrap(),
        Plant::HardLink => fs::hard_link(sandbox.path(DECOY), path).unwrap(),
        Plant::Pipe => _ = succeed(Command::new("mkfifo").arg(path)),
        Plant::Folder => fs::create_dir(path).unwrap(),
    }
}

/// Killed if it hangs, and then without an exit code.
fn limited(sandbox: &Sandbox, words: &[&str]) -> Command {
    let mut command = sandbox.command("timeout");
    command.args(["--signal=KILL", "30"]).args(words);
    command
}

/// All that it printed. It may refuse, but not hang or crash.
#[track_caller]
fn output_of(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let output = limited(sandbox, &[AIFLAME]).args(arguments).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{arguments:?}: {}\n{}", output.status, stderr(&output));
    String::from_utf8_lossy(&output.stdout).into_owned() + &stderr(&output)
}
