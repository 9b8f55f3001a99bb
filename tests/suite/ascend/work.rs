//! Each kind of launch, in each way of binding and of timing.

use serde_json::{Value, json};

use super::toolkit::*;
use crate::harness::*;

pub const BINDINGS: [(&str, &[(&str, &str)]); 4] =
    [("lazy", &[]), ("bound", &[]), ("dlsym", &[]), ("dlsym", &[("SIM_SCOPE", "global")])];

/// Of the case `operators`.
pub const OPERATORS_BY_EVENTS: [(&str, &str, u64, u64); 7] = [
    ("operators;add;aclnnAdd", "aclnnAdd", 3, ADD_NS),
    ("operators;multiply;aclnnMatmul", "aclnnMatmul", 3, MATMUL_NS),
    ("operators;nest;aclnnAddmm", "aclnnAddmm", 1, PRODUCT_NS + ADD_NS),
    ("operators;do_nothing;aclnnEmpty", "aclnnEmpty", 1, 0),
    ("operators;duplicate;aclnnInplaceCopy", "aclnnInplaceCopy", 1, 20_000),
    ("operators;use_another;aclnnOther777", "aclnnOther777", 1, ADD_NS),
    ("kernels;rtKernelLaunch", "triton_fused", 1, 60_000),
];

pub const OPERATORS_BY_MSPTI: [(&str, &str, u64, u64); 8] = [
    ("operators;add;aclnnAdd", "Add", 3, ADD_NS),
    ("operators;multiply;aclnnMatmul", "TransData", 3, LAYOUT_NS),
    ("operators;multiply;aclnnMatmul", "MatMulV2", 3, PRODUCT_NS),
    ("operators;nest;aclnnAddmm", "MatMulV2", 1, PRODUCT_NS),
    ("operators;nest;aclnnAddmm", "Add", 1, ADD_NS),
    ("operators;duplicate;aclnnInplaceCopy;aclrtMemcpyAsync", "copy device to device", 1, 20_000),
    ("operators;use_another;aclnnOther777", "Add", 1, ADD_NS),
    ("kernels;rtKernelLaunch", "triton_fused", 1, 60_000),
];

/// The rest of the case `kernels`, given the name of a kernel that only MSPTI can name.
pub fn scalings(by_symbol: &'static str) -> [(&'static str, &'static str, u64, u64); 3] {
    [
        ("kernels;aclrtLaunchKernel", "scale", 1, 20_000),
        ("kernels;aclrtLaunchKernelWithHostArgs", "scale", 1, 20_000),
        ("kernels;aclrtLaunchSIMTKernelWithArgsArray", by_symbol, 1, 20_000),
    ]
}

fn row<'a>(report: &'a Value, table: &str, name: &str) -> &'a Value {
    report[table]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {table}"))
}

#[test]
fn events_time_each_outermost_call_on_its_stack_in_every_binding() {
    let expected = [&OPERATORS_BY_EVENTS[..], &scalings("aclrtLaunchSIMTKernelWithArgsArray")].concat();
    for (binding, variables) in BINDINGS {
        assert_work(&current().run_as(binding, "operators kernels", &[variables, BY_EVENTS].concat()).0, &expected);
    }
}

#[test]
fn mspti_times_each_kernel_on_its_stack_in_every_binding() {
    let expected = [&OPERATORS_BY_MSPTI[..], &scalings("scale")].concat();
    for (binding, variables) in BINDINGS {
        assert_work(&current().run_as(binding, "operators kernels", variables).0, &expected);
    }
}

#[test]
fn an_older_release_is_timed_by_events_and_says_why() {
    let expected =
        [&OPERATORS_BY_EVENTS[..], &[("kernels;aclrtLaunchKernel", "aclrtLaunchKernel", 1, 20_000)]].concat();
    for (binding, variables) in BINDINGS {
        let (sandbox, output) = old().run_as(binding, "operators linger kernels", variables);
        assert_work(&sandbox, &expected);
        assert_contains(
            &stderr(&output),
            "MSPTI, a part of CANN's toolkit, could not be opened (libmspti.so: cannot open",
        );
    }
}

#[test]
fn a_function_that_cann_lacks_stays_absent() {
    for (binding, variables) in BINDINGS {
        let (sandbox, _) = current().run_as(binding, "absent", variables);
        assert_work(&sandbox, &[("absent;add;aclnnAdd", "Add", 1, ADD_NS)]);
    }
}

#[test]
fn kernels_have_their_cores_and_devices() {
    let report = run("operators search", &[]).json();
    let cores = ["Add", "MatMulV2", "NonZero"].map(|name| row(&report, "kernels", name)["core_type"].clone());
    assert_eq!(cores, ["AI_VECTOR_CORE", "AI_CORE", "AI_CPU"]);
    assert_eq!(row(&report, "operator_types", "MatMulV2")["total_ns"], 4 * PRODUCT_NS);
    assert_eq!(
        report["devices"].as_array().unwrap().iter().map(|device| &device["name"]).collect::<Vec<_>>(),
        ["Ascend910B4"]
    );
}

#[test]
fn an_operator_that_waits_inside_is_one_launch_and_a_wait() {
    for (variables, name) in [(BY_EVENTS, "aclnnNonzero"), (&[], "NonZero")] {
        let sandbox = run("search finish", variables);
        assert_stacks(&sandbox.folded("launches"), &[(format!("search;aclnnNonzero;{}", kernel(name)), 1)]);
        assert!(sandbox.folded("wait").weight(&["search;aclnnNonzero;aclrtSynchronizeStream"]) >= 700_000);
    }
}

#[test]
fn compiling_an_operator_is_not_time_on_an_idle_device() {
    let sandbox = run("compile", &[("SIM_EAGER", "1"), BY_EVENTS[0]]);
    let stack = format!("compile;aclopCompileAndExecute;{}", kernel("Relu"));
    assert_stacks(&sandbox.folded("launches"), &[(&stack, 1)]);
    // The compiler takes 100 ms.
    assert!((30_000..90_000_000).contains(&sandbox.folded("time").total()));
    assert_eq!(
        run("compile", &[]).folded("time").weight(&["compile;aclopCompileAndExecute", &kernel("te_relu")]),
        30_000
    );
}

#[test]
fn an_exchange_counts_once_with_its_size_and_a_group_counts_as_one() {
    let by_events = ["HcclAllReduce", "HcclGroupEnd"];
    let ways = [
        (BY_EVENTS, by_events),
        (&[("SIM_MSPTI_OLD", "1")], by_events),
        (&[], ["hcom_allReduce", "hcom_batchSendRecv"]),
    ];
    for (variables, [reduction, group]) in ways {
        let sandbox = run("exchanges", variables);
        assert_work(
            &sandbox,
            &[("exchanges;HcclAllReduce", reduction, 1, 1_000_000), ("exchanges;HcclGroupEnd", group, 1, 300_000)],
        );
        let profile = load::load(&[sandbox.path("run")]).unwrap();
        let collectives = &profile.processes[0].timeline.collectives;
        assert_eq!(collectives.iter().map(|it| it.bytes).collect::<Vec<_>>(), [Some(1_000_000), Some(300_000)]);
        assert_eq!(collectives[0].name, "all_reduce");
    }
}

#[test]
fn a_wait_that_times_out_has_its_time() {
    let wait = run("times_out", &[]).folded("wait");
    assert!(wait.weight(&["times_out;aclrtSynchronizeStreamWithTimeout"]) >= 20_000_000, "{wait:?}");
}

#[test]
fn copies_have_their_directions_bytes_and_times_and_blocks_their_peak() {
    for variables in [BY_EVENTS, &[]] {
        let sandbox = run("copies", variables);
        let stack = |call: &str, name: &str| format!("copies;{call};-;[transfer]_[G];{name}_[G]");
        let bytes = [
            (stack("aclrtMemcpy", "copy host to device"), 100_000),
            (stack("aclrtMemcpyAsync", "copy device to host"), 7000),
            (stack("aclrtMemcpy2dAsync", "copy device to device"), 3000),
            (stack("aclrtMemsetAsync", "fill"), 900),
            (stack("aclrtMemcpyBatchAsync", "copy host to device"), 400),
        ];
        assert_stacks(&sandbox.folded("bytes"), &bytes);
        let (time, wait) = (sandbox.folded("time"), sandbox.folded("wait"));
        assert!(bytes[1..].iter().all(|(stack, bytes)| time.weight(&[stack]) == 10 * bytes), "{time:?}");
        assert!(
            time.weight(&[&bytes[0].0]) >= 1_000_000 && wait.weight(&["aclrtMemcpy"]) == time.weight(&[&bytes[0].0])
        );
        assert!(wait.weight(&["copies;aclrtSynchronizeStreamWithTimeout"]) >= 113_000);
        let profile = load::load(&[sandbox.path("run")]).unwrap();
        let peaks: Vec<_> = profile.memory_peaks.iter().map(|peak| (peak.pool.name(), peak.allocated_bytes)).collect();
        assert_eq!(peaks, [("npu:0".into(), 130_000)]);
        assert_eq!(profile.processes[0].timeline.memory.last().unwrap().allocated_bytes, Some(35_000));
    }
}

#[test]
fn work_that_waits_for_another_stream_starts_after_it() {
    for variables in [BY_EVENTS, &[]] {
        let profile = load::load(&[run("ordered", variables).path("run")]).unwrap();
        let work = &profile.processes[0].timeline.work;
        let [.., product, sum] = work[..] else { panic!() };
        assert_eq!(sum.span.duration_ns(), ADD_NS);
        // The events' clock counts microseconds, and the host's idea of it may slip by 50 a second.
        assert!(sum.span.start_ns.abs_diff(product.span.end_ns) < 10_000, "{:?} {:?}", product.span, sum.span);
        assert!(work.iter().all(|event| event.submit_ns <= Some(event.span.start_ns)));
    }
}

#[test]
fn calls_are_counted_by_function_with_their_host_times() {
    let report = run("operators compile copies", BY_EVENTS).json();
    let calls = ["aclnnAdd", "aclnnEmpty", "aclrtMalloc", "aclrtSynchronizeDevice", "aclrtMemcpy"];
    assert_eq!(json!(calls.map(|name| &row(&report, "api_calls", name)["calls"])), json!([3, 1, 3, 2, 1]));
    let time_ns = |name, figure: &str| row(&report, "api_calls", name)[figure].as_u64().unwrap();
    assert!(time_ns("aclopCompileAndExecute", "total_ns") >= 100_000_000);
    let [shortest_ns, longest_ns, total_ns] =
        ["min_ns", "max_ns", "total_ns"].map(|figure| time_ns("aclrtSynchronizeDevice", figure));
    assert!(shortest_ns < longest_ns && shortest_ns + longest_ns == total_ns);
}

#[test]
fn thirty_thousand_launches_are_all_timed() {
    for variables in [BY_EVENTS, &[]] {
        assert_work(&run("many", variables), &[("many;aclrtLaunchKernel", "tiny", 30_000, 1000)]);
    }
}
