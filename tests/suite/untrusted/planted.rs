//! Links, pipes and folders under the names that aiflame writes.

use std::os::unix::fs::PermissionsExt;

use format::control::{self, Mailbox};
use format::reader::Head;
use format::run::time_name;

use super::*;

const RECORDING: &str = "run/old.aiflame";
const OUTPUTS: [&str; 3] = ["run/flamegraph.svg", "run/flamegraph.folded", "run/old.symbols"];

fn add_recording(sandbox: &Sandbox) {
    fs::copy(project("tests/fixtures/format-1/level-zero.aiflame"), sandbox.path(RECORDING)).unwrap();
}

fn earlier_name(sandbox: &Sandbox) -> String {
    format!("run/earlier-{}", time_name(Head::read(&sandbox.path(RECORDING)).unwrap().written_unix_ns()))
}

#[track_caller]
fn assert_untouched(sandbox: &Sandbox, case: impl std::fmt::Debug) {
    let files = fs::read_dir(sandbox.path("outside")).unwrap().count();
    assert_eq!((files, &*fs::read_to_string(sandbox.path(DECOY)).unwrap()), (1, SECRET), "{case:?}");
}

#[test("basic")]
fn an_earlier_run_is_set_aside_inside_the_folder() {
    for kind in PLANTS {
        let sandbox = sandbox();
        add_recording(&sandbox);
        fs::write(sandbox.path("run/flamegraph.svg"), "earlier").unwrap();
        let earlier = earlier_name(&sandbox);
        plant(&sandbox, kind, &earlier);
        plant(&sandbox, kind, "run/old.symbols");
        succeed(&mut limited(&sandbox, &[AIFLAME, "record", "-o", "run", "true"]));
        assert_untouched(&sandbox, kind);
        let used = if kind == Plant::Folder { earlier } else { earlier + "-2" };
        assert_eq!(fs::read_to_string(sandbox.path(used).join("flamegraph.svg")).unwrap(), "earlier");
    }
}

#[test("basic")]
fn a_planted_lock_is_named_and_not_written() {
    for kind in PLANTS {
        let sandbox = sandbox();
        add_recording(&sandbox);
        plant(&sandbox, kind, "run/.lock");
        for command in [&["start", "run"][..], &["stop", "run"], &["record", "-o", "run", "true"]] {
            let is_named = output_of(&sandbox, command).contains("its .lock is not a regular file");
            assert_eq!(is_named, kind != Plant::HardLink, "{kind:?} {command:?}");
        }
        assert_untouched(&sandbox, kind);
    }
}

#[test]
fn a_report_replaces_what_has_the_name_of_its_output() {
    for kind in PLANTS {
        let sandbox = sandbox();
        add_recording(&sandbox);
        OUTPUTS.into_iter().for_each(|name| plant(&sandbox, kind, name));
        plant(&sandbox, kind, "run/planted.aiflame");
        plant(&sandbox, kind, "run/main.trace.json.gz");
        output_of(&sandbox, &["report", "run", "-o", OUTPUTS[0]]);
        output_of(&sandbox, &["diff", RECORDING, RECORDING, "-o", OUTPUTS[1]]);
        assert_contains(&output_of(&sandbox, &["report", "run", "--format", "chrome", "-o", "run/"]), "exists");
        assert_untouched(&sandbox, kind);
        let is_file = |name| sandbox.path(name).symlink_metadata().unwrap().is_file();
        assert_eq!(OUTPUTS.map(is_file), [kind != Plant::Folder; 3], "{kind:?}");
    }
}

#[test]
fn a_link_of_the_users_own_is_written_through() {
    let sandbox = sandbox();
    add_recording(&sandbox);
    plant(&sandbox, Plant::LinkToFile, "latest.svg");
    succeed(&mut sandbox.aiflame(&["report", "run", "-o", "latest.svg"]));
    assert_contains(&fs::read_to_string(sandbox.path(DECOY)).unwrap(), "<svg");
}

#[test]
fn a_command_goes_to_no_other_file() {
    for kind in PLANTS {
        let sandbox = sandbox();
        add_recording(&sandbox);
        // It looks live while it is locked.
        let live = fs::File::open(sandbox.path(RECORDING)).unwrap();
        live.lock().unwrap();
        let mailbox = Mailbox::create(&sandbox.path(RECORDING)).unwrap();
        fs::remove_file(sandbox.path("run/old.control")).unwrap();
        plant(&sandbox, kind, "run/old.control");
        for command in ["start", "stop"] {
            assert_contains(&output_of(&sandbox, &[command, "run"]), "cannot reach the process");
        }
        assert_untouched(&sandbox, kind);

        fs::write(sandbox.path(DECOY), "stop\n").unwrap();
        assert!(mailbox.command().is_none(), "{kind:?}");
        mailbox.acknowledge(control::Command::Stop);
        assert_eq!(fs::read_to_string(sandbox.path(DECOY)).unwrap(), "stop\n");
    }
}

#[test("opencl-basic")]
fn a_run_draws_over_what_was_planted_and_keeps_its_code_private_under_any_umask() {
    let sandbox = sandbox();
    sandbox.build("service");
    let preloaded = format!("env LD_PRELOAD={} AIFLAME_OUTPUT=run", library().display());
    for (profiler, kinds) in [
        (preloaded, [Plant::LinkToFile, Plant::Pipe]),
        (format!("{AIFLAME} record -o run"), [Plant::HardLink, Plant::LinkToNothing]),
    ] {
        // Only a graph that is older than the recordings is drawn again.
        OUTPUTS.into_iter().zip(kinds).for_each(|(name, kind)| plant(&sandbox, kind, name));
        succeed(&mut limited(&sandbox, &["sh", "-c", &format!("umask 0; echo 3 0 0 | {profiler} ./service")]));
        assert_untouched(&sandbox, kinds);
        let recording = &sandbox.recordings()[0];
        let written = [recording.clone(), recording.with_extension("symbols"), sandbox.path(OUTPUTS[0])];
        assert_eq!(
            written.map(|path| path.symlink_metadata().unwrap().permissions().mode() & 0o777),
            [0o600, 0o600, 0o666]
        );
        // Which is why anyone may read those.
        let source = "kernel void";
        assert_contains(&String::from_utf8_lossy(&fs::read(recording).unwrap()), source);
        assert!(OUTPUTS[..2].iter().all(|name| !fs::read_to_string(sandbox.path(name)).unwrap().contains(source)));
        fs::remove_dir_all(sandbox.path("run")).and_then(|()| fs::create_dir(sandbox.path("run"))).unwrap();
    }
}
