//! Ranges and operators stay with their asyncio task or greenlet.

use std::path::PathBuf;
use std::process::Command;

use crate::harness::*;
use crate::python::{NextPython, pinned_prefixes};
use crate::pytorch::{ALL_RELEASES, named, python, sandbox};

fn assert_ranges_follow_tasks(python: PathBuf, kind: &str) {
    let sandbox = sandbox();
    let mut record = sandbox.recorded(&python);
    record.arg(project("tests/programs/task_ranges.py")).arg(kind).env("PYTHONPATH", project("cbindings/python"));
    let output = succeed(record.env("PYTHONDONTWRITEBYTECODE", "1").env("PYTHONMALLOC", "debug"));

    let mut launches = 0;
    for (stack, count) in sandbox.folded("launches").0 {
        let Some(expected) = stack.rsplit_once(";in ").and_then(|(_, name)| name.strip_suffix("._[G]")) else {
            continue;
        };
        let found: Vec<_> = stack.split(';').filter(|frame| frame.starts_with('@')).collect();
        assert_eq!(found.join(" "), expected, "{python:?}: {stack}");
        launches += count;
    }
    assert_eq!(launches, 1 + 40 + 5 * 8 + 2 + 3 + 2 + 200 + 1 + 1 + 1 + 2, "{python:?}");

    let spans_ns: Vec<[u64; 2]> = serde_json::from_slice(&output.stdout).unwrap();
    let report: serde_json::Value = serde_json::from_str(&sandbox.report("run", "launches", "json")).unwrap();
    let request = named(&report["ranges"], "@request");
    let [least_ns, most_ns] = [0, 1].map(|bound| {
        let mut sorted: Vec<_> = spans_ns.iter().map(|span| span[bound]).collect();
        sorted.sort_unstable();
        sorted
    });
    for (statistic, rank) in [("p50_ns", 2), ("max_ns", 4)] {
        let found_ns = request[statistic].as_u64().unwrap();
        assert!((least_ns[rank]..=most_ns[rank]).contains(&found_ns), "{python:?}: {request} for {spans_ns:?}");
    }
}

#[test("python")]
fn the_modules_ranges_follow_tasks_on_every_version() {
    for prefix in pinned_prefixes("cpython") {
        assert_ranges_follow_tasks(dependency(&format!("{prefix}/bin/python3")), "range");
    }
}

#[test("python")]
fn they_follow_tasks_on_a_release_that_is_yet_to_come() {
    let folder = sandbox();
    assert_ranges_follow_tasks(NextPython::from("3.15").install(&folder), "range");
}

#[test(for ALL_RELEASES)]
fn those_of_record_function_do_too(release: &str) {
    assert_ranges_follow_tasks(python(release), "record_function");
}

#[test]
fn greenlets_keep_their_operators_ranges_and_stacks_apart() {
    let sandbox = sandbox();
    let mut record = sandbox.recorded(python("pytorch-pypi"));
    succeed(record.arg(project("tests/programs/greenlets.py")).env("CUDA_VISIBLE_DEVICES", ""));
    let launches = sandbox.folded("launches");
    let weight = |kernel: &str, is_right: &dyn Fn(&str) -> bool| {
        launches.weight_where(|stack| stack.ends_with(&format!(";{kernel}_[G]")) && is_right(stack))
    };
    let is_alone = |stack: &str| {
        stack.contains("py::compute") && !["etch", "THPFunction", "truncated"].iter().any(|other| stack.contains(other))
    };
    let is_in_one_fetch = |stack: &str| {
        ["py::fetch", "fetching", "Fetch"]
            .iter()
            .all(|frame| stack.split([';', ' ']).filter(|it| it == frame).count() == 1)
    };
    assert_eq!((weight("aten::tanh", &is_alone), weight("aten::sin", &is_in_one_fetch)), (50, 2), "{launches:#?}");
    assert_eq!(named(&sandbox.json()["operators"], "Fetch")["calls"], 2);
}

#[test]
fn a_range_of_native_code_never_waits_for_the_gil() {
    let (sandbox, prefix) = (sandbox(), dependency("pytorch"));
    let mut compile = Command::new("g++");
    compile.args(["-std=c++20", "-shared", "-fPIC", "-isystem"]).arg(prefix.join("include"));
    compile.arg(project("tests/programs/range_under_lock.cpp")).arg("-o").arg(sandbox.path("locking.so"));
    succeed(compile.arg("-L").arg(prefix.join("lib")).args(["-ltorch_cpu", "-lc10"]));
    let program = "
import ctypes, threading, torch
without_gil, with_gil = ctypes.CDLL('./locking.so'), ctypes.PyDLL('./locking.so')
torch.ones(1)
threading.Thread(target=without_gil.open_range).start()
while not without_gil.has_locked(): pass
assert with_gil.take_lock()";
    succeed(sandbox.recorded(python("pytorch")).args(["-c", program]));
    assert_eq!(named(&sandbox.json()["ranges"], "locked")["calls"], 1);
}
