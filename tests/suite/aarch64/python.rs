//! Python frames, on each CPython whose frames are read.

use super::emulated::*;
use crate::harness::*;
use crate::python::{STACKS, assert_stacks_equal_those_of_traceback, pinned_prefixes};

fn assert_on_every_other_version(first: usize) {
    for prefix in pinned_prefixes("aarch64-cpython").into_iter().skip(first).step_by(2) {
        let machine = Emulated::new(System::Recent);
        let mut python = machine.profiled(dependency(&format!("{prefix}/bin/python3")));
        python.arg(project(STACKS)).arg("20");
        assert_stacks_equal_those_of_traceback(&machine, python, &prefix);
    }
}

#[test]
fn stacks_equal_those_of_traceback_on_half_of_the_versions() {
    assert_on_every_other_version(0);
}

#[test]
fn stacks_equal_those_of_traceback_on_the_other_half() {
    assert_on_every_other_version(1);
}
