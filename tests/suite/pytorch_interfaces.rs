//! A real PyTorch whose private interfaces are made to differ. Each is used in its other form, or its loss is noted.

use std::process::Command;

use serde_json::json;

use crate::harness::*;
use crate::process_groups::{identities, with_case};
use crate::pytorch::{OLDEST, case, named, python, sandbox};

/// For `LD_PRELOAD`.
pub fn other_symbols(sandbox: &Sandbox) -> std::path::PathBuf {
    let mut compile = Command::new("g++");
    compile.args(["-O2", "-Wall", "-Werror", "-shared", "-fPIC"]).arg(project("tests/programs/other_symbols.cpp"));
    succeed(compile.arg("-o").arg(sandbox.path("other_symbols.so")));
    sandbox.path("other_symbols.so")
}

/// The notes are as many as the parts, and each part is in one of them.
#[track_caller]
fn assert_notes(sandbox: &Sandbox, parts: &[&str]) {
    let report: serde_json::Value = serde_json::from_str(&sandbox.report("run", "launches", "json")).unwrap();
    let notes: Vec<String> = serde_json::from_value(report["quality"]["notes"].clone()).unwrap();
    let notes: Vec<_> =
        notes.iter().filter(|note| note.contains("PyTorch") || note.contains("torch.compile")).collect();
    let counts: Vec<_> = parts.iter().map(|part| notes.iter().filter(|note| note.contains(part)).count()).collect();
    assert_eq!((counts, notes.len()), (vec![1; parts.len()], parts.len()), "{notes:#?}");
}

#[test]
fn a_build_with_the_old_strings_gives_shapes_and_groups() {
    let sandbox = sandbox();
    let mut command = with_case(sandbox.recorded(python(OLDEST)), "fork subgroups 4");
    succeed(
        command.env("LD_PRELOAD", other_symbols(&sandbox)).envs([("OLD_STRINGS", "1"), ("AIFLAME_PYTORCH", "shapes")]),
    );
    let report = sandbox.json();
    let inputs = &named(&report["operators"], "aten::fill_")["inputs"][0];
    assert_eq!((&inputs["types"][0], &inputs["shapes"][0]), (&json!("float"), &json!([16])));
    assert_eq!(identities(&sandbox, 1, "all_reduce"), json!([["1", 0], ["1", 1], ["1", 2], ["0", 0]]));
    assert_notes(&sandbox, &[]);
}

#[test]
fn each_function_that_is_missing_gives_one_note_of_what_is_lost() {
    let cases: [(&str, &[&str]); 2] = [
        (
            "Engine7execute inputTypes alloc_cpu get_numel getBackend",
            &[
                "lacks torch::autograd::Engine::execute, so gradient accumulation",
                "lacks torch::profiler::impl::inputTypes, so operators have no input types or shapes",
                "lacks c10::alloc_cpu, so the host's memory",
                "lacks aoti_torch_get_numel, so collectives have no sizes",
                "lacks c10d::ProcessGroup::getBackend, so collectives have no groups",
            ],
        ),
        (
            "Gloo7enqueue register_process_group ProcessGroupC1",
            &[
                "so gloo's collectives have no groups",
                "so a process that calls no collective",
                "so only a launcher's ranks",
            ],
        ),
    ];
    for (hidden, notes) in cases {
        let sandbox = sandbox();
        // The workers are forked from a parent that records nothing.
        let mut command = with_case(sandbox.recorded(python(OLDEST)), "fork subgroups 4");
        command.env("LD_PRELOAD", other_symbols(&sandbox)).env("HIDDEN_SYMBOLS", hidden);
        succeed(command.env("AIFLAME_PYTORCH", "shapes"));
        assert_notes(&sandbox, notes);
        assert_eq!(named(&sandbox.json()["operators"], "c10d::allreduce_")["calls"], 4 + 4 + 6 + 6);
    }
}

#[test]
fn generated_python_that_cannot_be_read_or_understood_is_noted() {
    let sandbox = sandbox();
    succeed(&mut case(&sandbox, OLDEST, "unreadable_output"));
    assert_notes(&sandbox, &["could not be read", "does not say what its Triton kernels were made from"]);
}

#[test("torch")]
fn a_generated_kernel_that_is_bound_in_an_unknown_way_is_noted() {
    let (sandbox, include) = (sandbox(), format!("-I{}", dependency("cpython/3.12/include/python3.12").display()));
    let name = format!("c{}.main.so", "e".repeat(51));
    let extension = sandbox.compile("torch_stand_ins", &name, &["-DKERNEL_BINDING", "-shared", "-fPIC", &include]);
    succeed(case(&sandbox, OLDEST, "unknown_kernel_binding").arg(extension));
    assert_notes(&sandbox, &["so their time is missing"]);
}

#[test("torch")]
fn kernels_that_a_generated_wrapper_calls_from_cpp_are_noted() {
    let (sandbox, include) = (sandbox(), format!("-I{}", dependency("cpython/3.12/include/python3.12").display()));
    let flags = ["-DKERNEL_BINDING", "-DPyInit_kernel=PyInit_inductor_entry_cpp", "-shared", "-fPIC", &include];
    let wrapper = sandbox.compile("torch_stand_ins", &format!("c{}.main.so", "e".repeat(51)), &flags);
    succeed(case(&sandbox, OLDEST, "loaded_library").arg(wrapper));
    assert_notes(&sandbox, &["cpp_wrapper"]);
}

#[test]
fn modules_that_are_called_in_an_unknown_way_are_noted() {
    let sandbox = sandbox();
    succeed(&mut case(&sandbox, OLDEST, "renamed_module_call"));
    assert_notes(&sandbox, &["so stacks have no nn.Module frames"]);
}
