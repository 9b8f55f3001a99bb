//! A folder of ranks and profiling windows.

use std::fs;

use serde_json::{Value, json};

use super::reading::gzip;
use crate::analysis::traces::{Trace, columns, json_report, report};
use crate::harness::*;

/// One step, with a kernel of 10 µs more than the rank's number under an operator of the rank's own.
fn window(rank: u64, step: u64) -> Trace {
    let (mut trace, start) = (Trace::of_rank(rank), step * 1000);
    trace.step(step, start, 500);
    trace.operator(&format!("op{rank}"), start + 1, 20);
    trace.kernel("gemm", start + 2, start + 30, 10 + rank);
    trace
}

fn ranks(report: &Value) -> Value {
    columns(&report["processes"], &["rank"]).as_array().unwrap().iter().map(|row| row[0].clone()).collect()
}

#[test]
fn many_ranks_keep_their_order_and_their_own_rows() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    (0..40).for_each(|rank| window(rank, 1).save(&sandbox, &format!("job/{rank:02}.pt.trace.json")));
    let all = json_report(&sandbox, &["job"]);
    assert_eq!(ranks(&all), Value::from_iter(0..40));
    let operator = |rank: u64| json!([format!("op{rank}"), 19_000, (10 + rank) * 1000]);
    assert_eq!(
        columns(&all["operators"], &["name", "self_host_ns", "self_device_ns"]),
        Value::from_iter((0..40).rev().map(operator))
    );
    assert_eq!(
        report(&sandbox, &["job", "--rank", "7,31", "--format", "folded"]),
        "python;ProfilerStep;op31;cudaLaunchKernel;-;[unknown file]_[G];gemm_[G] 41000\n\
         python;ProfilerStep;op7;cudaLaunchKernel;-;[unknown file]_[G];gemm_[G] 17000\n"
    );
    assert_contains(&refusal(&mut sandbox.aiflame(&["report", "job", "--rank", "40"]), 1), "--rank matches no process");
}

#[test]
fn the_time_between_profiling_windows_is_in_no_figure() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    for (rank, step) in [(0, 5), (0, 900), (1, 5), (1, 900)] {
        window(rank, step).save(&sandbox, &format!("job/worker{rank}.{step}.pt.trace.json"));
    }
    let report = json_report(&sandbox, &["job"]);
    assert_eq!(columns(&report["steps"], &["step"]), json!([[5], [900], [5], [900]]));
    assert_eq!(
        columns(&report["distributed"]["ranks"], &["rank", "total_ns", "compute_ns"]),
        json!([[0, 1_000_000, 20_000], [1, 1_000_000, 22_000]])
    );
}

#[test]
fn a_trace_without_a_rank_takes_that_of_its_name_or_has_none() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    for name in ["a_Rank-12.1074.json", "crank3.json", "rank0.json", "ranked.json"] {
        let mut trace = Trace::new();
        trace.kernel(name, 0, 5, 10);
        trace.save(&sandbox, &format!("job/{name}"));
    }
    window(4, 1).save(&sandbox, "job/z_rank9.json");
    assert_eq!(ranks(&json_report(&sandbox, &["job"])), json!([12, null, 0, null, 4]));
    assert_eq!(ranks(&json_report(&sandbox, &["job", "--rank", "12"])), json!([12]));
}

#[test]
fn a_folder_says_what_it_lacks_and_what_was_left_out() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    for rank in [0, 3] {
        let mut trace = window(rank, 1);
        trace.header["distributedInfo"]["world_size"] = 4.into();
        trace.save(&sandbox, &format!("job/{rank}.json"));
    }
    fs::write(sandbox.path("job/0.json.gz"), gzip(&fs::read(sandbox.path("job/0.json")).unwrap())).unwrap();
    for (name, text) in [("1.json", ""), ("config.json", "{}"), ("._0.json", "\0"), ("log.txt", "loss 0.1")] {
        fs::write(sandbox.path("job").join(name), text).unwrap();
    }
    let report = json_report(&sandbox, &["job", "job/3.json"]);
    assert_eq!((ranks(&report), &report["quality"]["damaged_blocks"]), (json!([0, 3]), &json!(1)));
    assert_eq!(
        report["quality"]["notes"],
        json!([
            "left out 0.json.gz: it is a copy of 0.json",
            "left out 1.json: the file is empty",
            "left out config.json: this is neither an aiflame recording nor a PyTorch profiler trace: it is JSON \
             without `traceEvents`",
            "there is no trace for 2 of the job's 4 ranks (1, 2), so waiting and lateness are only among the others",
        ])
    );

    let complaint = |paths: &[&str]| refusal(sandbox.aiflame(&["report"]).args(paths), 1);
    assert_contains(&complaint(&["job/0.json", "job/1.json", "job/3.json"]), "job/1.json: the file is empty");
    assert_contains(&complaint(&["."]), "Name one run's folder, such as ./job");
}

/// The trace comes through a pipe, so that reading lasts however fast the machine is.
#[test("basic")]
fn slow_reading_draws_a_bar_only_on_a_terminal() {
    let sandbox = window(0, 1).saved();
    let slow = "(head -c 100 trace.json; sleep 1; tail -c +101 trace.json) | \"$@\" -o out.folded";
    let on_a_terminal = "import pty, sys; pty.spawn(sys.argv[1:])";
    let report = ["sh", "-c", slow, "sh", env!("CARGO_BIN_EXE_aiflame"), "report", "/dev/stdin"];
    let mut python = sandbox.command(any_python());
    let screen = stdout(&succeed(python.env("TERM", "xterm").args(["-c", on_a_terminal]).args(report)));
    assert_contains(&screen, "aiflame: reading");
    assert!(screen.ends_with("\x1b[2K"), "the bar was not cleared: {screen:?}");

    let piped = succeed(sandbox.command(report[0]).args(&report[1..]));
    assert_eq!(stderr(&piped), "");
    assert_eq!(Folded::parse(&fs::read_to_string(sandbox.path("out.folded")).unwrap()).total(), 10_000);
}
