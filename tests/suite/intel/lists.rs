//! Regular lists and graphs, which are recorded once and run many times.

use super::machine::*;
use crate::harness::*;

#[test]
fn a_list_counts_each_time_that_it_runs_under_the_stack_that_recorded_it() {
    for loader in LOADERS {
        let machine = Machine::new().with_loader(loader).run("regular");
        machine.assert_sites(&[(DENSE, 10, 10), (SCALE, 10, 20)]);
        let frames = [
            "run_list;zeCommandQueueExecuteCommandLists;[command list]",
            "record_list;zeCommandListAppendLaunchKernel;-",
        ];
        assert_eq!(machine.folded("launches").weight(&frames), 20);
        assert_eq!(machine.folded("stalls").weight(&frames), 10 * USUAL_STALLS);

        Machine::new().with_loader(loader).run("regular_with_events").assert_sites(&[(DENSE, 10, 10), (SCALE, 10, 20)]);
        Machine::new()
            .with_loader(loader)
            .run("rerecorded")
            .assert_sites(&[("record_list", 6, 9), ("record_again", 2, 10)]);
    }
}

#[test]
fn clones_changed_commands_and_lists_on_immediate_lists_are_timed() {
    Machine::new().run("cloned").assert_sites(&[("run_list", 6, 9), ("run_again", 4, 6)]);
    Machine::new().run("mutated").assert_sites(&[(DENSE, 3, 3), (SCALE, 7, 18)]);
    Machine::new().run("appended").assert_sites(&[("append_list", 6, 9), ("append_with_parameters", 4, 6)]);
}

#[test]
fn a_list_that_is_submitted_while_it_runs_is_weighed_by_its_samples() {
    let machine = Machine::new().run("resubmitted");
    assert_eq!((machine.folded("launches").weight(&["resubmit"]), machine.quality("untimed_launches")), (20, 20));
    assert_contains(&refusal(&mut machine.aiflame(&["report", "run"]), 1), "Try `--view stalls`");
    let drawn = Folded::parse(&std::fs::read_to_string(machine.path("run/flamegraph.folded")).unwrap());
    assert_eq!(drawn.weight(&["resubmit", "record_list", DENSE]), 10 * USUAL_STALLS);

    // With a timed launch to say what a sample is worth, the time view has them.
    let machine = Machine::new().run("resubmitted measured");
    let (time, report) = (machine.folded("time"), machine.json());
    let estimated_ns = time.weight(&["resubmit", DENSE]);
    assert_eq!((estimated_ns, report["quality"]["estimated_ns"].as_u64()), (10 * MILLISECOND, Some(estimated_ns)));
    assert_eq!((time.total(), &report["kernels"][0]["total_ns"]), (14 * MILLISECOND, &(4 * MILLISECOND).into()));
    std::fs::write(machine.path("report.json"), report.to_string()).unwrap();
    machine.assert_fits_schema("report.json");
}

#[test]
fn a_graph_counts_when_it_is_replayed_and_not_when_it_is_captured() {
    for (case, lacking) in [("graph", ""), ("experimental_graph", "zeCommandListIsGraphCaptureEnabledExt")] {
        let machine = Machine::new().with(&[("TEST_ZE_HIDE", lacking)]).run(case);
        machine.assert_sites(&[("after_capture", 2, 6), ("replay_graph", 10, 0)]);
        let frames = ["replay_graph", "[graph capture]", "capture"];
        assert_eq!(machine.folded("launches").weight(&[&frames[..], &[SCALE]].concat()), 5);
        assert_eq!(machine.folded("stalls").weight(&frames), 5 * USUAL_STALLS);
    }
}
