//! The analyses on our own recordings of PyTorch.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::recorded::column;
use super::traces::{json_report, report};
use crate::harness::*;
use crate::pytorch::{ALL_RELEASES, CASES, RELEASES, calls, case, line, named, python, sandbox};

/// Sorted, each as a list of those fields.
fn rows(list: &Value, fields: &[&str]) -> Value {
    let rows =
        list.as_array().unwrap().iter().map(|row| Value::from_iter(fields.iter().map(|&field| row[field].clone())));
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(Value::to_string);
    rows.into()
}

/// How often an operator of one name leads to a backward node of another, by the flows of the timeline's export.
fn backward_links(sandbox: &Sandbox, path: &str) -> BTreeMap<[String; 2], u32> {
    let trace: Value = serde_json::from_str(&report(sandbox, &[path, "--format", "chrome"])).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let name_at = |flow: &Value| {
        let mut operators = events.iter().filter(|event| event["cat"] == "cpu_op" && event["ts"] == flow["ts"]);
        let name = operators.next().unwrap()["name"].as_str().unwrap();
        name.trim_start_matches("autograd::engine::evaluate_function: ").to_owned()
    };
    let flows: Vec<_> = events.iter().filter(|event| event["cat"] == "fwdbwd").collect();
    let mut links = BTreeMap::new();
    for ends in flows.as_chunks::<2>().0 {
        *links.entry(ends.map(name_at)).or_default() += 1;
    }
    links
}

#[test(for RELEASES)]
fn a_recording_and_torch_profilers_trace_of_one_run_agree(release: &str) {
    let sandbox = sandbox();
    succeed(case(&sandbox, release, "traced").env("AIFLAME_START", "manual"));
    let [ours, theirs] = ["run", "trace.json"].map(|path| json_report(&sandbox, &[path]));
    for report in [&ours, &theirs] {
        assert_eq!(column(&report["steps"], "step"), json!([2, 3, 4, 5]), "{release}");
        assert_eq!(named(&report["ranges"], "forward")["calls"], 4);
        let holder = &report["memory"]["holders"][0];
        assert_eq!(json!([holder["operator"], holder["bytes"]]), json!(["aten::ones", 4 << 20]), "{release}");
    }
    assert_eq!(calls(&ours), calls(&theirs), "{release}");
    assert_eq!(rows(&ours["ranges"], &["name", "calls"]), rows(&theirs["ranges"], &["name", "calls"]), "{release}");
    for flags in [["--step", "4"], ["--step-on", "forward"]] {
        let [ours, theirs] = ["run", "trace.json"].map(|path| json_report(&sandbox, &[path, flags[0], flags[1]]));
        assert_eq!(column(&ours["steps"], "step"), column(&theirs["steps"], "step"), "{release} {flags:?}");
        assert_eq!(calls(&ours), calls(&theirs), "{release} {flags:?}");
    }
    let links = backward_links(&sandbox, "run");
    assert_eq!(links[&["aten::addmm", "AddmmBackward0"].map(String::from)], 4);
    assert_eq!(links, backward_links(&sandbox, "trace.json"), "{release}");
    let counts: Vec<u64> = serde_json::from_value(column(&ours["operators"], "calls")).unwrap();
    let times_ns = [&ours, &theirs].map(|report| column(&report["steps"], "total_ns").to_string());
    note(format!(
        "{release}: {} calls of {} operators; steps of {times_ns:?} ns",
        counts.iter().sum::<u64>(),
        counts.len()
    ));

    let holder = &ours["memory"]["holders"][0];
    let place = format!("py::traced ({}:{})", holder["file"].as_str().unwrap(), holder["line"]);
    assert_eq!(place, line("traced", "holds the peak"));
    assert!(ours["memory"]["blocks"][0]["lifetime_ns"].is_u64());
    let modules = json!([
        ["BatchNorm2d", 1, 8],
        ["Block", 1, 4],
        ["Conv2d", 1, 4],
        ["Flatten", 1, 4],
        ["Linear", 2, 4],
        ["Sequential", 0, 0]
    ]);
    assert_eq!(rows(&ours["modules"], &["name", "depth", "operators"]), modules, "{release}");
    let [convolution, backward] = ["aten::conv2d", "autograd::engine::evaluate_function: ConvolutionBackward0"]
        .map(|name| &named(&ours["operators"], name)["total_device_ns"]);
    let module = named(&ours["modules"], "Conv2d");
    assert_eq!([&module["total_device_ns"], &module["backward_device_ns"]], [convolution, backward]);
}

#[test]
fn under_torchrun_the_slowed_rank_is_the_late_one() {
    let sandbox = sandbox();
    let mut torchrun = sandbox.recorded(python("pytorch"));
    torchrun.args(["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]);
    torchrun.args(["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]).arg(project(CASES)).arg("two_ranks");
    succeed(torchrun.envs([("GLOO_SOCKET_IFNAME", "lo"), ("CUDA_VISIBLE_DEVICES", ""), ("AIFLAME_START", "manual")]));

    let all = sandbox.json();
    let distributed = &all["distributed"];
    assert_eq!(rows(&all["processes"], &["rank"]), json!([[0], [1]]));
    let gradient_bytes = (16 * 32 + 32) * 4;
    let collectives = [0, 1].map(|rank| {
        [
            json!([rank, "all_gather", 1, 0, 5 * 2]),
            json!([rank, "all_reduce", 6, 0, 6 * gradient_bytes]),
            json!([rank, "barrier", 1, 0, null]),
            json!([rank, "broadcast", 1, 0, 1000 * 8]),
        ]
    });
    let fields = ["rank", "name", "calls", "unmatched_calls", "bytes"];
    assert_eq!(rows(&distributed["collectives"], &fields), json!(collectives.concat()));
    assert_eq!(column(&distributed["steps"], "bytes"), json!(vec![gradient_bytes; 12]));
    assert_eq!(distributed["late_rank"]["rank"], 1, "{distributed:#}");
    // Of the 600 ms, a busy machine gives some to the other rank's own work.
    assert!(distributed["ranks"][0]["waiting_ns"].as_u64().unwrap() > 300_000_000, "{distributed:#}");
    std::fs::write(sandbox.path("report.json"), all.to_string()).unwrap();
    sandbox.assert_fits_schema("report.json");

    let by_rank = Folded::parse(&report(&sandbox, &["run", "--view=launches", "--by=rank", "--format=folded"]));
    let counts = |kernel| ["rank 0", "rank 1"].map(|rank| by_rank.weight(&[rank, kernel]));
    assert_eq!((counts("aten::addmm_[G]"), counts("aten::erf_[G]")), ([6, 6], [0, 1]));
    let first = calls(&json_report(&sandbox, &["run", "--rank", "0"]));
    assert_eq!(json!([first["aten::addmm"], first["aten::erf"]]), json!([6, null]));
}

#[test(for ALL_RELEASES)]
fn a_kernel_of_nccl_gets_the_name_and_size_of_the_collective_that_launched_it(release: &str) {
    let include = format!("-I{}", project("include").display());
    let sandbox = sandbox();
    let group = sandbox.compile("torch_stand_ins", "group.so", &["-DPROCESS_GROUP", "-shared", "-fPIC", &include]);
    succeed(case(&sandbox, release, "as_nccl_does").arg(group));
    assert_eq!(
        rows(&sandbox.json()["distributed"]["collectives"], &["name", "calls", "bytes", "collective_ns"]),
        json!([
            ["all_gather", 1, null, 1_000_000],
            ["all_reduce", 1, 300 * 2, 1_000_000],
            ["reduce_scatter", 1, 300 * 2 + 10 * 8, 1_000_000],
            ["send_recv", 2, null, 2_000_000]
        ]),
        "{release}"
    );
}
