//! The flags that choose a part of a profile, or add roots to its graph.

use serde_json::json;

use super::steps::training;
use super::traces::*;
use crate::harness::*;

/// Rank 1 has a second device, and began 1,000 µs later.
fn two_ranks() -> Sandbox {
    let sandbox = Sandbox::new(Runtime::Pocl);
    Trace { header: Trace::of_rank(0).header, ..training() }.save(&sandbox, "job/a.json");
    let mut other = Trace { device: 3, tid: 9, ..Trace::of_rank(1) };
    other.step(6, 1000, 1000);
    other.kernel("relu", 1010, 1020, 7);
    other.save(&sandbox, "job/b.json");
    sandbox
}

fn folded(sandbox: &Sandbox, flags: &str) -> Folded {
    let arguments: Vec<_> = ["job", "--format", "folded"].into_iter().chain(flags.split_whitespace()).collect();
    Folded::parse(&report(sandbox, &arguments))
}

#[test]
fn each_filter_keeps_its_part() {
    let sandbox = two_ranks();
    for (flags, total_us) in [
        ("", 1107),
        ("--rank 1", 7),
        ("--rank 0,1 --device 0", 1100),
        ("--step 5", 550),
        ("--step 6..", 557),
        ("--step ..6", 1107),
        ("--time 0.001..0.0014", 57),
        ("--time ..0.001", 550),
        ("--kernel ^(gemm|relu)$", 607),
        ("--kernel copy --step 5..5", 50),
        ("--range ^forw", 700),
        ("--range aten::mm --step-on forward --step 1", 300),
        ("--view wait --step 6", 400),
        ("--view idle --step 5", 500),
        ("--view idle --range DataLoader", 600),
        // The gaps that it ended. The other kernels' time is still not idle.
        ("--view idle --kernel gemm", 40),
    ] {
        assert_eq!(folded(&sandbox, flags).total(), total_us * 1000, "{flags}");
    }
}

#[test]
fn the_tables_follow_the_selection() {
    let sandbox = two_ranks();
    let report = json_report(&sandbox, &["job", "--step", "5", "--range", "aten::mm"]);
    let names = |table: &str| {
        Vec::from_iter(report[table].as_array().unwrap().iter().map(|row| json!([row["name"], row["calls"]])))
    };
    assert_eq!((names("kernels"), names("operators")), (vec![json!(["gemm", 1])], vec![json!(["aten::mm", 1])]));
    assert_eq!((&report["step_times"]["steps"], &report["devices"][0]["utilisation"]), (&json!(1), &json!(0.45)));
}

#[test]
fn roots_divide_every_view_without_changing_its_total() {
    let sandbox = two_ranks();
    let all = folded(&sandbox, "--by rank,process,thread,device,stream,step");
    assert_eq!(all.weight(&["rank 1;process 100;thread 9;device 3 (unnamed);stream 7;step 6;python"]), 7000);
    assert_eq!(all.weight(&["rank 0", "stream 8;step 5"]), 200_000);
    for view in ["time", "launches", "idle", "wait", "bytes"] {
        let [whole, by_step] = ["", "--by step"].map(|by| folded(&sandbox, &format!("--rank 0 --view {view} {by}")));
        assert_eq!(["step 5", "step 6"].map(|step| by_step.weight(&[step])), [whole.total() / 2; 2], "{view}");
    }
}

#[test]
fn a_selection_of_nothing_says_what_there_is() {
    let sandbox = two_ranks();
    for (flags, status, message) in [
        ("--step 7..9", 1, "the input has steps 5..6"),
        ("--time 5..", 1, "the timeline holds seconds 0.000000..0.001670"),
        ("--rank 2", 1, "--rank matches no process"),
        ("--device 1", 1, "which are {0, 3}"),
        ("--kernel conv", 1, "--kernel matches no kernel"),
        ("--range backward", 1, "--range matches no range"),
        ("--kernel relu --range forward", 1, "no kernel launch or transfer is in the selection"),
        ("--step 6..5", 2, "ends before it begins"),
        ("--step five", 2, "expected A..B"),
        ("--time nan..", 2, "expected seconds"),
        ("--kernel (", 2, "--kernel"),
        ("--by host", 2, "rank, process, thread, device, stream, step"),
    ] {
        assert_contains(&refusal(sandbox.aiflame(&["report", "job"]).args(flags.split(' ')), status), message);
    }
}

#[test]
fn a_trace_without_a_device_draws_its_operators() {
    let mut trace = Trace::new();
    trace.python("train.py(3): step", 0, 100);
    trace.operator("aten::linear", 10, 80);
    trace.operator("aten::mm", 20, 50);
    let sandbox = trace.saved();
    assert_eq!(
        report(&sandbox, &["trace.json", "--format", "folded"]),
        "python;py::step (train.py:3);aten::linear;-;[cpu]_[G];aten::linear_[G] 30000\n\
         python;py::step (train.py:3);aten::linear;aten::mm;-;[cpu]_[G];aten::mm_[G] 50000\n"
    );
    let report = json_report(&sandbox, &["trace.json"]);
    assert!(report["kernels"] == json!([]) && report["operators"][0]["total_device_ns"].is_null());
}
