//! Python frames, on each CPython whose frames are read.

use std::collections::BTreeMap;
use std::process::Command;

use crate::harness::*;

pub const STACKS: &str = "tests/programs/python_stacks.py";

/// The folders under `.deps` of the interpreters that a file of pins lists.
pub fn pinned_prefixes(name: &str) -> Vec<String> {
    let pins = std::fs::read_to_string(project(&format!("scripts/pins/{name}.txt"))).unwrap();
    let lines = pins.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| format!("{name}/{}", line.split(' ').next().unwrap())).collect()
}

#[test]
fn stacks_equal_those_of_traceback_line_for_line_on_every_version() {
    let pinned = pinned_prefixes("cpython").into_iter();
    // The one that runs the checkers may be a shared library, and Debian's is stripped and static.
    let pythons = pinned.chain(["python".into()]).map(|prefix| dependency(&format!("{prefix}/bin/python3")));
    let debians = std::path::PathBuf::from("/usr/bin/python3.11");
    for python in pythons.chain(debians.exists().then_some(debians)) {
        let sandbox = Sandbox::new(Runtime::Pocl);
        let mut command = sandbox.recorded(&python);
        command.arg(project(STACKS));
        assert_stacks_equal_those_of_traceback(&sandbox, command, &python.display().to_string());
    }
}

/// The command runs [`STACKS`].
pub fn assert_stacks_equal_those_of_traceback(sandbox: &Sandbox, mut python: Command, prefix: &str) {
    let expected: BTreeMap<String, u64> = serde_json::from_slice(&succeed(&mut python).stdout).unwrap();
    let launches = sandbox.folded("launches");

    let mut found = BTreeMap::new();
    for (stack, count) in launches.0.iter().filter(|(stack, _)| !stack.contains("too deep")) {
        let frames = stack.split(';').filter(|frame| frame.starts_with("py::"));
        let kernel = stack.rsplit(';').next().unwrap().trim_end_matches("_[G]");
        *found.entry(frames.chain([kernel]).collect::<Vec<_>>().join(";")).or_default() += count;
        assert!(
            stack.split(';').nth(1).unwrap().starts_with("py::") && !stack.contains("_PyEval"),
            "{prefix}: {stack}"
        );
    }
    let difference = expected.iter().find(|&(stack, count)| found.get(stack) != Some(count));
    let surplus = found.iter().find(|(stack, _)| !expected.contains_key(*stack));
    assert_eq!((difference, surplus), (None, None), "{prefix}");

    let modules = [0, 1, 2].map(|class| launches.weight(&[&format!("nn.Module: Schicht{class}ä"), "module_[G]"]));
    assert_eq!(modules, [20; 3], "{prefix}");

    let callback = &launches.0.iter().find(|(stack, _)| stack.ends_with("callback_[G]")).unwrap().0;
    let places =
        ["py::<module>", "qsort", "py::compare", "py::launch", "[launch]"].map(|frame| callback.find(frame).unwrap());
    assert!(places.is_sorted(), "{prefix}: {callback}");
    let too_deep = &launches.0.iter().find(|(stack, _)| stack.contains("too deep")).unwrap().0;
    assert!(too_deep.split(';').nth(1) == Some("[truncated]"), "{prefix}");
}

#[test]
fn an_unknown_version_gives_native_stacks_and_one_message() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    sandbox.compile("future_python", "future.so", &["-shared", "-fPIC"]);
    let preload = format!("{} ./future.so", library().display());
    sandbox.build("service");
    let output = succeed(sandbox.preloaded("sh").args(["-c", "echo 1 1 1 | ./service"]).env("LD_PRELOAD", preload));
    assert_eq!(stderr(&output).matches("Python 3.99.0 shows as native frames").count(), 1);
    assert_eq!(sandbox.folded("launches").weight(&["main"]), 3);
}
