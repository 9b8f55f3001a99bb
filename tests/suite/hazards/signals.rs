//! Signals whose default action ends a process that has launched.

use super::programs::Backend;
use super::trial::{Outcome, Trial};

/// PoCL's compiler sets handlers of its own.
const WITHOUT_HANDLERS: [Backend; 4] = [Backend::Cuda, Backend::LevelZero, Backend::Ascend, Backend::AscendByEvents];

#[track_caller]
fn assert_nothing_lost(outcome: &Outcome) {
    outcome.assert_launches(&[("thrice", 3)]);
    let report = outcome.sandbox.json();
    assert!(report["processes"][0]["complete"] == true && report["quality"]["untimed_launches"] == 0, "{report:#}");
}

#[test]
fn a_process_that_is_told_to_end_loses_nothing() {
    let deaths = [
        ("die_of_term", libc::SIGTERM),
        ("die_of_int", libc::SIGINT),
        ("die_of_hup", libc::SIGHUP),
        ("die_of_usr1", libc::SIGUSR1),
        ("die_after_cleaning_up", libc::SIGINT),
        ("die_asleep", libc::SIGTERM),
        ("die_of_a_threads_term", libc::SIGTERM),
    ];
    for (index, (death, signal)) in deaths.into_iter().enumerate() {
        let trial = Trial::cases(&format!("open_runtime thrice print_unflushed {death}")).ending_with(128 + signal);
        let needs_default = signal == libc::SIGUSR1 || death == "die_of_a_threads_term";
        let trial = if needs_default { trial.on(&WITHOUT_HANDLERS) } else { trial };
        let trial = trial.under(&["env", "--default-signal"]);
        Trial { by_record: index % 2 == 0, ..trial }.run().for_each(|outcome| assert_nothing_lost(&outcome));
    }
}

#[test]
fn the_program_finds_the_actions_that_it_has_set_and_no_others() {
    for by_record in [false, true] {
        let trial = Trial::cases("print_actions open_runtime thrice print_actions die_of_term").on(&WITHOUT_HANDLERS);
        let trial = Trial { by_record, ..trial.ending_with(128 + libc::SIGTERM) };
        trial.run().for_each(|outcome| assert_nothing_lost(&outcome));
    }
}

#[test]
fn other_threads_can_neither_print_nor_change_the_status_while_a_signal_waits() {
    for by_record in [false, true] {
        let trial = Trial::cases("open_runtime thrice end_if_death_lingers die_of_term").on(&[Backend::AscendByEvents]);
        for outcome in (Trial { by_record, ..trial.ending_with(128 + libc::SIGTERM) }).run() {
            assert!(outcome.sandbox.path("lingered").exists());
            assert_nothing_lost(&outcome);
        }
    }
}

#[test]
fn a_signal_stack_may_be_too_small_for_our_handler() {
    let trial = Trial::cases("open_runtime thrice use_small_signal_stack die_of_term").on(&WITHOUT_HANDLERS);
    let trial = Trial { by_record: true, ..trial.ending_with(128 + libc::SIGTERM) };
    trial.run().for_each(|outcome| assert_nothing_lost(&outcome));
}

#[test]
fn a_signal_that_is_ignored_stays_ignored() {
    Trial::cases("open_runtime thrice die_of_hup").under(&["env", "--ignore-signal=HUP"]).expect(&[("thrice", 3)]);
}

#[test]
fn a_signal_ends_a_process_whose_main_thread_cannot_run_a_handler() {
    let trial = Trial::cases("open_runtime thrice die_deep_in_the_kernel").ending_with(128 + libc::SIGTERM);
    trial.on(&WITHOUT_HANDLERS).run().for_each(|outcome| assert_nothing_lost(&outcome));
}

#[test]
fn a_signal_that_finds_the_allocator_locked_loses_nothing() {
    let trial = Trial::cases("open_runtime thrice die_inside_malloc").under(&["env", "MALLOC_ARENA_MAX=1"]);
    let trial = trial.ending_with(128 + libc::SIGTERM).on(&[Backend::Cuda, Backend::AscendByEvents]);
    trial.run().for_each(|outcome| assert_nothing_lost(&outcome));
}
