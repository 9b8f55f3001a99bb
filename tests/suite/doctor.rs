//! What the command says about the machine.

use std::path::PathBuf;
use std::process::Command;

use crate::harness::*;
use crate::python::NextPython;
use crate::pytorch::{NEWEST, OLDEST};
use crate::pytorch_interfaces::other_symbols;

fn doctor(sandbox: &Sandbox, wrapper: &[&str], variables: &[(&str, &str)]) -> String {
    let mut command = sandbox.command("env");
    command.args(wrapper).args([AIFLAME, "doctor"]).env("LD_LIBRARY_PATH", dependency("pocl/lib"));
    stdout(&succeed(command.envs(variables.iter().copied())))
}

#[test("opencl")]
fn doctor_says_what_each_runtime_gives_and_how_to_get_the_rest() {
    let pocl = doctor(&Sandbox::new(Runtime::Pocl), &[], &[("AIFLAME_START", "manual")]);
    assert_contains(&pocl, "gives: stacks, kernel times, instruction samples, mnemonics, ");
    assert!(!pocl.contains("--kernel-lines"), "{pocl}");
    let intel = doctor(&Sandbox::new(Runtime::Intel), &[], &[]);
    assert!(intel.lines().any(|line| line.contains("lacks: ") && line.ends_with("source lines")), "{intel}");
    assert_contains(&intel, "`--kernel-lines on`");
}

#[test("opencl-basic")]
fn doctor_names_a_missing_permission_or_driver() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    sandbox.compile("restrict", "restrict", &[]);
    let denied = doctor(&sandbox, &["./restrict", "perf"], &[]);
    assert_contains(&denied, "gives: stacks, kernel times\n");
    assert_contains(&denied, "sysctl kernel.perf_event_paranoid=2");

    let absent = doctor(
        &sandbox,
        &[],
        &[("OCL_ICD_VENDORS", "/no/such/folder"), ("OCL_ICD_FILENAMES", ""), ("CUDA_VISIBLE_DEVICES", "")],
    );
    assert_contains(&absent, "OpenCL\n  not available: the loader finds no device. Install");
    assert_contains(&absent, "CUDA\n  not available: ");
}

/// With no OpenCL device, and only that folder on `PATH`.
fn doctor_with_path(sandbox: &Sandbox, folder: PathBuf) -> Command {
    let mut command = sandbox.aiflame(&["doctor"]);
    command.env("OCL_ICD_VENDORS", "none").env("OCL_ICD_FILENAMES", "").env("PATH", folder);
    command
}

fn section(command: &mut Command, title: &str) -> String {
    let output = stdout(&succeed(command));
    output.split("\n\n").find(|part| part.starts_with(&format!("{title}\n"))).expect(&output).to_owned() + "\n"
}

#[test]
fn doctor_runs_pytorch_on_the_cpu_or_says_what_is_missing() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    std::fs::write(sandbox.path("torch.py"), "open('imported', 'w')").unwrap();
    let of_cpu = |folder: &str| section(&mut doctor_with_path(&sandbox, dependency(folder)), "CPU");
    for release in [OLDEST, NEWEST] {
        let found = of_cpu(&format!("{release}/bin"));
        assert_contains(&found, "/python3\n    gives: stacks, kernel times, instruction samples, mnemonics");
        assert_contains(
            &found,
            "gives, from PyTorch: modules, ranges, steps, data loading, backward origins, shapes, memory",
        );
        assert!(!found.contains("lacks, from") && !found.contains("this PyTorch"), "{found}");
        assert_eq!(found.contains("  PyTorch 2.4.1"), release == OLDEST, "{found}");
    }
    assert_contains(&of_cpu("cpython/3.12/bin"), "/python3 has no PyTorch. Activate");
    assert_contains(&of_cpu("cpython/3.12/lib"), "  not available: cannot run python3");
    assert!(!sandbox.path("imported").exists());
}

#[test("torch-basic")]
fn doctor_names_each_private_function_that_pytorch_lacks() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let mut command = doctor_with_path(&sandbox, dependency(&format!("{OLDEST}/bin")));
    command.env("LD_PRELOAD", other_symbols(&sandbox)).env("HIDDEN_SYMBOLS", "Engine7execute inputTypes getGroupName");
    let found = section(&mut command, "CPU");
    assert_contains(&found, "lacks, from PyTorch: shapes\n");
    for function in
        ["torch::autograd::Engine::execute", "torch::profiler::impl::inputTypes", "c10d::ProcessGroup::getGroupName"]
    {
        assert_contains(&found, &format!("\"this PyTorch lacks {function}, so "));
    }
    assert_contains(&section(command.env("HIDDEN_SYMBOLS", "removeCallback"), "CPU"), "lacks at::removeCallback, so ");
}

#[test("python")]
fn doctor_reads_the_stack_of_the_python_on_the_path() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let found = section(&mut doctor_with_path(&sandbox, dependency("cpython/3.15/bin")), "Python");
    assert_contains(&found, "  CPython 3.15.0 at ");
    assert!(found.ends_with("/python3\n    gives: Python frames, ranges that follow tasks\n"), "{found}");

    let mut next = NextPython::from("3.15");
    next.mislead();
    let folder = next.install(&sandbox).parent().unwrap().to_owned();
    let found = section(&mut doctor_with_path(&sandbox, folder), "Python");
    assert_contains(&found, "    lacks: Python frames, ranges that follow tasks\n");
    assert_contains(&found, "Python 3.99.0 shows as native frames, because ");
}
