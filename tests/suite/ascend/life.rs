//! Threads, windows, the ends of things, refusals and other profilers.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use aiflame_core::recording::folder::is_being_written;

use super::models::replayed_kernels;
use super::toolkit::*;
use crate::harness::*;

const ONCE_BY_EVENTS: (&str, &str, u64, u64) = ("once;multiply;aclnnMatmul", "aclnnMatmul", 1, MATMUL_NS);
const ONCE_BY_MSPTI: [(&str, &str, u64, u64); 2] = [
    ("once;multiply;aclnnMatmul", "TransData", 1, LAYOUT_NS),
    ("once;multiply;aclnnMatmul", "MatMulV2", 1, PRODUCT_NS),
];

#[test]
fn calls_of_threads_that_overlap_keep_their_own_kernels() {
    for (variables, kernels) in [(BY_EVENTS, [200, 200, 200]), (&[], [200, 400, 400])] {
        let sandbox = run("threads", variables);
        let by_site = |view| {
            let folded = sandbox.folded(view);
            ["work;add", "work;multiply", "work;slowly"].map(|site| folded.weight(&[site]))
        };
        assert_eq!(
            (by_site("launches"), by_site("time")),
            (kernels, [ADD_NS, MATMUL_NS, MATMUL_NS].map(|ns| 200 * ns))
        );
        assert_eq!(losses(&sandbox), []);
    }
}

#[test]
fn work_before_a_reset_is_timed_and_reused_handles_are_on_their_new_device() {
    for variables in [BY_EVENTS, &[]] {
        let sandbox = run("resets", variables);
        assert_eq!(losses(&sandbox), []);
        let profile = aiflame_core::load::load(&[sandbox.path("run")]).unwrap();
        let on = |ordinal| {
            let rows = profile.launches.iter().filter(|row| profile.devices[row.device.unwrap()].ordinal == ordinal);
            rows.map(|row| row.device_ns).sum::<u64>()
        };
        assert_eq!([on(4), on(5)], [2 * ADD_NS, 2 * MATMUL_NS]);
    }
}

#[test]
fn a_launch_from_an_exit_handler_is_timed() {
    for variables in [BY_EVENTS, &[]] {
        let sandbox = run("at_exit once", variables);
        assert_eq!((sandbox.folded("time").total(), losses(&sandbox)), (2 * MATMUL_NS, Vec::new()));
    }
}

#[test]
fn msptis_parts_outlast_a_forked_child_and_our_exit_handler() {
    let twice = ONCE_BY_MSPTI.map(|(stack, name, _, ns)| (stack, name, 2, ns));
    assert_work(&run("once linger forks once", &[]), &twice);
}

#[test]
fn mspti_gives_way_to_the_programs_own_profiler_and_events_take_over() {
    for case in ["vendor_profiler", "other_subscriber"] {
        let (sandbox, output) = current().run_as("dlsym", &format!("once {case}"), &[]);
        let later = format!("{case};add;aclnnAdd");
        assert_work(&sandbox, &[&ONCE_BY_MSPTI[..], &[(&later, "aclnnAdd", 1, ADD_NS)]].concat());
        assert_eq!(stderr(&output).matches("the program has another profiler").count(), 1, "{}", stderr(&output));
    }
}

#[test]
fn mspti_is_left_alone_under_msprof_and_on_a_chip_that_it_does_not_know() {
    let causes = [
        (("PROFILER_SAMPLECONFIG", "{}"), "the program has another profiler"),
        (("SIM_CHIP", "Ascend910B"), "MSPTI does not support the Ascend910B"),
        (("SIM_CHIP", "Ascend310P3"), "MSPTI does not support the Ascend310P3"),
    ];
    for (variable, cause) in causes {
        let (sandbox, output) = current().run_as("lazy", "once", &[variable]);
        assert_work(&sandbox, &[ONCE_BY_EVENTS]);
        assert_contains(&stderr(&output), cause);
    }
}

#[test]
fn a_silent_mspti_is_given_up_and_its_launches_stay_counted() {
    let (sandbox, output) = current().run_as("lazy", "ordered linger linger linger once", &[("SIM_MSPTI_SILENT", "1")]);
    assert_contains(&stderr(&output), "MSPTI reported nothing");
    assert_eq!((sandbox.folded("launches").total(), sandbox.folded("time").weight(&["once"])), (102, MATMUL_NS));
}

#[test]
fn without_events_launches_are_counted_and_cann_is_asked_only_once() {
    let (sandbox, output) = current().run_as("lazy", "refused operators", &[("SIM_EVENTS", "0"), BY_EVENTS[0]]);
    assert_contains(&stderr(&output), "CANN refused events");
    let report: serde_json::Value = serde_json::from_str(&sandbox.report("run", "launches", "json")).unwrap();
    assert_eq!([&report["view"]["total"], &report["quality"]["untimed_launches"]], [10, 10]);
}

#[test]
fn a_backend_that_is_left_out_records_nothing() {
    let (sandbox, output) = current().run_as("lazy", "once", &[("AIFLAME_BACKENDS", "cuda")]);
    assert_contains(&stderr(&output), "no kernel launches");
    assert!(!sandbox.path("run").exists());
}

#[test]
fn start_and_stop_reach_a_server_whose_graph_was_captured_asleep() {
    let sandbox = sandbox();
    let cases = "capture_elsewhere replay unwatched pause_here replay once pause_here unwatched operators pause_here once pause_here";
    let mut command = current().app(&sandbox, "dlsym", cases);
    let mut server =
        command.env("AIFLAME_START", "manual").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()).lines());
    let deadline = Instant::now() + Duration::from_secs(20);
    let is_ready = || sandbox.path("run").exists() && sandbox.recordings().iter().any(|path| is_being_written(path));
    while !is_ready() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    for order in ["start", "stop", "start", "stop"] {
        assert_eq!(output.next().unwrap().unwrap(), "paused");
        succeed(&mut sandbox.aiflame(&[order, "run"]));
        writeln!(input).unwrap();
    }
    assert!(server.wait().unwrap().success());
    let twice = ONCE_BY_MSPTI.map(|(stack, name, _, ns)| (stack, name, 2, ns));
    assert_work(&sandbox, &[&replayed_kernels(1)[..], &twice].concat());
}

#[test]
fn doctor_runs_an_operator_on_each_device() {
    let output = stdout(&succeed(
        sandbox().aiflame(&["doctor"]).env("OCL_ICD_VENDORS", "none").env("LD_LIBRARY_PATH", &current().0),
    ));
    let (_, ascend) = output.split_once("\nAscend\n").unwrap();
    assert_eq!(ascend.matches("  Ascend910B4\n    gives: stacks, kernel times\n").count(), 2, "{ascend}");
}
