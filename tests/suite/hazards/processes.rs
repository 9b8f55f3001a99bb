//! Forks, spawns, daemons, pools and wrappers.

use super::programs::{Backend, built};
use super::trial::Trial;
use crate::harness::*;

#[test]
fn a_program_forks_and_spawns_while_other_threads_launch() {
    Trial::cases("open_runtime fork_under_launches spawn_a_launcher").expect(&[("in_background", 4000), ("thrice", 3)]);
}

#[test]
fn a_daemon_draws_its_graph_in_the_folder_that_it_was_started_with() {
    Trial::cases("daemonise open_runtime thrice").expect(&[("main;thrice", 3)]);
}

#[test]
fn of_many_processes_that_end_at_once_the_last_draws_all() {
    for case in ["orphans_exit_together", "workers_leave_together"] {
        for outcome in Trial::cases(case).run() {
            outcome.assert_whole(&[("twice", 24)]);
            assert_eq!(outcome.sandbox.recordings().len(), 12);
        }
    }
}

#[test]
fn the_workers_of_multiprocessing_are_recorded_however_they_are_started_and_ended() {
    for method in ["fork", "spawn", "forkserver"] {
        for (ending, by_record) in [("close", false), ("terminate", false), ("terminate", true)] {
            let (python, script) = (dependency("cpython/3.12/bin/python3"), project("tests/programs/hazards/pool.py"));
            let trial = Trial::command([python, script, method.into(), ending.into()]);
            Trial { by_record, ..trial }.expect(&[("py::task (pool.py:16)", 10)]);
        }
    }
}

#[test]
fn a_child_with_an_environment_of_its_own_is_recorded_and_finds_only_that() {
    for by_record in [false, true] {
        for outcome in (Trial { by_record, ..Trial::cases("start_with_bare_environments") }).run() {
            outcome.assert_whole(&[("twice", 8)]);
        }
    }
}

#[test]
fn such_a_child_keeps_the_variables_that_its_libraries_set() {
    let trial = Trial::command(["env".into(), "-i".into(), built("early_user")]).on(&[Backend::AscendByEvents]);
    trial.run().for_each(|outcome| assert_contains(&outcome.stdout, "status 0"));
}

#[test]
fn a_job_that_adopts_orphans_does_not_find_the_watcher_among_them() {
    let adopt = "import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1); os.execvp(sys.argv[1], sys.argv[1:])";
    let python = any_python();
    let trial = Trial::cases("expect_no_child print_whether_it_adopts").under(&[python.to_str().unwrap(), "-c", adopt]);
    let trial = Trial { by_record: true, ..trial.on(&[Backend::AscendByEvents]) };
    trial.run().for_each(|outcome| assert_eq!(outcome.stdout, "1\n"));
}

#[test]
fn wrapper_shells_add_no_recording_of_their_own() {
    let script = "(timeout 60 \"$0\" open_runtime once | cat) & nice \"$0\" open_runtime twice; wait; exec \"$0\" open_runtime thrice";
    for outcome in Trial::command(["bash".into(), "-c".into(), script.into(), built("hazards")]).run() {
        outcome.assert_whole(&[("once", 1), ("twice", 2), ("thrice", 3)]);
        assert_eq!(outcome.sandbox.recordings().len(), 3);
    }
}
