//! Every way to end, and launches on the way out.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::Stdio;
use std::ptr::{null, null_mut};

use super::programs::{Backend, PLAIN};
use super::trial::Trial;

#[test]
fn a_thread_may_exit_while_others_launch() {
    let trial = Trial::cases("open_runtime prepare_to_exit thrice print_unflushed exit_from_thread");
    for outcome in trial.ending_with(3).run() {
        assert!(outcome.assert_launches(&[("thrice", 3)]).total() > 3);
        outcome.assert_drawn();
    }
}

#[test]
fn other_threads_cannot_fail_in_the_time_that_we_add_after_the_destructors() {
    let trial = Trial::cases("open_runtime prepare_to_exit fail_if_exit_lingers exit_from_thread").ending_with(3);
    for outcome in trial.run() {
        assert!(outcome.sandbox.path("lingered").exists());
        outcome.assert_drawn();
    }
}

#[test]
fn nor_can_they_while_the_process_is_handed_back_to_record() {
    let trial = Trial { by_record: true, ..Trial::cases("fail_if_handoff_lingers").on(&[Backend::AscendByEvents]) };
    trial.run().for_each(|outcome| assert!(outcome.sandbox.path("lingered").exists()));
}

#[test]
fn streams_that_share_a_file_are_flushed_in_their_usual_order() {
    for by_record in [false, true] {
        // CUPTI flushes stdout itself, in an exit handler.
        let trial = Trial::cases("open_runtime once print_to_two_streams").on(&[Backend::Ascend]);
        Trial { by_record, ..trial }.run().for_each(|outcome| assert_eq!(outcome.stdout, "newerolder"));
    }
}

#[test]
fn an_exit_that_runs_no_handlers_still_finishes_the_recording() {
    for case in ["underscore_exit", "capital_exit", "exit_quickly"] {
        for outcome in Trial::cases(&format!("open_runtime thrice print_unflushed {case}")).ending_with(3).run() {
            outcome.assert_launches(&[("thrice", 3)]);
            let report = outcome.sandbox.json();
            assert!(report["processes"][0]["complete"] == true && report["quality"]["untimed_launches"] == 0);
        }
    }
}

#[test]
fn a_program_that_replaces_itself_keeps_its_launches_even_if_that_fails() {
    Trial::cases("open_runtime once fail_to_exec twice exec_a_launcher").run().for_each(|outcome| {
        outcome.assert_launches(&[("once", 1), ("twice", 2), ("thrice", 3)]);
    });
}

#[test]
fn a_process_ends_with_the_last_thread_of_its_own() {
    Trial::cases("open_runtime once print_unflushed main_thread_leaves")
        .on(&PLAIN)
        .expect(&[("once", 1), ("twice", 2)]);
}

#[test]
fn a_signal_ends_an_exit_handler_that_hangs_after_the_last_thread() {
    let trial = Trial::cases("open_runtime thrice hang_at_exit_until_term main_thread_leaves");
    for outcome in (Trial { awaited_launches: Some(3), ..trial.on(&PLAIN).ending_with(128 + libc::SIGTERM) }).run() {
        outcome.assert_launches(&[("thrice", 3), ("twice", 2)]);
    }
}

#[test]
fn a_fatal_signal_is_the_programs_own_and_leaves_what_was_written() {
    let deaths = [("abort", libc::SIGABRT), ("fault", libc::SIGSEGV), ("term", libc::SIGTERM), ("kill", libc::SIGKILL)];
    for (index, (death, signal)) in deaths.into_iter().enumerate() {
        let trial = Trial::cases(&format!("open_runtime thrice die_by_{death}")).ending_with(128 + signal);
        let trial = Trial { awaited_launches: Some(3), by_record: index % 2 == 0, calls_cut_off: 2, ..trial };
        for outcome in trial.run() {
            outcome.assert_launches(&[("thrice", 3)]);
            let has_times = outcome.backend != Backend::Ascend || signal == libc::SIGTERM;
            assert_eq!(outcome.sandbox.path("run/flamegraph.svg").exists(), trial.by_record && has_times);
        }
    }
}

#[test]
fn ctrl_c_reaches_the_program_once() {
    for by_record in [false, true] {
        let (mut keyboard, mut terminal) = (0, 0);
        // SAFETY: the call fills the two descriptors, which have no other owner.
        let (mut keyboard, terminal) = unsafe {
            assert_eq!(libc::openpty(&mut keyboard, &mut terminal, null_mut(), null(), null()), 0);
            (File::from_raw_fd(keyboard), OwnedFd::from_raw_fd(terminal))
        };
        let trial = Trial::cases("block_interrupts open_runtime thrice count_interrupts").under(&["setsid", "--ctty"]);
        let sandbox = crate::cuda::driver::sandbox();
        let mut command = Trial { by_record, ..trial }.full_command(Backend::OpenCl, &sandbox, true);
        let mut child = command.stdin(terminal).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        keyboard.write_all(b"\x03").unwrap();
        assert_eq!((child.wait().unwrap().code(), sandbox.folded("launches").total()), (Some(1), 3));
    }
}

#[test]
fn a_signal_handler_may_exit() {
    Trial::cases("open_runtime thrice exit_in_handler").ending_with(libc::SIGINT).expect(&[("thrice", 3)]);
}

#[test]
fn a_signal_handler_may_exit_with_the_allocator_locked() {
    let exit = |before| Trial::cases(&format!("{before} exit_in_handler_inside_malloc")).ending_with(libc::SIGINT);
    // The other runtimes and their profiling libraries free memory at exit themselves.
    let backends = [Backend::AscendByEvents];
    exit("open_runtime").on(&backends).run().for_each(|outcome| assert!(outcome.messages.is_empty()));
    let trial = Trial { awaited_launches: Some(3), ..exit("open_runtime thrice await_test") };
    for outcome in trial.on(&backends).run() {
        outcome.assert_launches(&[("thrice", 3)]);
    }
}

#[test]
fn launches_from_exit_handlers_and_destructors_are_counted_and_timed() {
    Trial::cases("open_runtime launch_at_exit make_static_launcher launch_as_thread_ends").expect(&[
        ("twice", 2),
        ("(anonymous namespace)::Launching::~Launching", 1),
        ("at_thread_exit;once", 3),
    ]);
    // CUDA is gone by the time of a module's destructors.
    Trial::cases("open_runtime once launch_in_destructor")
        .on(&[Backend::OpenCl, Backend::LevelZero, Backend::Ascend, Backend::AscendByEvents])
        .expect(&[("once", 1), ("thrice", 3)]);
}

#[test]
fn the_first_launch_may_come_from_an_exit_handler() {
    Trial::cases("open_runtime launch_at_exit").expect(&[("twice", 2)]);
}
