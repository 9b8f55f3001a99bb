//! PyTorch's C++ interfaces, whose results in memory have a register of their own.

use serde_json::json;

use super::emulated::*;
use crate::harness::*;
use crate::pytorch::{CASES, calls, line, named};

#[test]
fn a_stand_in_passes_the_self_test_and_reaches_the_hooks_for_operators_and_generated_code() {
    let machine = Emulated::new(System::Recent);
    let compile = |flags: &[&str]| succeed(cross_compiler("g++").current_dir(machine.path("")).args(flags));
    let source = project("tests/programs/aarch64/torch_core.cpp");
    compile(&[source.to_str().unwrap(), "-shared", "-fPIC", "-ldl", "-o", "libtorch_cpu.so"]);
    std::fs::write(
        machine.path("main.cpp"),
        r#"extern "C" int run_operators(); int main() { return !run_operators(); }"#,
    )
    .unwrap();
    compile(&["main.cpp", "libtorch_cpu.so", "-o", "main"]);
    let messages = stderr(&succeed(machine.profiled("./main").env("AIFLAME_BACKENDS", "cpu")));
    assert!(!messages.contains("its operators show only as native frames"), "{messages}");
    assert_eq!(calls(&machine.json()), json!({"aten::stand_in": 3}));
    assert_eq!(machine.folded("launches").weight(&["main;run_operators", "aten::stand_in;-"]), 3);
    assert_contains(&machine.json()["quality"]["notes"].to_string(), "perf_event_open does not exist here");
}

#[test("dist-aarch64")]
fn a_real_pytorch_gives_operators_inputs_and_the_causes_of_a_backward_pass() {
    let machine = Emulated::new(System::Recent);
    let mut python = machine.profiled(dependency("aarch64-cpython/3.12/bin/python3"));
    // Without workers: qemu aborts when a child that was forked among threads starts one.
    python.arg(project(CASES)).args(["on_a_device", "0"]).env("PYTHONPATH", dependency("aarch64-pytorch"));
    succeed(python.env("AIFLAME_PYTORCH", "shapes"));
    let launches = machine.folded("launches");
    let sine = line("on_a_device", "the sine's line");
    assert_eq!(launches.weight(&["[backward]", &sine, "SinBackward0", "aten::cos", "cos_[G]"]), 3, "{launches:#?}");
    assert_eq!(launches.weight(&["[backward]", &line("on_a_device", "waits for the device"), "all-reduce_[G]"]), 3);
    let report: serde_json::Value = serde_json::from_str(&machine.report("run", "launches", "json")).unwrap();
    let inputs = &named(&report["operators"], "aten::sin")["inputs"][0];
    assert_eq!((&inputs["types"], &inputs["shapes"]), (&json!(["float"]), &json!([[4]])));
}
