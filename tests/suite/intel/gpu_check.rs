//! The kit that `make gpu-kit` packs, and its Level Zero check, on the simulated machine.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use super::machine::*;
use crate::harness::*;

/// Where `tests/gpu`'s kernels are sampled: an offset in the pinned compiler's code, and a count for each reason.
/// These are the `sync` that waits for the load, and the `mad`.
const SPOTS: [(&str, &str); 2] = [("memory_bound", "0x1b0 5 0 0 0 0 15 0 80"), ("compute_bound", "0x1f0 60 0 0 0 10")];

/// From a copy of the kit, so that it can reach nothing in the checkout.
fn kit(machine: &Machine, arguments: &[&str]) -> Command {
    let sandbox: &Sandbox = machine;
    succeed(sandbox.command("cp").arg("-r").arg(provided("gpu-kit", project("target/gpu-kit"))).arg("."));
    let mut run = machine.bare(sandbox.path("gpu-kit/run"));
    run.args(arguments).env("PYTHON", any_python());
    run.env("PATH", format!("{}:{}:/usr/bin:/bin", sandbox.path("").display(), dependency("ocloc/bin").display()));
    run.env("CPATH", dependency("level-zero/1.8/usr/include")).env("LIBRARY_PATH", dependency(OLD_LOADER));
    run
}

/// The lines that say what failed.
fn failures(variables: &[(&'static str, &'static str)]) -> Vec<String> {
    let machine = Machine::new().with(&SPOTS).with(variables);
    let output = kit(&machine, &["--only", "level_zero"]).output().unwrap();
    let said = stdout(&output);
    note(format!("{said}{}", stderr(&output)));
    assert_contains(said.lines().last().unwrap(), ", on a simulated Intel");
    let failed: Vec<_> = said.lines().filter_map(|line| line.strip_prefix("  FAILED ")).map(String::from).collect();
    assert_eq!(output.status.code(), Some(i32::from(!failed.is_empty())));
    failed
}

#[test]
fn it_passes_and_says_that_the_gpu_is_simulated() {
    assert_eq!(failures(&[]), [""; 0]);
}

#[test]
fn without_the_counters_only_the_samples_fail_with_the_remedy() {
    let [failure] = &failures(&[("TEST_DRM_PARANOID", "1")]).try_into().unwrap();
    assert!(failure.starts_with("stall samples: "), "{failure}");
    assert_contains(failure, "sysctl dev.xe.observation_paranoid=0");
}

#[test]
fn it_notices_a_wrong_line_a_wrong_reason_and_an_offset_inside_an_instruction() {
    let failed = failures(&[("memory_bound", "0xd0 5 0 0 0 95"), ("compute_bound", "0x1f8 5 0 0 0 0 0 0 95")]);
    let failed: Vec<_> = failed.iter().map(|line| line.split([':', ',']).next().unwrap()).collect();
    let expected = [
        "sampled offsets that are not an instruction with a mnemonic",
        "memory-bound time on its line",
        "top stall of the memory-bound kernel",
        "sbid and send in the other",
    ];
    assert_eq!(failed, expected);
}

#[test]
fn the_kit_goes_on_after_a_failure_or_a_hang_and_adds_each_run_to_one_archive() {
    let machine = Machine::new().with(&SPOTS);
    let sandbox: &Sandbox = &machine;
    // The compiler hangs, and holds a lock for as long as it lives.
    fs::write(sandbox.path("icpx"), "#!/bin/sh\nexec flock hanging sleep 600\n").unwrap();
    fs::set_permissions(sandbox.path("icpx"), fs::Permissions::from_mode(0o755)).unwrap();
    let status = |arguments| kit(&machine, arguments).output().unwrap().status.code();
    assert_eq!(status(&["--only", "sycl", "--deadline", "5"]), Some(1));
    assert!(sandbox.path("hanging").exists());
    succeed(sandbox.command("flock").args(["--timeout", "10", "hanging", "true"]));
    assert_eq!(status(&["--only", "overhead", "level_zero"]), Some(1));

    succeed(sandbox.command(any_python()).args(["-m", "zipfile", "-e", "gpu-check.zip", "results"]));
    let checks: Value = serde_json::from_slice(&fs::read(sandbox.path("results/figures.json")).unwrap()).unwrap();
    let outcome = |name: &str| json!([checks[name]["passed"], checks[name]["figures"][0]["found"]]);
    assert_eq!(outcome("sycl"), json!([false, "stopped at its deadline of 5 s"]));
    assert_eq!(outcome("overhead"), json!([false, "none of NVIDIA's answers"]));
    assert_eq!(checks["level_zero"]["passed"], true);
    assert_contains(&fs::read_to_string(sandbox.path("results/level_zero/log.txt")).unwrap(), "ok     stall samples");
    assert_contains(&sandbox.report("results/level_zero/fixtures/level_zero", "stalls", "folded"), "memory_bound_[G]");

    let size = stdout(&succeed(sandbox.command("du").args(["-sb", "gpu-kit"])));
    assert!(size.split_whitespace().next().unwrap().parse::<u64>().unwrap() < 40 << 20, "{size}");
}
