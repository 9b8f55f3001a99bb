//! The command for aarch64, and its packages.

use super::emulated::*;
use crate::harness::*;

#[test]
fn it_records_a_program_and_reads_any_recording_as_the_hosts_command_does() {
    let machine = Emulated::new(System::Recent);
    let aiflame = |arguments: &[&str]| {
        let mut aiflame = machine.qemu(&[], aarch64_built("aiflame"));
        stdout(&succeed(aiflame.args(arguments).env("QEMU_EXECVE", dependency(QEMU))))
    };
    machine.cross_compile("frames", "frames-a.so", &["-shared", "-fPIC", "-DPAD=160"]);
    machine.cross_compile("aarch64/walks", "walks", &["frames-a.so", "-ldl"]);
    std::fs::write(machine.path("input"), "aAC aAC aB").unwrap();
    aiflame(&["record", "-o", "run", "--", "./walks", "input"]);
    let launches = machine.folded("launches");
    assert_eq!((launches.weight(&["main;walk_all;descend;small;descend;padded"]), launches.total()), (2, 6));

    // The second has samples of x86-64 code, which its copy leaves to be decoded again.
    std::fs::copy(project("tests/fixtures/format-1/split.aiflame"), machine.path("split.aiflame")).unwrap();
    for (path, view) in [("run", "launches"), ("split.aiflame", "time")] {
        let emulated = aiflame(&["report", path, "--view", view, "--format", "folded"]);
        let _ = std::fs::remove_file(machine.path("split.symbols"));
        assert_eq!(emulated, machine.report(path, view, "folded"));
        assert_eq!(emulated.contains("_[g]"), path != "run", "{emulated}");
    }
}

#[test]
fn the_files_need_only_an_old_c_library_and_load_on_any_size_of_page() {
    for name in ["aiflame", "libaiflame.so"] {
        let headers = stdout(&succeed(cross_tool("readelf").arg("-WldV").arg(aarch64_built(name))));
        let mut versions = headers.split("Name: GLIBC_").skip(1).peekable();
        assert!(versions.peek().is_some() && versions.all(|rest| rest.starts_with("2.17 ")), "{headers}");
        let mut segments = headers.lines().filter(|line| line.trim_start().starts_with("LOAD")).peekable();
        assert!(segments.peek().is_some() && segments.all(|line| line.ends_with(" 0x10000")), "{headers}");
        assert!(!headers.contains("PATH)"), "{headers}");
    }
}

#[test("dist-aarch64")]
fn the_wheel_installs_and_its_module_starts_a_recording_and_the_tarball_reports_it() {
    let (machine, version) = (Emulated::new(System::Recent), env!("CARGO_PKG_VERSION"));
    let released =
        |suffix: &str| provided("dist-aarch64", project(&format!("target/dist-aarch64/aiflame-{version}-{suffix}")));
    let mut pip = machine.command(dependency("tools/bin/pip"));
    pip.args(["install", "--no-index", "--platform", "manylinux_2_17_aarch64", "--no-deps", "--target", "site"]);
    succeed(pip.arg(released("py3-none-manylinux_2_17_aarch64.whl")));
    let script = "import aiflame, ctypes, struct
kernel = ctypes.create_string_buffer(b'kernel')
launch = struct.pack('5Q', 40, ctypes.addressof(kernel), 0, 0, 0)
with aiflame.profile('run'), aiflame.range('forward'):
    ctypes.CDLL(None).aiflame_add_launch(launch, ctypes.byref(ctypes.c_uint64()))";
    let mut python = machine.qemu(&[], dependency("aarch64-cpython/3.12/bin/python3"));
    succeed(python.args(["-c", script]).env("PYTHONPATH", "site"));

    succeed(machine.command("tar").arg("xf").arg(released("aarch64-linux.tar.gz")));
    let mut aiflame = machine.qemu(&[], format!("aiflame-{version}-aarch64-linux/bin/aiflame"));
    let folded = stdout(&succeed(aiflame.args(["report", "run", "--view", "launches", "--format", "folded"])));
    assert_eq!(Folded::parse(&folded).weight(&["py::<module> (<string>:5)", "forward", "kernel_[G]"]), 1, "{folded}");
}
