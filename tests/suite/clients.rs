//! Other people's programs run unchanged. A layer of the test's counts their launches independently.

use std::ffi::OsStr;
use std::process::Command;

use crate::harness::*;

/// Runs a program without and then with aiflame. Returns the launches, and the two outputs.
fn compare(sandbox: &Sandbox, program: impl AsRef<OsStr>, configure: impl Fn(&mut Command)) -> (Folded, [String; 2]) {
    let layer = sandbox.compile("counting_layer", "layer.so", &["-shared", "-fPIC"]);
    let [plain, profiled] = [sandbox.command(&program), sandbox.preloaded(&program)].map(|mut command| {
        configure(command.env("OPENCL_LAYERS", &layer));
        succeed(&mut command)
    });
    let launches = sandbox.folded("launches");
    for output in [&plain, &profiled] {
        assert_contains(&stderr(output), &format!("layer saw {} launches", launches.total()));
    }
    let quality = &sandbox.json()["quality"];
    assert_eq!((&quality["untimed_launches"], &quality["truncated_stacks"]), (&0.into(), &0.into()));
    note(format!("{} launches", launches.total()));
    (launches, [stdout(&plain), stdout(&profiled)])
}

fn compare_python(sandbox: &Sandbox, script: &str, variables: &[(&str, &str)]) -> Folded {
    let (launches, [plain, profiled]) = compare(sandbox, dependency("intel-opencl/bin/python"), |command| {
        command.arg(project("tests/programs").join(script)).envs(variables.iter().copied());
        // For the loader, and for the newer C++ library that PoCL needs.
        command.env("LD_LIBRARY_PATH", dependency("pocl/lib"));
    });
    assert!(!plain.is_empty() && plain == profiled, "{plain}\n{profiled}");
    assert_eq!(launches.weight_where(|stack| stack.starts_with("python;py::<module> (")), launches.total());
    launches
}

#[test(for RUNTIMES)]
fn clpeak(runtime: Runtime) {
    let sandbox = Sandbox::new(runtime);
    let (launches, outputs) =
        compare(&sandbox, dependency("clients/bin/clpeak"), |command| _ = command.arg("--kernel-latency"));
    assert_eq!(launches.total(), 20_002);
    let [plain, profiled] = outputs.map(|output| output.replace(|c: char| c.is_ascii_digit(), ""));
    assert_eq!(plain, profiled);
}

#[test(for RUNTIMES)]
fn clblast(runtime: Runtime) {
    let sandbox = Sandbox::new(runtime);
    let (headers, library) =
        (format!("-I{}", dependency("clients/include").display()), dependency("clients/lib/libclblast.so"));
    let program = sandbox.build_with("sgemm", "clients/lib", &[&headers, library.to_str().unwrap()]);
    let (launches, [plain, profiled]) = compare(&sandbox, program, |_| {});
    assert_eq!(plain, profiled);
    assert_eq!(launches.weight(&["main;multiply;CLBlastSgemm", "clblast::Xgemm<float>::DoGemm"]), 20, "{launches:#?}");
}

#[test]
fn pyopencl() {
    let launches = compare_python(&Sandbox::new(Runtime::Intel), "pyopencl_mlp.py", &[]);
    assert_eq!(launches.weight(&["dense_[G]"]), 500);
}

#[test]
fn opencv_dnn() {
    // Not on Intel's runtime, where OpenCV's convolutions give other numbers on every run.
    let variables = [("OPENCV_OPENCL_DEVICE", ":CPU:"), ("OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES", "1")];
    assert!(compare_python(&Sandbox::new(Runtime::Pocl), "opencv_dnn.py", &variables).total() >= 40);
}

#[test]
fn tinygrad() {
    let variables = [("DEV", "CL"), ("CACHELEVEL", "0")];
    let sandbox = Sandbox::new(Runtime::Pocl);
    let launches = compare_python(&sandbox, "tinygrad_train.py", &variables);
    assert_eq!(launches.weight(&["-;[jit]_[G]"]), launches.total(), "a binary was not traced to its source");
    assert!(sandbox.json()["lines"][0]["text"].as_str().is_some_and(|text| !text.is_empty()));
}

#[test]
fn the_tinygrad_example_generates_with_distilgpt2_under_its_own_lines() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let mut python = sandbox.recorded(dependency("intel-opencl/bin/python"));
    python.arg(project("examples/tinygrad-gpt2/generate.py")).args(["The capital of France is", "--tokens", "2"]);
    python.envs([("DEV", "CL"), ("CACHELEVEL", "0")]).env("LD_LIBRARY_PATH", dependency("pocl/lib"));
    assert_eq!(stdout(&succeed(with_models(&mut python))), "The capital of France is the capital\n");
    let time = sandbox.folded("time");
    assert_eq!(time.weight_where(|stack| stack.contains(";py::main (generate.py:")), time.total());
}
