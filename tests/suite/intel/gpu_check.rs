//! The Level Zero check of `make test-gpu`, on the simulated machine.

use super::machine::*;
use crate::harness::*;

/// Where `tests/gpu`'s kernels are sampled: an offset in the pinned compiler's code, and a count for each reason.
/// These are the `sync` that waits for the load, and the `mad`.
const SPOTS: [(&str, &str); 2] = [("memory_bound", "0x1b0 5 0 0 0 0 15 0 80"), ("compute_bound", "0x1f0 60 0 0 0 10")];

/// The lines that say what failed.
fn failures(variables: &[(&'static str, &'static str)]) -> Vec<String> {
    let machine = Machine::new().with(&SPOTS).with(variables);
    let mut check = machine.bare(dependency("python/bin/python"));
    check.arg("-B").arg(project("tests/gpu/check.py")).arg(library().parent().unwrap()).args(["--only", "level_zero"]);
    check.env("PATH", format!("{}:/usr/bin:/bin", dependency("ocloc/bin").display()));
    check.env("CPATH", dependency("level-zero/1.8/usr/include")).env("LIBRARY_PATH", dependency(OLD_LOADER));
    let output = check.output().unwrap();
    let said = stdout(&output);
    println!("{said}{}", stderr(&output));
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
