//! Programs built by DPC++, and dpnp, on Intel's CPU runtime. The first have libsycl.so.8, and dpnp has .9.

use std::ops::RangeInclusive;
use std::process::Command;

use crate::harness::*;

const EXAMPLE: &str = "examples/sycl-matmul/matmul.cpp";
const CASES: &str = "tests/programs/sycl_cases.cpp";
const DPNP_DRIVER: &str = "dpnp/lib/libintelocl.so";
const DEFERRED: &str = "[deferred by SYCL]";

/// Builds a program and records it on the runtime that comes with the compiler. Returns its output.
fn build_and_record(sandbox: &Sandbox, source: &str) -> String {
    let mut icpx = sandbox.command(dependency("sycl/bin/icpx"));
    icpx.args(["-fsycl", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-o", "program"]).arg(project(source));
    succeed(icpx.arg(format!("-Wl,-rpath,{}", dependency("sycl/lib").display())));
    stdout(&succeed(on_driver(&mut sandbox.recorded("./program"), "sycl/lib/intel-ocl-cpu/libintelocl.so")))
}

/// The compiler and dpnp each come with a copy of Intel's runtime, which takes the place of the sandbox's.
fn on_driver<'a>(command: &'a mut Command, driver: &str) -> &'a mut Command {
    command.env("OCL_ICD_VENDORS", dependency(driver)).env("OCL_ICD_FILENAMES", dependency(driver))
}

fn users_frames(sandbox: &Sandbox, view: &str) -> Folded {
    let arguments = ["report", "run", "--frames", "user", "--view", view, "--format", "folded"];
    Folded::parse(&stdout(&succeed(&mut sandbox.aiflame(&arguments))))
}

/// From the first line that holds `first`, to the next that holds `last`.
fn lines_between(source: &str, first: &str, last: &str) -> RangeInclusive<usize> {
    let text = std::fs::read_to_string(project(source)).unwrap();
    let start = text.lines().position(|line| line.contains(first)).unwrap();
    start + 1..=start + 1 + text.lines().skip(start).position(|line| line.contains(last)).unwrap()
}

/// The weight of `file`'s lines right on top of `below`.
fn on_lines(time: &Folded, below: &str, file: &str, lines: RangeInclusive<usize>) -> u64 {
    lines.map(|line| time.weight(&[&format!("{below};{file}:{line}_[G]")])).sum()
}

#[test]
fn the_example_has_three_towers_as_wide_as_its_event_times_and_down_to_its_lines() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let output = build_and_record(&sandbox, EXAMPLE);
    let (launches, time) = (sandbox.folded("launches"), users_frames(&sandbox, "time"));
    let event_ms = |version: &str| -> f64 {
        let line = output.lines().find_map(|line| line.strip_prefix(version)?.strip_prefix(": "));
        line.unwrap().trim_end_matches(" ms").parse().unwrap()
    };
    let all_ms: f64 = ["basic", "local", "tiled"].map(event_ms).iter().sum();

    for (version, class, last_of_loop) in
        [("basic", "Basic", "sum +="), ("local", "LocalAccessor", "c[row][column]"), ("tiled", "Tiled", "] +=")]
    {
        let function = format!("multiply_{version}");
        let kernel = format!("-;matmul.cpp_[G];{function}::{class}_[G]");
        assert_eq!(launches.weight(&[&format!("main;{function};sycl::queue::submit"), &kernel]), 12, "{launches:#?}");

        let tower = format!("program;main;{function};{kernel}");
        let tower_ns = time.weight(&[&tower]) as f64;
        let body = lines_between(EXAMPLE, &format!("<class {class}>"), last_of_loop);
        let in_loop = on_lines(&time, &tower, "matmul.cpp", body.start() + 3..=*body.end()) as f64 / tower_ns;
        let (share, expected) = (tower_ns / time.total() as f64, event_ms(version) / all_ms);
        note(format!(
            "{version}: {share:.4} of the time, against {expected:.4} by events; {in_loop:.4} of it in its loop"
        ));
        assert!((share - expected).abs() < 0.03 && in_loop > 0.85, "{time:#?}");

        let submit = *lines_between(EXAMPLE, &format!("sycl::event {function}"), "queue.submit").end();
        assert_contains(&sandbox.report("run", "time", "text"), &format!("  {function} (matmul.cpp:{submit}) < main"));
    }
    assert_eq!(launches.total(), 36);

    // Which of the headers' functions keep instructions of their own depends on the processor.
    let inlined_ns = |line| {
        let caller = format!(";matmul.cpp:{line}_[G];inlined:sycl::");
        time.weight_where(|stack| stack.contains(&caller))
    };
    let kernels = lines_between(EXAMPLE, "<class Basic>", "c[top + y]");
    assert!(kernels.map(inlined_ns).sum::<u64>() > 0, "{time:#?}");
}

#[test]
fn kernels_have_the_names_that_were_written_and_deferred_launches_are_marked() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    build_and_record(&sandbox, CASES);
    let launches = users_frames(&sandbox, "launches");
    let has = |host: &str, kernel: &str| {
        let (host, kernel) = (format!("program;{host};-;"), format!(";{kernel}_[G]"));
        launches.weight_where(|stack| stack.starts_with(&host) && stack.ends_with(&kernel)) == 1
    };
    let expected = [
        ("main;named", "named::Named"),
        ("main;named", "shapes::Fill<float, 4>"),
        ("main;named", "shapes::Functor"),
        ("main;unnamed", "unnamed::{lambda#1}"),
        ("main;unnamed", "unnamed::{lambda#2}"),
        ("main;namesakes", "namesakes(sycl::queue&, float*)::{lambda()#1}"),
        ("main;namesakes", "namesakes(sycl::queue&, float*)::{lambda(sycl::id<1>)#1}"),
        ("main;in_groups", "in_groups::{lambda#1}"),
        ("main;in_groups", "in_groups::{lambda#2}"),
        ("main;generic<float>", "generic<float>::{lambda#1}"),
        ("main;rounded", "rounded::Rounded"),
        ("main;rounded", "rounded::{lambda#2}"),
        ("main;reduce", "reduce::Sum [reduction]"),
        ("main;reduce", "reduce::{lambda#2} [reduction]"),
        ("inside_host_task::{lambda#1}", "inside_host_task::{lambda#1}::InsideTask"),
        (DEFERRED, "poll_after_task::Polled"),
        ("main;after_host_accessor;[deferred by SYCL]", "after_host_accessor::AfterAccessor"),
    ];
    for (host, kernel) in expected {
        assert!(has(host, kernel), "{kernel} is not under {host}: {launches:#?}");
    }
    // The thread that waits races SYCL's own to launch this one.
    let awaited = "wait_after_task::Awaited";
    assert!(has(DEFERRED, awaited) || has("main;wait_after_task;[deferred by SYCL]", awaited), "{launches:#?}");
    assert_eq!(launches.total(), expected.len() as u64 + 1);

    assert_eq!(sandbox.json()["quality"]["truncated_stacks"], 0);
    let call_site = "[deferred by SYCL] < after_host_accessor (sycl_cases.cpp:";
    assert_contains(&sandbox.report("run", "time", "text"), call_site);

    // Nothing of the wrappers for rounding and reducing comes between a kernel and the function that it calls.
    let (time, churn) = (sandbox.folded("time"), lines_between(CASES, "float churn(", "return"));
    for kernel in ["shapes::Functor", "rounded::Rounded", "reduce::Sum [reduction]"] {
        let kernel = format!("sycl_cases.cpp_[G];{kernel}_[G]");
        let in_churn = on_lines(&time, &format!("{kernel};inlined:churn_[G]"), "sycl_cases.cpp", churn.clone());
        assert!(in_churn > time.weight(&[&kernel]) / 10 * 8, "{kernel}: {time:#?}");
    }
}

#[test]
fn every_launch_of_dpnp_is_counted_under_its_line_of_python() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let layer = sandbox.compile("counting_layer", "layer.so", &["-shared", "-fPIC"]);
    let train = |mut python: Command| {
        succeed(
            on_driver(&mut python, DPNP_DRIVER).arg(project("tests/programs/dpnp_mlp.py")).env("OPENCL_LAYERS", &layer),
        )
    };
    let python = dependency("dpnp/bin/python");
    let [plain, profiled] = [sandbox.command(&python), sandbox.preloaded(&python)].map(train);
    assert_eq!((&*stdout(&plain), &*stdout(&profiled)), ("4.638 1.338\n", "4.638 1.338\n"));

    let launches = sandbox.folded("launches");
    note(format!("{} launches", launches.total()));
    for output in [&plain, &profiled] {
        assert_contains(&stderr(output), &format!("layer saw {} launches", launches.total()));
    }
    assert_eq!(launches.weight_where(|stack| stack.starts_with("python;py::<module> (dpnp_mlp.py:")), launches.total());
    let quality = &sandbox.json()["quality"];
    assert_eq!((&quality["untimed_launches"], &quality["truncated_stacks"]), (&0.into(), &0.into()));

    let update = "dpnp::tensor::kernels::subtract::subtract_inplace_contig_kernel<float, float, 4, 2>_[G]";
    for line in lines_between("tests/programs/dpnp_mlp.py", "w2 -=", "w1 -=") {
        assert_eq!(launches.weight(&[&format!("py::train_step (dpnp_mlp.py:{line})"), update]), 20, "{launches:#?}");
    }
}

#[test]
fn a_deferred_launch_of_dpnp_is_marked() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let mut python = sandbox.recorded(dependency("dpnp/bin/python"));
    assert_eq!(
        stdout(&succeed(on_driver(&mut python, DPNP_DRIVER).arg(project("tests/programs/dpnp_deferred.py")))),
        "-999\n"
    );
    let launches = sandbox.folded("launches");
    let negative = "dpnp::tensor::kernels::negative::negative_contig_kernel<int, int, 4, 2>_[G]";
    let counts = (launches.weight(&[DEFERRED, negative]), launches.weight(&[DEFERRED]), launches.total());
    assert_eq!(counts, (1, 1, 2), "{launches:#?}");
}
