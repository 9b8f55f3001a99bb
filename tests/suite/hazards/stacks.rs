//! Small, deep, foreign and short-lived stacks, and those that unwind.

use super::programs::Backend;
use super::trial::Trial;

#[track_caller]
fn expect_truncated(trial: Trial, sites: &[(&str, u64)], truncated: u64) {
    for outcome in trial.run() {
        outcome.assert_whole(sites);
        let marked = outcome.sandbox.folded("launches").weight(&["hazards;[truncated]"]);
        assert_eq!((marked, &outcome.sandbox.json()["quality"]["truncated_stacks"]), (truncated, &truncated.into()));
    }
}

#[test]
fn a_thread_with_32_kib_of_stack_can_make_the_first_launch() {
    expect_truncated(Trial::cases("open_runtime small_stack"), &[("on_thread;thrice", 3)], 0);
}

#[test]
fn a_stack_of_10_000_frames_keeps_its_leaf_and_is_marked() {
    expect_truncated(Trial::cases("open_runtime deep_recursion"), &[("recurse;recurse;twice", 2)], 2);
}

#[test]
fn fibers_that_trade_their_stacks_keep_their_own_frames() {
    let sites = [("left_fiber;once", 6), ("left_fiber;twice", 8), ("right_fiber;once", 6), ("right_fiber;twice", 8)];
    expect_truncated(Trial::cases("open_runtime on_fibers"), &sites, 28);
}

#[test]
fn a_signal_handler_has_the_stack_that_it_interrupted_unless_it_has_its_own() {
    expect_truncated(Trial::cases("open_runtime from_handlers"), &[("handler;once", 1), ("handler;twice", 4)], 4);
}

#[test]
fn an_events_callback_may_launch() {
    Trial::cases("open_runtime from_callbacks").on(&[Backend::OpenCl]).expect(&[("callback", 100)]);
}

#[test]
fn ten_thousand_short_lived_threads_lose_nothing() {
    Trial::cases("open_runtime short_lived_threads").expect(&[("on_thread;once", 10_000)]);
}

#[test]
fn a_launch_is_no_point_of_cancellation() {
    for outcome in Trial::cases("open_runtime launch_while_cancelled").run() {
        outcome.assert_whole(&[("cancelled", 1)]);
    }
}

#[test]
fn exceptions_pass_around_launches_and_through_hooks() {
    expect_truncated(Trial::cases("open_runtime throw_around_launches"), &[("once", 50), ("twice", 100)], 0);
    for outcome in Trial::cases("open_runtime throw_through_runtime twice").on(&[Backend::OpenCl]).run() {
        outcome.assert_whole(&[("once", 1), ("main;twice", 2)]);
        assert_eq!(outcome.stdout, "caught 42\n");
    }
}
