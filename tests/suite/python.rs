//! Python frames, on each CPython whose frames are read.

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use object::{Object, ObjectSection};

use crate::harness::*;

pub const STACKS: &str = "tests/programs/python_stacks.py";

/// The installed folders of the interpreters that a file of pins lists.
pub fn pinned_prefixes(name: &str) -> Vec<String> {
    let pins = std::fs::read_to_string(project(&format!("scripts/pins/{name}.txt"))).unwrap();
    let lines = pins.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| format!("{name}/{}", line.split(' ').next().unwrap())).collect()
}

#[test]
fn stacks_equal_those_of_traceback_line_for_line_on_every_version() {
    let pinned = pinned_prefixes("cpython").into_iter().map(|prefix| dependency(&format!("{prefix}/bin/python3")));
    // The machine's own may be a shared library.
    pinned.chain([any_python()]).for_each(assert_recorded_stacks_equal_those_of_traceback);
}

#[test]
fn so_do_those_of_debians_stripped_and_static_python() {
    let python = PathBuf::from("/usr/bin/python3.11");
    if !python.exists() {
        skip("there is no /usr/bin/python3.11");
    }
    assert_recorded_stacks_equal_those_of_traceback(python);
}

fn assert_recorded_stacks_equal_those_of_traceback(python: PathBuf) {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let mut command = sandbox.recorded(&python);
    command.arg(project(STACKS));
    assert_stacks_equal_those_of_traceback(&sandbox, command, &python.display().to_string());
}

#[test]
fn from_3_13_on_our_offsets_equal_those_of_the_interpreters_own_table() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    for prefix in pinned_prefixes("cpython") {
        let mut python = sandbox.preloaded(dependency(&format!("{prefix}/bin/python3")));
        let messages = stderr(&succeed(python.args(["-c", "pass"]).env("AIFLAME_LOG", "debug")));
        let end = if prefix.as_str() < "cpython/3.13" { "" } else { ", which its _Py_DebugOffsets confirm" };
        assert_contains(&messages, &format!(" is read by our offsets{end}\n"));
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

#[test("opencl-basic")]
fn an_unknown_version_gives_native_stacks_and_one_message() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    sandbox.compile("future_python", "future.so", &["-shared", "-fPIC"]);
    let preload = format!("{} ./future.so", library().display());
    sandbox.build("service");
    let output = succeed(sandbox.preloaded("sh").args(["-c", "echo 1 1 1 | ./service"]).env("LD_PRELOAD", preload));
    assert_eq!(stderr(&output).matches("Python 3.99.0 shows as native frames").count(), 1);
    assert_eq!(sandbox.folded("launches").weight(&["main"]), 3);
}

/// A real interpreter that calls itself 3.99.0. As in each real release, its `_Py_DebugOffsets` has gained fields.
pub struct NextPython {
    prefix: PathBuf,
    program: Vec<u8>,
    table_offset: usize,
}

impl NextPython {
    pub fn from(name: &str) -> Self {
        let prefix = dependency(&format!("cpython/{name}"));
        let mut program = std::fs::read(prefix.join("bin/python3")).unwrap();
        let version = stdout(&succeed(Command::new(prefix.join("bin/python3")).arg("-V")));
        let version = format!("{}\0", version.trim().trim_start_matches("Python "));
        for offset in memchr::memmem::find_iter(&program, &version).collect::<Vec<_>>() {
            program[offset..][..7].copy_from_slice(b"3.99.0\0");
        }
        let file = object::File::parse(&*program).unwrap();
        let table_offset = file.section_by_name(".PyRuntime").unwrap().file_range().unwrap().0 as usize;
        let mut next = Self { prefix, program, table_offset };
        // Two words go in before the part on threads, and two in the middle of it. Only debuggers read the last four.
        let table = next.table();
        table[1] = 0x0363_00f0_u64.to_le_bytes();
        table[18..].rotate_right(2);
        table[29..].rotate_right(2);
        next
    }

    fn table(&mut self) -> &mut [[u8; 8]] {
        let words = if self.prefix.ends_with("3.15") { 111 } else { 95 };
        &mut self.program[self.table_offset..].as_chunks_mut().0[..words]
    }

    /// Swaps the offsets of a frame's caller and its instruction, in a table of 3.15.
    pub fn mislead(&mut self) {
        const FRAME_PART: usize = 39 + 4;
        self.table().swap(FRAME_PART + 1, FRAME_PART + 3);
    }

    pub fn install(&self, sandbox: &Sandbox) -> PathBuf {
        let path = sandbox.path("next/bin/python3");
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(self.prefix.join("lib"), sandbox.path("next/lib")).unwrap();
        // A file that this process had open for writing could not be run while another test's fork held it.
        std::fs::write(sandbox.path("next/program"), &self.program).unwrap();
        succeed(Command::new("cp").arg(sandbox.path("next/program")).arg(&path));
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
        path
    }
}

#[test]
fn a_release_that_is_yet_to_come_is_read_by_its_own_table_of_offsets() {
    for name in ["3.15", "3.14t"] {
        let sandbox = Sandbox::new(Runtime::Pocl);
        let python = NextPython::from(name).install(&sandbox);
        assert_eq!(stdout(&succeed(sandbox.command(&python).arg("-V"))), "Python 3.99.0\n");
        let mut command = sandbox.recorded(python);
        command.arg(project(STACKS)).arg("50");
        assert_stacks_equal_those_of_traceback(&sandbox, command, name);
    }
}

#[test]
fn a_table_of_offsets_that_does_not_fit_the_running_frames_is_not_trusted() {
    let (sandbox, mut next) = (Sandbox::new(Runtime::Pocl), NextPython::from("3.15"));
    next.mislead();
    let output = succeed(sandbox.recorded(next.install(&sandbox)).arg(project(STACKS)).arg("1"));
    let message =
        "Python 3.99.0 shows as native frames, because its frames are not laid out as its _Py_DebugOffsets say";
    assert_eq!(stderr(&output).matches(message).count(), 1, "{}", stderr(&output));
    let launches = sandbox.folded("launches");
    assert_eq!((launches.weight(&["constructor_[G]"]), launches.weight_where(|stack| stack.contains("py::"))), (4, 0));
}
