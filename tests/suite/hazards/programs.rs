//! Builds the programs, once, and gives a command each backend's runtime.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::ascend;
use crate::cuda;
use crate::harness::*;
use crate::intel::machine::{self, OLD_LOADER};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    OpenCl,
    Cuda,
    LevelZero,
    /// Timed by MSPTI.
    Ascend,
    AscendByEvents,
}

pub const ALL: [Backend; 5] =
    [Backend::OpenCl, Backend::Cuda, Backend::LevelZero, Backend::Ascend, Backend::AscendByEvents];
/// The runtimes that start no thread, and free nothing at exit.
pub const PLAIN: [Backend; 3] = [Backend::Cuda, Backend::Ascend, Backend::AscendByEvents];

impl Backend {
    fn name(self) -> &'static str {
        match self {
            Self::OpenCl => "opencl",
            Self::Cuda => "cuda",
            Self::LevelZero => "level_zero",
            Self::Ascend | Self::AscendByEvents => "ascend",
        }
    }

    pub fn command(self, sandbox: &Sandbox, program: impl AsRef<OsStr>) -> Command {
        let mut command = sandbox.command(program);
        let search_path = [built(self.name()), cuda::driver::built("cupti")];
        command.env("LD_LIBRARY_PATH", std::env::join_paths(search_path).unwrap());
        command
            .env("POCL_CACHE_DIR", built("kernel-cache"))
            .env("ZE_ENABLE_ALT_DRIVERS", machine::built("libze_test.so"));
        command.envs(ascend::toolkit::BY_EVENTS.iter().copied().filter(|_| self == Self::AscendByEvents));
        command
    }
}

pub fn built(name: &str) -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(build).join(name)
}

fn build() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hazards");
    let cc = |output: &str, sources: &[&str], flags: &[&str]| {
        fs::create_dir_all(folder.join(output).parent().unwrap()).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-fomit-frame-pointer", "-Wall", "-Wextra", "-Werror", "-pthread", "-Wl,--no-as-needed"]);
        cc.args(sources.iter().map(|source| project("tests/programs/hazards").join(source)));
        succeed(cc.current_dir(&folder).args(flags).args(["-o", output]));
    };
    let library = |output: &str, sources: &[&str], flags: &[&str]| {
        cc(output, sources, &[&["-shared", "-fPIC"], flags].concat());
    };
    let work =
        |name: &str, more_sources: &[&str], headers: &[PathBuf], runtime: PathBuf, files: PathBuf, libraries: &str| {
            let mut flags: Vec<_> = headers.iter().map(|folder| format!("-isystem{}", folder.display())).collect();
            flags.extend([format!("-L{}", runtime.display()), format!("-DBUILT=\"{}\"", files.display())]);
            flags.push(format!("-Wl,--disable-new-dtags,-rpath,{},-soname,libwork.so", runtime.display()));
            let flags: Vec<_> = flags.iter().map(String::as_str).chain(libraries.split(' ')).collect();
            library(&format!("{name}/libwork.so"), &[&[&*format!("on_{name}.c")], more_sources].concat(), &flags);
        };

    let (pocl, cann) = (dependency("pocl"), &ascend::toolkit::current().0);
    let (nvidia, intel) = (cuda::driver::built(""), machine::built(""));
    work("opencl", &[], &[pocl.join("include")], pocl.join("lib"), pocl.clone(), "-lOpenCL");
    work("cuda", &[], &[cuda::driver::toolkit("include")], nvidia.clone(), nvidia, "-l:libcuda.so.1");
    let headers = [dependency("level-zero/1.8/usr/include")];
    work(
        "level_zero",
        &["../intel/app_objects.c"],
        &headers,
        dependency(OLD_LOADER),
        intel,
        "-l:libze_loader.so.1 -Wl,--defsym=zeEventCounterBasedCreate=0",
    );
    work("ascend", &[], &[], cann.clone(), cann.clone(), "-lopapi -lascendcl -lacl_rt");

    let cases = ["main.c", "processes.c", "exits.c", "signals.c", "stacks.c", "host.c", "exceptions.cpp"];
    let linked = ["-rdynamic", "opencl/libwork.so", "-lstdc++", "-Wl,--allow-shlib-undefined"];
    cc("hazards", &cases, &linked);
    cc("sanitized", &cases, &[&["-fsanitize=address"][..], &linked].concat());
    cc("sanitized_with_options", &cases, &[&["-fsanitize=address", "-DOWN_SANITIZER_OPTIONS"][..], &linked].concat());
    library("early_handler.so", &["early_handler.c"], &[]);
    cc("early_user", &["early_handler.c"], &["-DPROGRAM", "early_handler.so", "-Wl,-rpath,$ORIGIN"]);
    cc("plugin_host", &["plugin_host.c"], &["-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins"]);
    for name in ["a", "b"] {
        let site = format!("-DSITE_NAME=from_{name}");
        library(&format!("plugins/libplugin_{name}.so"), &["plugin.c"], &[&site, "opencl/libwork.so"]);
    }
    library("interposer.so", &["interposer.c"], &["-fno-builtin"]);
    cc("restrict", &["../restrict.c"], &[]);

    // PoCL compiles a kernel at its first launch, which needs files and processes that some cases take away.
    let sandbox = Sandbox::new(Runtime::Pocl);
    for mut command in [sandbox.command(folder.join("hazards")), sandbox.preloaded(folder.join("hazards"))] {
        command.env("LD_LIBRARY_PATH", folder.join("opencl")).env("POCL_CACHE_DIR", folder.join("kernel-cache"));
        succeed(command.args(["open_runtime", "once"]));
    }
    folder
}
