//! Starting and stopping.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use format::folder::is_being_written;

use super::models::replayed_kernels;
use super::toolkit::*;
use crate::harness::*;

#[test]
fn start_and_stop_reach_a_server_whose_graph_was_captured_asleep() {
    let sandbox = sandbox();
    let cases = "capture_elsewhere replay unwatched pause_here replay once pause_here unwatched operators pause_here once pause_here";
    let mut command = current().app(&sandbox, "dlsym", cases);
    let mut server =
        command.env("AIFLAME_START", "manual").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()).lines());
    let is_ready = || sandbox.path("run").exists() && sandbox.recordings().iter().any(|path| is_being_written(path));
    comes_true(Duration::from_secs(20), Duration::from_millis(20), is_ready);
    for order in ["start", "stop", "start", "stop"] {
        assert_eq!(output.next().unwrap().unwrap(), "paused");
        succeed(&mut sandbox.aiflame(&[order, "run"]));
        writeln!(input).unwrap();
    }
    assert!(server.wait().unwrap().success());
    let twice = ONCE_BY_MSPTI.map(|(stack, name, _, ns)| (stack, name, 2, ns));
    assert_work(&sandbox, &[&replayed_kernels(1)[..], &twice].concat());
}
