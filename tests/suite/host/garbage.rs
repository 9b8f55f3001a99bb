//! Which thread a collection of garbage goes to, while others run.

use profile::{Frame, Profile};

use super::python_lives::{assert_sleeps, wall_ms};
use super::python_stacks::{profile, program, python, pythons, rows};
use crate::harness::*;

fn run(name: &str, case: &str) -> Profile {
    let sandbox = Sandbox::new(Runtime::Pocl);
    succeed(sandbox.recorded(python(name)).arg(program("garbage.py")).arg(case));
    let profile = profile(&sandbox);
    for innocent in ["bystander", "parked"] {
        assert_eq!(looks(&profile, &[innocent, Frame::GC]), 0, "{innocent}");
    }
    assert_eq!(looks(&profile, &[Frame::GC_UNKNOWN]), profile.quality.host_samples_of_unknown_collector);
    profile
}

fn looks(profile: &Profile, frames: &[&str]) -> u64 {
    rows(profile, frames).map(|row| row.count).sum()
}

#[test(for pythons())]
fn a_python_finaliser_is_part_of_its_own_threads_collection(name: String) {
    let profile = run(&name, "python_finalisers");
    for finaliser in ["__del__", "callback", "clean_up"] {
        assert_sleeps(&profile, &["collector", finaliser, Frame::GC], 400);
    }
    assert_sleeps(&profile, &["bystander"], 1200);
    assert!(wall_ms(&profile, &["bystander", Frame::GC_UNKNOWN]) * 4 < wall_ms(&profile, &["bystander"]));
}

#[test(for pythons())]
fn so_is_a_native_finaliser(name: String) {
    let profile = run(&name, "native_finaliser");
    assert_sleeps(&profile, &["collector", Frame::GC], 800);
    assert_sleeps(&profile, &["bystander"], 800);
}

#[test(for pythons())]
fn a_finaliser_that_the_last_reference_sets_off_is_not_part_of_anothers_collection(name: String) {
    let profile = run(&name, "ordinary_finaliser");
    assert_sleeps(&profile, &["collector", Frame::GC], 800);
    assert_sleeps(&profile, &["bystander", "__del__"], 800);
}

#[test(for pythons())]
fn where_nothing_shows_who_collects_the_holder_of_the_gil_is_marked_unknown(name: String) {
    let profile = run(&name, "native_hook");
    assert_sleeps(&profile, &["bystander"], 600);
    if !name.ends_with('t') {
        assert_eq!(looks(&profile, &["bystander", Frame::GC_UNKNOWN]) > 0, name != "3.15");
    }
}

#[test(for pythons())]
fn a_collection_does_not_go_to_the_thread_that_ran_the_one_before(name: String) {
    assert_sleeps(&run(&name, "handed_over"), &["collector", Frame::GC], 600);
}

#[test(for pythons())]
fn the_last_collection_does_not_go_to_a_daemon_thread(name: String) {
    assert_sleeps(&run(&name, "shutting_down"), &["__del__", Frame::GC], 400);
}

#[test(for pythons())]
fn a_collection_that_a_daemon_thread_abandons_does_not_go_to_the_main_thread(name: String) {
    assert_sleeps(&run(&name, "abandoned"), &["bystander"], 400);
}

#[test(for pythons())]
fn a_thread_that_inspects_the_heap_is_not_collecting(name: String) {
    assert_sleeps(&run(&name, "inspected"), &["bystander"], 600);
}

#[test(for pythons())]
fn a_child_that_is_forked_during_a_collection_is_not_collecting(name: String) {
    assert_sleeps(&run(&name, "forked"), &["bystander"], 300);
}

#[test(for pythons())]
fn brief_collections_are_known_though_the_gil_keeps_changing_hands(name: String) {
    let profile = run(&name, "brief_collections");
    let [known, unknown] = [Frame::GC, Frame::GC_UNKNOWN].map(|mark| looks(&profile, &["collect_young", mark]));
    let all = rows(&profile, &["collect_young"]).filter(|row| row.wait.is_none()).map(|row| row.count).sum::<u64>();
    note(format!("of {all} looks, {known} are known and {unknown} unknown"));
    assert!(
        (known + unknown) * 4 > all * 3 && known > unknown * 2,
        "of {all} looks, {known} are known and {unknown} unknown"
    );
}
