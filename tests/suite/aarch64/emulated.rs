//! Builds programs for aarch64, and runs them under qemu-user.

use std::ffi::OsStr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSegment};

use crate::harness::*;

pub const QEMU: &str = "aarch64-qemu/bin/qemu-execve-aarch64";
const TARGET: &str = "aarch64-conda-linux-gnu";

/// A file of `make aarch64-build`, or of the build that `make test-dist-aarch64` names.
pub fn aarch64_built(name: &str) -> PathBuf {
    let folder = std::env::var("SUITE_AARCH64_BUILD");
    let folder = folder.as_deref().unwrap_or("target/aarch64/aarch64-unknown-linux-gnu/release");
    provided("aarch64-build", project(folder).join(name))
}

pub fn aarch64_library() -> PathBuf {
    aarch64_built("libaiflame.so")
}

/// Such as `gcc`, `g++` or `objdump`.
pub fn cross_tool(name: &str) -> Command {
    Command::new(dependency(&format!("aarch64-toolchain/bin/{TARGET}-{name}")))
}

/// `gcc` or `g++`, with the flags of [`Sandbox::compile`]. It links against glibc 2.17, so give it `-ldl` for `dlopen`.
pub fn cross_compiler(name: &str) -> Command {
    let mut compiler = cross_tool(name);
    compiler.args(["-O2", "-fomit-frame-pointer", "-Wall", "-Wextra", "-Werror", "-pthread", "-I"]);
    compiler.arg(project("include"));
    compiler
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum System {
    /// glibc 2.39, on a processor that signs return addresses and checks branch targets.
    Recent,
    /// glibc 2.17, on a processor of the first generation.
    Old,
    /// As `Recent`, with pages of this many KiB. Its emulator has no vDSO, and starts no other program.
    LargePages(u32),
}

/// A sandbox whose programs are for aarch64. Reports are the host's.
pub struct Emulated {
    sandbox: Sandbox,
    system: System,
}

impl Deref for Emulated {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Emulated {
    pub fn new(system: System) -> Self {
        Self { sandbox: Sandbox::new(Runtime::Pocl), system }
    }

    /// As [`Sandbox::compile`].
    pub fn cross_compile(&self, source: &str, output: &str, flags: &[&str]) -> PathBuf {
        let mut gcc = cross_compiler("gcc");
        gcc.current_dir(self.path("")).arg(project(&format!("tests/programs/{source}.c"))).args(["-o", output]);
        succeed(gcc.args(flags));
        self.path(output)
    }

    /// Without aiflame. Variables reach the program, but those of the loader would act on qemu too: give them as
    /// `loader_variables`. Libraries are also found in the sandbox.
    pub fn qemu(&self, loader_variables: &[(&str, &Path)], program: impl AsRef<OsStr>) -> Command {
        let mut qemu = match self.system {
            System::LargePages(kib) => {
                let mut qemu = self.command(dependency("aarch64-old-qemu/usr/bin/qemu-aarch64-static"));
                qemu.args(["-p", &(kib << 10).to_string()]);
                qemu
            }
            _ => self.command(dependency(QEMU)),
        };
        // qemu's own algorithm for signatures is several times faster than Arm's.
        let (prefix, cpu) = match self.system {
            System::Old => ("aarch64-toolchain", "cortex-a53"),
            _ => ("aarch64-qemu", "max,pauth-impdef=on"),
        };
        let root = dependency(&format!("{prefix}/{TARGET}/sysroot"));
        let loader_root =
            if let System::LargePages(_) = self.system { self.with_clean_loader(&root) } else { root.clone() };
        qemu.env("QEMU_LD_PREFIX", loader_root).env("QEMU_CPU", cpu);
        // By their true paths, at which the host's command looks for their symbols.
        let libgcc = stdout(&succeed(cross_tool("gcc").arg("-print-libgcc-file-name")));
        let folders = [&self.path(""), &root.join("lib64"), Path::new(&libgcc).parent().unwrap()];
        let search_path = std::env::join_paths(folders).unwrap();
        for (name, value) in [("LD_LIBRARY_PATH", Path::new(&search_path))].iter().chain(loader_variables) {
            qemu.arg("-E").arg(format!("{name}={}", value.display()));
        }
        qemu.env("AIFLAME_OUTPUT", "run").arg(program);
        qemu
    }

    /// The dynamic loader allocates from the rest of its last page, of which qemu clears only 4 KiB. So it gets a copy
    /// whose file has zeros there.
    fn with_clean_loader(&self, root: &Path) -> PathBuf {
        const LOADER: &str = "lib/ld-linux-aarch64.so.1";
        let mut bytes = std::fs::read(root.join(LOADER)).unwrap();
        let (start, length) = object::File::parse(&*bytes).unwrap().segments().last().unwrap().file_range();
        bytes.truncate((start + length) as usize);
        bytes.resize(bytes.len() + (128 << 10), 0);
        std::fs::create_dir_all(self.path("root/lib")).unwrap();
        std::fs::write(self.path("root").join(LOADER), bytes).unwrap();
        self.path("root")
    }

    /// Under a plain preload.
    pub fn profiled(&self, program: impl AsRef<OsStr>) -> Command {
        self.qemu(&[("LD_PRELOAD", &aarch64_library())], program)
    }
}
