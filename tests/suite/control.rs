//! Recording a running service on demand.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use crate::harness::*;

struct Service(Child, BufReader<ChildStdout>);

impl Service {
    fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self(child, answers)
    }

    fn ask(&mut self, line: &str) -> String {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.1.by_ref().lines().next().unwrap().unwrap()
    }

    /// Its messages.
    fn end(self) -> String {
        let output = self.0.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        stderr(&output)
    }
}

fn by_site(sandbox: &Sandbox) -> [u64; 3] {
    let launches = sandbox.folded("launches");
    ["before", "inside", "after"].map(|site| launches.weight(&[site]))
}

fn await_recordings(sandbox: &Sandbox, count: usize) {
    let are_there = || sandbox.path("run").exists() && sandbox.recordings().len() >= count;
    assert!(comes_true(Duration::from_secs(30), Duration::from_millis(10), are_there), "no recording appeared");
}

#[test(for RUNTIMES)]
fn start_and_stop_reach_every_process_of_the_folder_again_and_again(runtime: Runtime) {
    let sandbox = Sandbox::new(runtime);
    let program = sandbox.build("service");
    let mut services = [0, 1].map(|_| Service::spawn(sandbox.preloaded(&program).env("AIFLAME_START", "manual")));
    let mut all = |line| services.iter_mut().for_each(|service| assert_eq!(service.ask(line), "done"));
    await_recordings(&sandbox, 2);
    all("5 0 0");
    for window in 1..=2 {
        assert_contains(&stderr(&succeed(&mut sandbox.aiflame(&["start", "run"]))), "started 2 processes");
        all("0 10 0");
        assert_contains(&stderr(&succeed(&mut sandbox.aiflame(&["stop", "run"]))), "wrote run/flamegraph.svg");
        assert_eq!(by_site(&sandbox), [0, window * 20, 0]);
        all("0 0 7");
    }
    let mailbox = sandbox.recordings()[0].with_extension("control");
    assert_eq!(mailbox.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    services.into_iter().for_each(|service| _ = service.end());
    assert_eq!((by_site(&sandbox), mailbox.exists()), ([0, 40, 0], false));
    assert_contains(&refusal(&mut sandbox.aiflame(&["start", "run"]), 1), "no running process has run");
    assert_contains(&refusal(&mut sandbox.aiflame(&["stop", "absent"]), 1), "cannot read absent");
}

#[test]
fn a_command_in_someone_elses_file_is_not_obeyed() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let mut service = Service::spawn(sandbox.preloaded(sandbox.build("service")).env("AIFLAME_START", "manual"));
    service.ask("1 0 0");
    await_recordings(&sandbox, 1);
    let mailbox = sandbox.recordings()[0].with_extension("control");
    std::fs::write(sandbox.path("planted"), "start\n").unwrap();
    // Only root can give a file away; anyone can plant a link.
    match std::os::unix::fs::chown(sandbox.path("planted"), Some(65534), None) {
        Ok(()) => std::fs::rename(sandbox.path("planted"), &mailbox).unwrap(),
        Err(_) => {
            std::fs::remove_file(&mailbox).and_then(|()| std::os::unix::fs::symlink("../planted", &mailbox)).unwrap()
        }
    }
    std::thread::sleep(Duration::from_secs(1));
    service.ask("0 1 0");
    assert_contains(&service.end(), "ended before its recording began");
}

#[test]
fn delay_and_duration_cut_out_an_interval_of_the_run() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let program = sandbox.build("service");
    // Fills the kernel cache, whose key has our build options, so that the first launch comes well within the delay.
    succeed(&mut sandbox.aiflame(&["record", "-o", "warm", "--", "sh", "-c", "echo 1 0 0 | ./service"]));
    let began = Instant::now();
    let mut service =
        Service::spawn(sandbox.aiflame(&["record", "-o", "run", "--delay", "3", "--duration", "3"]).arg(program));
    for (at_ms, line) in [(0, "3 0 0"), (4500, "0 4 0"), (7500, "0 0 5")] {
        std::thread::sleep(Duration::from_millis(at_ms).saturating_sub(began.elapsed()));
        service.ask(line);
    }
    service.end();
    assert_eq!(by_site(&sandbox), [0, 4, 0]);
    assert_contains(&refusal(&mut sandbox.aiflame(&["record", "--delay=-1", "true"]), 2), "number of seconds");
}

#[test(for RUNTIMES)]
fn opened_after_opencl_it_names_the_backend_that_it_missed(runtime: Runtime) {
    let sandbox = Sandbox::new(runtime);
    let mut service = Service::spawn(&mut sandbox.command(sandbox.build("service")));
    assert_contains(
        &service.ask(&format!("open {}", library().display())),
        "3 cannot record opencl: the program used it before",
    );
    assert_eq!((&*service.ask("1 1 1"), &*service.end()), ("done", ""));
}

#[test]
fn record_as_the_first_process_of_a_container_reaps_orphans_and_passes_on_the_status() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let unshare = ["--user", "--map-root-user", "--pid", "--fork", "--mount-proc"];
    skip_unless_permitted(sandbox.command("unshare").args(unshare).arg("true"), "make a PID namespace");
    sandbox.build("service");
    let script = "(sleep 0.1 &); echo 0 3 0 | ./service; sleep 0.5; grep -l zombie /proc/[0-9]*/status; kill -TERM 1; exec sleep 60";
    let output = sandbox
        .command("unshare")
        .args(unshare)
        .args([AIFLAME, "record", "-o", "run", "sh", "-c", script])
        .output()
        .unwrap();
    assert_eq!((output.status.code(), &*stdout(&output)), (Some(128 + 15), "done\n"), "{}", stderr(&output));
    assert_eq!(by_site(&sandbox), [0, 3, 0]);
}
