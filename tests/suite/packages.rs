//! Each way of installing, used outside the checkout with an empty environment.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::harness::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn released(name: &str) -> PathBuf {
    provided("dist", project("target/dist").join(name))
}

/// The main job, from the command to the graph.
fn assert_records(sandbox: &Sandbox, command: &Path) {
    sandbox.build("service");
    succeed(sandbox.command(command).args(["record", "-o", "main", "--", "sh", "-c", "echo 0 9 0 | ./service"]));
    assert_contains(&std::fs::read_to_string(sandbox.path("main/flamegraph.svg")).unwrap(), "inside");
    let folded = succeed(sandbox.command(command).args(["report", "main", "--view", "launches", "--format", "folded"]));
    assert_eq!(Folded::parse(&stdout(&folded)).weight(&["main;inside;clEnqueueNDRangeKernel"]), 9);
}

fn pip_install(sandbox: &Sandbox, what: impl AsRef<std::ffi::OsStr>) {
    succeed(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(sandbox.path("venv")));
    let mut pip = Command::new(dependency("tools/bin/pip"));
    pip.arg("--python").arg(sandbox.path("venv/bin/python")).args(["install", "--quiet"]).arg(what);
    // Keeps the dependencies' builds from one run to the next.
    pip.env("CARGO_TARGET_DIR", project("target/installs"));
    // Optimising would take minutes, and other tests run optimised builds.
    pip.envs([("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"), ("CARGO_PROFILE_RELEASE_LTO", "off")]);
    succeed(pip.current_dir(sandbox.path("")));
}

fn assert_wheel_works(sandbox: &Sandbox) {
    assert_records(sandbox, &sandbox.path("venv/bin/aiflame"));
    let python_folder =
        dependency("intel-opencl/lib").read_dir().unwrap().flatten().map(|entry| entry.path().join("site-packages"));
    let pyopencl = python_folder.into_iter().find(|folder| folder.exists()).unwrap();
    let mut python = sandbox.command(sandbox.path("venv/bin/python"));
    let output = succeed(python.arg(project("tests/programs/module_user.py")).env("PYTHONPATH", pyopencl));
    assert_eq!(stdout(&output).trim(), VERSION);
    let launches = sandbox.folded("launches");
    assert_eq!((launches.total(), launches.weight(&["forward"]), launches.weight(&["forward", "décor"])), (9, 9, 3));
    assert_eq!(sandbox.json()["steps"].as_array().unwrap().len(), 3);
}

#[test]
fn the_module_finds_its_command_wherever_pip_puts_them() {
    let wheel = released(&format!("aiflame-{VERSION}-py3-none-manylinux_2_17_x86_64.whl"));
    for place in ["--user", "--target=site", "venv"] {
        let sandbox = Sandbox::new(Runtime::Pocl);
        // An environment has no packages of the user's, so this takes the interpreter that it was made from.
        let mut python = dependency("tools/bin/python").canonicalize().unwrap();
        if place == "venv" {
            pip_install(&sandbox, &wheel);
            python = sandbox.path("venv/bin/python");
        } else {
            let mut pip = sandbox.command(dependency("tools/bin/pip"));
            pip.arg("--python").arg(&python).args(["install", "--no-index", "--break-system-packages", place]);
            succeed(pip.arg(&wheel));
        }
        crate::python_module::assert_finds_command(|| {
            let mut command = sandbox.command(&python);
            command.env("PYTHONPATH", "site");
            command
        });
    }
}

#[test]
fn the_wheel_has_the_command_and_a_typed_module() {
    let sandbox = Sandbox::new(Runtime::Intel);
    pip_install(&sandbox, released(&format!("aiflame-{VERSION}-py3-none-manylinux_2_17_x86_64.whl")));
    assert_wheel_works(&sandbox);

    // Under another installation's preload, the module must not bring a second recorder.
    let copies =
        "import aiflame; print(len({line.split()[-1] for line in open('/proc/self/maps') if 'libaiflame' in line}))";
    assert_eq!(numbers(&succeed(sandbox.preloaded(sandbox.path("venv/bin/python")).args(["-c", copies]))), [1]);
    let mut mypy = sandbox.command(dependency("tools/bin/mypy"));
    mypy.args(["--python-executable", "venv/bin/python", "-c", "import aiflame; aiflame.profile(sampling=1)"]);
    assert_contains(&stdout(&mypy.output().unwrap()), "\"sampling\" to \"profile\" has incompatible type");
}

#[test]
fn on_the_oldest_c_library_a_program_gets_the_version_of_a_call_that_it_asked_for() {
    let (sandbox, prefix) = (Sandbox::new(Runtime::Pocl), dependency("old-glibc"));
    succeed(sandbox.command("tar").arg("-xf").arg(released(&format!("aiflame-{VERSION}-x86_64-linux.tar.gz"))));
    let folder = prefix.join("x86_64-conda-linux-gnu/sysroot/lib64");
    let mut compile = Command::new(prefix.join("bin/x86_64-conda-linux-gnu-gcc"));
    compile.arg(project("tests/programs/spawn_text.c")).arg("-o").arg(sandbox.path("spawn"));
    succeed(compile.arg(format!("-Wl,--dynamic-linker={}/ld-linux-x86-64.so.2", folder.display())));
    for preload in [String::new(), format!("./aiflame-{VERSION}-x86_64-linux/lib/libaiflame.so")] {
        let mut spawn = sandbox.command(sandbox.path("spawn"));
        let output = succeed(spawn.env("LD_LIBRARY_PATH", &folder).env("LD_PRELOAD", &preload));
        assert_eq!(stdout(&output), "refused\nrefused\n");
        assert_eq!(stderr(&output).contains("no kernel launches"), !preload.is_empty(), "{}", stderr(&output));
    }
}

#[test]
fn pip_builds_it_from_git() {
    if !project(".git").exists() {
        skip("this is not a git checkout");
    }
    let sandbox = Sandbox::new(Runtime::Intel);
    pip_install(&sandbox, format!("git+file://{}", project("").display()));
    assert_wheel_works(&sandbox);
    // The other tests see only what the release's linker makes.
    crate::embedding::assert_exports(&project("target/installs/release/libaiflame.so"));
}

#[test]
fn the_command_alone_says_where_to_get_the_library() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    // In a debug build, which the unit tests have made already.
    let mut cargo = Command::new(env!("CARGO"));
    succeed(
        cargo
            .args(["install", "--quiet", "--locked", "--debug", "--path"])
            .arg(project(""))
            .arg("--root")
            .arg(sandbox.path("cargo")),
    );
    for arguments in [&["record", "true"][..], &["doctor"]] {
        let message = refusal(sandbox.command(sandbox.path("cargo/bin/aiflame")).args(arguments), 1);
        assert_contains(&message, "`cargo install` installs only the command");
        assert_contains(&message, "`make install PREFIX=...`");
    }
}

#[test]
fn the_tarball_needs_only_an_old_c_library_and_builds_the_c_example() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let name = format!("aiflame-{VERSION}-x86_64-linux");
    succeed(sandbox.command("tar").arg("xf").arg(released(&format!("{name}.tar.gz"))));
    let prefix = sandbox.path(name);
    for file in ["bin/aiflame", "lib/libaiflame.so"] {
        let needs = stdout(&succeed(Command::new("readelf").arg("--version-info").arg(prefix.join(file))));
        let minors = needs
            .split("Name: GLIBC_2.")
            .skip(1)
            .map(|rest| rest.split(['.', ' ']).next().unwrap().parse::<u32>().unwrap());
        assert!(minors.max().unwrap() <= 17, "{needs}");
        let dynamic = stdout(&succeed(Command::new("readelf").arg("--dynamic").arg(prefix.join(file))));
        assert!(!dynamic.contains("PATH)"), "it would look for libraries where it was built: {dynamic}");
        let slows_every_start = file.starts_with("lib/") && ["[libm.", "[librt."].iter().any(|it| dynamic.contains(it));
        assert!(!slows_every_start, "{dynamic}");
    }
    assert_records(&sandbox, &prefix.join("bin/aiflame"));

    let mut pkg_config = sandbox.command(dependency("server/bin/pkg-config.bin"));
    let flags = stdout(&succeed(
        pkg_config.args(["--cflags", "--libs", "aiflame"]).env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")),
    ));
    let mut cc = sandbox.command("cc");
    cc.args(["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-o", "start_stop", "-isystem"])
        .arg(dependency("pocl/include"));
    succeed(
        cc.arg(project("examples/start-stop/start_stop.c"))
            .args(flags.split_whitespace())
            .arg(dependency("pocl/lib/libOpenCL.so")),
    );
    let libraries = std::env::join_paths([prefix.join("lib"), dependency("pocl/lib")]).unwrap();
    succeed(sandbox.command("./start_stop").env("LD_LIBRARY_PATH", libraries).env("AIFLAME_OUTPUT", "run"));
    let launches = sandbox.folded("launches");
    assert_eq!(
        [launches.weight(&["run_phase;coarse"]), launches.weight(&["run_phase;fine"]), launches.total()],
        [20, 20, 40]
    );
    assert!(sandbox.folded("time").weight(&["fine", "relax_[G];relax.cl:3_[G]"]) > 0);
    let json = sandbox.json();
    assert_eq!((&json["steps"][0]["step"], &json["steps"][19]["step"]), (&3.into(), &22.into()));
}

/// The status and the body.
fn http(address: &str, request: &str) -> (u32, String) {
    let mut connection = TcpStream::connect(address).unwrap();
    let body = if request.starts_with("POST") { "text" } else { "" };
    write!(
        connection,
        "{request} HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

#[test]
fn the_server_builds_with_cmake_from_an_installed_prefix_and_serves_its_own_graph() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let prefix = sandbox.path("a prefix");
    let mut make = sandbox.command("make");
    succeed(
        make.arg("-C")
            .arg(project(""))
            .arg("install")
            .arg(format!("PREFIX={}", prefix.display()))
            .env("BUILD", library().parent().unwrap()),
    );
    assert_records(&sandbox, &prefix.join("bin/aiflame"));
    let oldest_cpp = ["-std=c++11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-xc++", "-I"];
    succeed(
        sandbox.command("c++").args(oldest_cpp).arg(prefix.join("include")).arg(prefix.join("include/aiflame.hpp")),
    );

    succeed(sandbox.command("cp").arg("-r").arg(project("examples/server")).arg("source"));
    let prefixes = [prefix, dependency("pocl"), dependency("server")].map(|path| path.display().to_string()).join(";");
    let cmake = || sandbox.command(dependency("tools/bin/cmake"));
    succeed(cmake().args(["-S", "source", "-B", "build", &format!("-DCMAKE_PREFIX_PATH={prefixes}")]));
    succeed(cmake().args(["--build", "build"]));

    let mut server =
        sandbox.command("build/server").env("AIFLAME_OUTPUT", "run").stdout(Stdio::piped()).spawn().unwrap();
    let greeting = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address = greeting.rsplit(' ').next().unwrap();
    let outcome = std::panic::catch_unwind(|| {
        assert_eq!(http(address, "GET /debug/flamegraph").0, 404);
        std::thread::scope(|scope| {
            for route in ["POST /classify", "POST /embed", "POST /embed", "POST /classify"] {
                scope.spawn(move || (0..10).for_each(|_| assert_eq!(http(address, route).0, 200)));
            }
        });
        let (status, svg) = http(address, "GET /debug/flamegraph");
        assert!(
            status == 200
                && roxmltree::Document::parse_with_options(&svg, with_dtd()).is_ok()
                && svg.contains("dense.cl")
        );
        let by_route = |query| {
            let launches = Folded::parse(&http(address, query).1);
            ["classify", "embed"].map(|route| launches.weight(&["Workers::serve", route, "Model::infer"]))
        };
        assert_eq!(by_route("GET /debug/flamegraph?view=launches&format=folded&reset"), [20 * 8, 20 * 2]);
        http(address, "POST /embed");
        assert_eq!(by_route("GET /debug/flamegraph?view=launches&format=folded"), [0, 2]);
        assert_eq!(http(address, "GET /debug/flamegraph?view=colour").0, 400);
    });
    succeed(Command::new("sh").args(["-c", &format!("kill {}", server.id())]));
    assert!(server.wait().unwrap().success() && outcome.is_ok());
    assert_eq!(sandbox.folded("launches").total(), 202);
}

fn with_dtd<'a>() -> roxmltree::ParsingOptions<'a> {
    roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() }
}
