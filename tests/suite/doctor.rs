//! What the command says about the machine.

use crate::harness::*;

fn doctor(sandbox: &Sandbox, wrapper: &[&str], variables: &[(&str, &str)]) -> String {
    let mut command = sandbox.command("env");
    command.args(wrapper).args([AIFLAME, "doctor"]).env("LD_LIBRARY_PATH", dependency("pocl/lib"));
    stdout(&succeed(command.envs(variables.iter().copied())))
}

#[test]
fn doctor_says_what_each_runtime_gives_and_how_to_get_the_rest() {
    let pocl = doctor(&Sandbox::new(Runtime::Pocl), &[], &[("AIFLAME_START", "manual")]);
    assert_contains(&pocl, "gives: stacks, kernel times, instruction samples, mnemonics, ");
    assert!(!pocl.contains("--kernel-lines"), "{pocl}");
    let intel = doctor(&Sandbox::new(Runtime::Intel), &[], &[]);
    assert!(intel.lines().any(|line| line.contains("lacks: ") && line.ends_with("source lines")), "{intel}");
    assert_contains(&intel, "`--kernel-lines on`");
}

#[test]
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

#[test]
fn doctor_runs_pytorch_on_the_cpu_or_says_what_is_missing() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    std::fs::write(sandbox.path("torch.py"), "open('imported', 'w')").unwrap();
    let of_cpu = |folder: &str| {
        let mut command = sandbox.aiflame(&["doctor"]);
        command.env("OCL_ICD_VENDORS", "none").env("OCL_ICD_FILENAMES", "").env("PATH", dependency(folder));
        stdout(&succeed(&mut command)).split("\n\n").find(|part| part.starts_with("CPU\n")).unwrap().to_owned()
    };
    assert_contains(
        &of_cpu("pytorch/bin"),
        "/python3\n    gives: stacks, kernel times, instruction samples, mnemonics",
    );
    assert_contains(&of_cpu("cpython/3.12/bin"), "/python3 has no PyTorch. Activate");
    assert_contains(&of_cpu("pocl/lib"), "  not available: cannot run python3");
    assert!(!sandbox.path("imported").exists());
}
