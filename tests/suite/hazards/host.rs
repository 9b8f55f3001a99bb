//! Descriptors, directories, variables, filesystems, limits and permissions.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use super::programs::{Backend, PLAIN, built};
use super::trial::Trial;
use crate::harness::*;

/// A wrapper that gives a command a filesystem of its own at `run`. It skips the test where that is not permitted.
fn with_mount(mount: &str) -> [String; 6] {
    let wrapper =
        ["unshare", "-Urm", "sh", "-c", &format!("mkdir run && {mount} && exec \"$@\""), "sh"].map(String::from);
    let probe = Sandbox::new(Runtime::Pocl);
    skip_unless_permitted(probe.command(&wrapper[0]).args(&wrapper[1..]).arg("true"), &format!("`{mount}`"));
    wrapper
}

fn under(wrapper: &[String; 6], trial: Trial) -> Trial {
    trial.under(&wrapper.each_ref().map(String::as_str))
}

#[test]
fn a_program_that_closes_every_descriptor_never_meets_one_of_ours() {
    for outcome in Trial::cases("open_runtime once close_everything reuse_stderr twice").run() {
        outcome.assert_whole(&[("once", 1), ("twice", 2)]);
        assert_eq!(fs::read(outcome.sandbox.path("data")).unwrap(), b"");
    }
}

#[test]
fn a_program_may_change_its_directory_and_clear_its_environment_at_any_time() {
    let cases =
        "change_directory clear_unknown_variables open_runtime once clear_environment twice print_variable_count";
    Trial::cases(cases).expect(&[("once", 1), ("twice", 2)]);
}

#[test]
fn a_program_that_is_out_of_descriptors_is_recorded() {
    // PoCL needs some for a kernel's first launch.
    Trial::cases("open_runtime once use_up_descriptors twice").expect(&[("main;once", 1), ("main;twice", 2)]);
    Trial::cases("open_runtime use_up_descriptors twice").on(&PLAIN).expect(&[("main;twice", 2)]);
}

#[test]
fn a_deleted_folder_stays_away_until_the_exit_and_then_has_everything() {
    let trial = Trial { awaited_launches: Some(3), ..Trial::cases("open_runtime thrice delete_run_folder") };
    trial.expect(&[("thrice", 3), ("once", 1)]);
}

#[test]
fn a_limit_on_file_size_is_one_message_and_no_signal() {
    for outcome in Trial::cases("open_runtime limit_file_size thrice").on(&PLAIN).run() {
        outcome.assert_said_once("File too large");
    }
    // The recording fits, and the graph does not.
    for by_record in [false, true] {
        let trial = Trial { by_record, ..Trial::cases("open_runtime thrice") }.under(&["prlimit", "--fsize=12000"]);
        for outcome in trial.on(&[Backend::Ascend]).run() {
            outcome.assert_said_once("File too large");
            outcome.assert_launches(&[("thrice", 3)]);
        }
    }
}

#[test]
fn a_full_or_read_only_filesystem_is_one_message() {
    let mounts = [
        ("mount -t tmpfs -o size=16k none run", "No space left"),
        ("mount -t tmpfs -o ro none run", "Read-only file system"),
    ];
    for (mount, cause) in mounts {
        let wrapper = with_mount(mount);
        for outcome in under(&wrapper, Trial::cases("open_runtime flood")).run() {
            outcome.assert_said_once("cannot write the recording");
            assert_contains(&outcome.messages.join("\n"), cause);
        }
    }
}

/// Nobody serves the filesystem, so every call on it waits.
#[test]
fn a_hung_filesystem_holds_up_no_launch_and_the_exit_only_so_long() {
    let mount = "exec 9<>/dev/fuse && mount -cin -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 none run";
    let wrapper = with_mount(mount);
    let launching = super::programs::ALL.map(|backend| Trial::cases("open_runtime flood").on(&[backend]));
    let waiting = [Trial::command(["bash", "-c", "/bin/true; true"]).on(&[Backend::Cuda])];
    std::thread::scope(|scope| {
        for trial in launching.into_iter().chain(waiting) {
            scope.spawn(|| {
                under(&wrapper, trial).run().for_each(|outcome| outcome.assert_said_once("not holding up the exit"))
            });
        }
    });
    // Under `timeout` it is a process of its own, which has had no children.
    for outcome in under(&wrapper, Trial::command(["/bin/true"]).under(&["timeout", "60"]).on(&[Backend::Cuda])).run() {
        outcome.assert_said_once("no kernel launches");
    }
}

#[test]
fn a_seccomp_filter_that_refuses_or_kills_costs_only_the_samples() {
    for restriction in ["perf", "fatal"] {
        let trial = Trial::cases("open_runtime once on_fibers");
        for outcome in trial.under(&[built("restrict").to_str().unwrap(), restriction]).run() {
            assert_eq!(outcome.sandbox.folded("launches").total(), 29);
            outcome.assert_drawn();
            if outcome.backend == Backend::OpenCl {
                // The host sampler tells of its own loss too, once it has run for long enough.
                let is_of_kernels = |message: &&String| message.contains("no instruction samples");
                let of_kernels = Vec::from_iter(outcome.messages.iter().filter(is_of_kernels));
                assert!(matches!(of_kernels[..], [only] if only.contains("seccomp")), "{:?}", outcome.messages);
            }
        }
    }
}

#[test]
fn a_seccomp_filter_that_kills_is_noticed_when_it_comes_after_the_first_launch() {
    for by_record in [false, true] {
        let trial = Trial { by_record, ..Trial::cases("open_runtime once on_fibers filter_all_threads on_fibers") };
        for outcome in trial.run() {
            assert_eq!(outcome.sandbox.folded("launches").total(), 57);
            outcome.assert_drawn();
        }
    }
}

#[test]
fn a_seccomp_filter_that_comes_just_after_a_check_does_not_kill_for_the_sampler() {
    for outcome in Trial::cases("open_runtime once filter_unseen").on(&[Backend::Cuda]).run() {
        assert!(outcome.sandbox.folded("wall").weight(&["filter_unseen"]) > 0);
    }
}

#[test]
fn a_process_without_memory_goes_on_unrecorded() {
    for by_record in [false, true] {
        let trial = Trial::cases("open_runtime thrice await_test launch_without_memory twice print_unflushed");
        for outcome in (Trial { by_record, awaited_launches: Some(3), ..trial.on(&[Backend::AscendByEvents]) }).run() {
            outcome.assert_said_once("recording stopped, because the process is out of memory");
            let launches = outcome.sandbox.folded("launches");
            assert_eq!((launches.weight(&["thrice"]), launches.weight(&["twice"])), (3, 0));
            assert_contains(&outcome.sandbox.json()["quality"].to_string(), "ran out of memory");
        }
    }
}

#[test]
fn an_ordinary_user_without_locked_memory_is_recorded() {
    if Command::new("id").arg("-u").output().unwrap().stdout != b"0\n" {
        return Trial::cases("open_runtime thrice").under(&["prlimit", "--memlock=0"]).expect(&[("thrice", 3)]);
    }
    // The user may read the checkout, wherever that is, and write only in the sandbox and its own cache.
    let user = "chmod 777 . && exec setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_read_search \
        --ambient-caps=+dac_read_search env POCL_CACHE_DIR=cache prlimit --memlock=0 \"$@\"";
    for outcome in Trial::cases("open_runtime thrice").under(&["sh", "-c", user, "sh"]).run() {
        outcome.assert_whole(&[("thrice", 3)]);
        let recording = fs::metadata(&outcome.sandbox.recordings()[0]).unwrap();
        assert_eq!((recording.uid(), recording.permissions().mode() & 0o777), (65534, 0o600));
    }
}

#[test]
fn record_passes_on_the_signals_that_were_ignored() {
    let trial = Trial { by_record: true, ..Trial::cases("print_ignored_signals") }.on(&[Backend::Cuda]);
    for outcome in trial.under(&["env", "--default-signal", "--ignore-signal=HUP,PIPE,CHLD"]).run() {
        assert_eq!(outcome.stdout, "HUP\nPIPE\nCHLD\n");
    }
}
