//! Tests the estimate on made-up runs, in which every state's true time is known.

use std::collections::BTreeMap;

use super::stretches::{GIL_HOLDER, LOADER_WORKER, PINNING_THREAD};
use super::{Cause, UNKNOWN_HOST_CODE};
use crate::made_up::{MS, Run, US};
use crate::study::Study;
use crate::study::selection::{Root, Selection};
use crate::timeline::heat::Grid;
use crate::views::sliced::SlicedGraph;
use crate::views::{Frames, View};
use profile::{HostKind, Wait};

/// Returns the self time of each frame of the idle view.
fn idle_ns(study: &Study) -> BTreeMap<String, u64> {
    let graph = View::Idle.possibly_empty_graph(Frames::All, study);
    let own = graph.frame_totals().into_iter().filter(|frame| frame.own > 0);
    own.map(|frame| (frame.name.trim_start_matches("py::").split(" (").next().unwrap().into(), frame.own)).collect()
}

#[track_caller]
fn assert_near(times_ns: &BTreeMap<String, u64>, name: &str, true_ns: u64, tolerance: f64) {
    let ns = times_ns.get(name).copied().unwrap_or(0);
    assert!(ns.abs_diff(true_ns) as f64 <= true_ns as f64 * tolerance, "{name} should be {true_ns}: {times_ns:?}");
}

fn folded(study: &Study) -> Vec<String> {
    let names = |stack| Vec::from_iter(study.profile.stacks.leaf_to_root(stack).map(|frame| &*frame.name));
    let stacks = study.idle.iter().filter_map(|idle| idle.stack);
    stacks.map(|stack| Vec::from_iter(names(stack).into_iter().rev()).join(";")).collect()
}

/// Each pass has 700 µs of `hidden` under a kernel, and then a gap of 100 µs of `first` and 200 µs of `second`.
fn short_gaps(passes: u64) -> Run {
    let mut run = Run::new();
    for _ in 0..passes {
        run.launch(0, "main;step", 700 * US);
        run.pass(&[(0, "main;hidden")], 700 * US);
        run.pass(&[(0, "main;first")], 100 * US);
        run.pass(&[(0, "main;second")], 200 * US);
    }
    run.launch(0, "main;step", US);
    run
}

#[test]
fn short_gaps_go_only_to_the_looks_that_fell_in_them() {
    let times_ns = idle_ns(&Study::whole(short_gaps(100_000).sampled()));
    assert_eq!(Vec::from_iter(times_ns.keys()), ["first", "second"]);
    assert_eq!(times_ns.values().sum::<u64>(), 30_000 * MS);
    assert_near(&times_ns, "first", 10_000 * MS, 0.08);
}

#[test]
fn a_gap_that_no_look_fell_in_stays_unknown() {
    let mut run = Run::new();
    run.launch(0, "main;step", 500 * MS);
    run.pass(&[(0, "main;hidden")], 500 * MS + 1);
    run.launch(0, "main;step", 500 * MS);
    run.pass(&[(0, "main;hidden")], 500 * MS);
    assert_eq!(idle_ns(&Study::whole(run.sampled())), [(UNKNOWN_HOST_CODE.into(), 1)].into());
}

#[test]
fn sparse_looks_divide_only_gaps_that_have_enough_of_them() {
    let sparse = |passes| idle_ns(&Study::whole(short_gaps(passes).sampled_every(|_| 200 * MS)));
    assert_eq!(sparse(2000), [(UNKNOWN_HOST_CODE.into(), 600 * MS)].into());
    assert_near(&sparse(400_000), "first", 40_000 * MS, 0.2);
}

#[test]
fn time_in_which_the_sampler_was_off_stays_unknown() {
    let mut profile = short_gaps(10_000).sampled();
    let samples = &mut profile.processes[0].timeline.samples;
    samples.truncate(samples.len() / 2);
    assert_near(&idle_ns(&Study::whole(profile)), UNKNOWN_HOST_CODE, 1500 * MS, 0.02);
}

#[test]
fn a_brief_function_at_the_edge_of_long_gaps_gets_its_share() {
    let mut run = Run::new();
    for _ in 0..4000 {
        run.launch(0, "main;step", 3 * MS);
        run.pass(&[(0, "main;hidden")], 3 * MS);
        run.pass(&[(0, "main;edge")], 2 * MS);
        run.pass(&[(0, "main;middle")], 48 * MS);
    }
    run.launch(0, "main;step", US);
    let times_ns = idle_ns(&Study::whole(run.sampled()));
    assert_eq!(Vec::from_iter(times_ns.keys()), ["edge", "middle"]);
    assert_near(&times_ns, "edge", 8000 * MS, 0.06);
}

#[test]
fn many_rare_classes_are_pooled_without_bias() {
    let mut run = Run::new();
    for place in 0..5000 {
        run.launch(0, &format!("main;step{place}"), MS);
        run.pass(&[(0, "main;hidden")], MS);
        run.pass(&[(0, if place % 4 == 0 { "main;first" } else { "main;second" })], 2 * MS);
    }
    run.launch(0, "main;step", US);
    let times_ns = idle_ns(&Study::whole(run.sampled()));
    assert_eq!(Vec::from_iter(times_ns.keys()), ["first", "second"]);
    assert_near(&times_ns, "first", 2500 * MS, 0.12);
}

#[test]
fn a_long_wait_claims_only_its_own_part_of_the_gap_at_its_end() {
    let mut run = Run::new();
    for _ in 0..6000 {
        run.launch(0, "main;step", 60 * MS);
        run.pass(&[(0, "main;hidden")], 15 * MS);
        run.pass(&[(0, "main;nap;[wait: sleep]")], 46 * MS);
        run.pass(&[(0, "main;prepare")], MS);
    }
    run.launch(0, "main;step", US);
    let times_ns = idle_ns(&Study::whole(run.sampled()));
    assert_near(&times_ns, "[wait: sleep]", 6000 * MS, 0.1);
    assert_near(&times_ns, "prepare", 6000 * MS, 0.1);
}

#[test]
fn work_that_was_submitted_stays_latency() {
    let mut run = Run::new();
    run.launch(0, "main;step", MS);
    run.pass(&[(0, "main;prepare")], 101 * MS);
    run.launch_after(200 * MS, 0, "main;step", MS);
    run.pass(&[(0, "main;innocent")], 201 * MS);
    let study = Study::whole(run.sampled());
    assert_eq!(idle_ns(&study), [("kernel_[G]".into(), 200 * MS), ("prepare".into(), 100 * MS)].into());
    assert_eq!(study.idle.iter().filter(|idle| idle.cause == Cause::Latency).count(), 1);
}

#[test]
fn a_hand_over_between_launching_threads_goes_to_the_one_that_works() {
    let (mut run, parked) = (Run::new(), "engine.so;[wait: lock]");
    let backward = run.add_thread(0);
    for _ in 0..50 {
        run.launch(0, "main;forward", US);
        run.pass(&[(0, "main;loss"), (backward, parked)], 100 * MS);
        run.pass(&[(0, "main;backward;[wait: lock]"), (backward, "engine.so;hook")], 60 * MS);
        run.launch(backward, "engine.so", US);
        run.pass(&[(0, "main;backward;[wait: lock]"), (backward, "engine.so;hook")], 60 * MS);
        run.pass(&[(0, "main;queue;[wait: io]"), (backward, parked)], 80 * MS);
    }
    run.launch(0, "main;forward", US);
    let times_ns = idle_ns(&Study::whole(run.sampled()));
    assert_near(&times_ns, "loss", 5000 * MS, 0.04);
    assert_near(&times_ns, "hook", 6000 * MS, 0.04);
    assert_near(&times_ns, "[wait: io]", 4000 * MS, 0.04);
}

#[test]
fn time_without_a_processor_is_a_wait() {
    let mut run = Run::new();
    run.launch(0, "main;step", US);
    run.pass(&[(0, "main;prepare")], 1000 * MS);
    run.launch(0, "main;step", US);
    let mut profile = run.sampled();
    profile.processes[0].timeline.samples.iter_mut().for_each(|it| it.queued_ns = it.unix_span.duration_ns() / 4);
    assert_near(&idle_ns(&Study::whole(profile)), "[wait: cpu]", 250 * MS, 0.001);
}

#[test]
fn a_wait_for_the_gil_goes_on_to_its_holder() {
    let mut run = Run::new();
    let logger = run.add_thread(0);
    run.launch(0, "main;step", US);
    run.pass(&[(0, "main;step;[wait: gil];futex_[k]"), (logger, "logger;encode")], 500 * MS);
    run.launch(0, "main;step", US);
    let mut profile = run.sampled();
    let stack = profile.sampled.iter().find(|row| row.thread == logger).map(|row| row.stack);
    let waiter = profile.sampled.iter_mut().find(|row| row.wait == Some(Wait::Gil)).unwrap();
    waiter.gil_holder = Some(profile::GilHolder { thread: logger, stack });
    let expected = format!(
        "py::main (app.py:1);py::step (app.py:1);[wait: gil];{GIL_HOLDER};py::logger (app.py:1);py::encode (app.py:1)"
    );
    assert_eq!(folded(&Study::whole(profile)), [expected]);
}

#[test]
fn a_wait_for_a_batch_goes_on_to_the_workers_that_had_work() {
    let mut run = Run::new();
    let (busy, resting, pinning) = (run.add_child(0), run.add_child(0), run.add_thread(0));
    let waits = "main;Iter._try_get_data@dataloader.py;[wait: lock]";
    let rests = "main;fork;_worker_loop@worker.py;Queue.get@queues.py;[wait: io]";
    let relays = "_pin_memory_loop@pin_memory.py;Queue.get@queues.py;[wait: io]";
    run.launch(0, "main;step", US);
    let decodes = "main;fork;_worker_loop@worker.py;decode";
    run.pass(&[(0, waits), (busy, decodes), (resting, rests), (pinning, relays)], 600 * MS);
    run.pass(&[(0, waits), (busy, rests), (resting, rests), (pinning, "_pin_memory_loop@pin_memory.py;pin")], 300 * MS);
    run.pass(&[(0, waits), (busy, rests), (resting, rests), (pinning, relays)], 200 * MS);
    run.launch(0, "main;step", US);
    let study = Study::whole(run.sampled());
    let times_ns = idle_ns(&study);
    assert_near(&times_ns, "decode", 600 * MS, 0.02);
    assert_near(&times_ns, "pin", 300 * MS, 0.04);
    assert_near(&times_ns, "[wait: lock]", 200 * MS, 0.04);
    let has = |part: String| folded(&study).iter().any(|stack| stack.contains(&part));
    assert!(has(format!("[wait: lock];{LOADER_WORKER};py::_worker_loop (worker.py:1);py::decode")));
    assert!(has(format!("[wait: lock];{PINNING_THREAD};py::_pin_memory_loop")));
}

/// Ten steps each have a range of 30 ms, and 70 ms outside it. The sixth has `rare` instead of `usual` there.
fn stepped() -> profile::Profile {
    let mut run = Run::new();
    for step in 0..10 {
        let start_ns = run.now_ns;
        run.launch(0, "main;step", US);
        run.pass(&[(0, "main;inner")], 30 * MS);
        run.event(0, "main;<stage>", HostKind::Range, start_ns);
        run.pass(&[(0, if step == 5 { "main;rare" } else { "main;usual" })], 70 * MS);
        run.end_step(start_ns);
    }
    run.sampled()
}

#[test]
fn ranges_and_steps_keep_their_exact_times() {
    let selection = Selection { range: Some("stage".parse().unwrap()), ..Selection::default() };
    let in_range = idle_ns(&Study::of(stepped(), selection).unwrap());
    assert_eq!(in_range, [("inner".into(), 10 * (30 * MS - US))].into());

    let study = Study::of(stepped(), Selection { by: vec![Root::Step], ..Selection::default() }).unwrap();
    let is_rare = |idle: &&super::Idle| study.profile.stacks.leaf(idle.stack.unwrap()).name.contains("rare");
    let rare = Vec::from_iter(study.idle.iter().filter(is_rare).map(|idle| (idle.step, idle.ns)));
    assert_eq!(rare, [(Some(5), 70 * MS)]);
}

#[test]
fn the_slices_of_the_page_add_up_to_each_row() {
    let study = Study::whole(short_gaps(5000).sampled());
    let sliced = SlicedGraph::of(&study, Some(&Grid::of(&study.profile).unwrap()));
    let series = &sliced.series[sliced.views.iter().find(|layer| layer.view == View::Idle).unwrap().series];
    let mut sums_ns = vec![0; series.rows.len()];
    series.slices.iter().flatten().for_each(|slice| sums_ns[slice.row] += slice.amounts[0]);
    assert_eq!(sums_ns, Vec::from_iter(series.rows.iter().map(|row| row.whole[0])));
    assert_eq!(sums_ns.len(), 2);
}
