//! From the host's stack to the stall reason: launches, graphs, transfers and waits.

use std::fs;

use serde_json::json;

use super::driver::*;
use crate::harness::*;

/// Of a case that launches `work` three times under `host`.
fn assert_full_graph(case: &str, host: &str) {
    let (sandbox, output) = run_with::<&str>(case, &[]);
    let (sine, store) = (format!("inlined:wave_[G];{}", line("sine")), line("store"));
    let instructions = [
        (&sine, "FMUL", "stall:long_scoreboard", "0x60", 60),
        (&store, "FADD", "stall:short_scoreboard", "0x80", 25),
        (&sine, "MUFU", "active", "0x70", 10),
        (&store, "FADD", "active", "0x80", 5),
    ];
    let expected = |with_mnemonics: bool, each_sample: u64| {
        instructions.map(|(line, mnemonic, state, offset, samples)| {
            let mnemonic = if with_mnemonics { format!("{mnemonic}_[g];") } else { String::new() };
            (format!("{host};{WORK};{line};{mnemonic}{state}_[g];{offset}_[g]"), 3 * samples * each_sample)
        })
    };

    let drawn = fs::read_to_string(sandbox.path("run/flamegraph.folded")).unwrap();
    assert_stacks(&Folded::parse(&drawn), &expected(false, USUAL_NS / 100));
    assert!(drawn.lines().all(|stack| stack.starts_with("app;_start;")), "{drawn}");
    assert_contains(&stderr(&output), "mnemonics need nvdisasm");
    sandbox.assert_calls(host.split(';').nth(2).unwrap(), 3);
    assert_contains(&stderr(&output), "aiflame report ");

    let report = |view| {
        let mut report = sandbox.aiflame(&["report", "run", "--view", view, "--format", "folded"]);
        let output = succeed(report.env("PATH", toolkit("bin")));
        assert_eq!(stderr(&output), "");
        Folded::parse(&stdout(&output))
    };
    assert_stacks(&report("time"), &expected(true, USUAL_NS / 100));
    assert_stacks(&report("stalls"), &expected(true, 1)[..2]);
    assert_stacks(&report("launches"), &[(format!("{host};{WORK}"), 3)]);
    assert_eq!(losses(&sandbox), []);
}

#[test]
fn an_eager_launch_is_followed_to_the_instruction_and_its_stall() {
    assert_full_graph("eager_only", "eager_only;eager;cuLaunchKernel");
}

#[test]
fn a_replayed_launch_is_followed_to_the_instruction_and_its_stall() {
    assert_full_graph("graph_only", "graph_only;replay;cuGraphLaunch;[graph capture];graph_only;layer;cuLaunchKernel");
}

#[test]
fn record_gives_the_same_graph() {
    let sandbox = sandbox();
    succeed(with_case(sandbox.recorded(built("app")), "eager_only").env("PATH", toolkit("bin")));
    let drawn = Folded::parse(&fs::read_to_string(sandbox.path("run/flamegraph.folded")).unwrap());
    assert_eq!(drawn.weight(&["eager;cuLaunchKernel", WORK, "FMUL_[g];stall:long_scoreboard_[g]"]), 1_800_000);
    assert_eq!(drawn.total(), 3 * USUAL_NS);
}

#[test]
fn each_node_of_a_graph_has_the_stack_that_captured_it() {
    let sandbox = run("mixed_graph");
    let time = sandbox.folded("time");
    for (node, ns) in [
        ("prologue;cuMemcpyHtoDAsync;-;[transfer]_[G];copy host to device_[G]", 100),
        ("prologue;cuMemsetD8Async;-;[transfer]_[G];fill_[G]", 200),
        ("prologue;cuLaunchKernel;-;kernels.cu_[G];other_[G]", 3000),
        ("layer;cuLaunchKernel;-;kernels.cu_[G];work_[G]", 2 * USUAL_NS),
    ] {
        assert_eq!(time.weight(&["replay;cuGraphLaunch;[graph capture]", node]), 5 * ns, "{node} in {time:#?}");
    }
    assert_eq!((time.total(), sandbox.folded("launches").total()), (5 * (3300 + 2 * USUAL_NS), 15));
    assert_eq!(losses(&sandbox), []);
}

#[test]
fn a_four_to_one_split_is_exact_in_time_and_close_in_samples() {
    let sandbox = run("split");
    let (time, stalls) = (sandbox.folded("time"), sandbox.folded("stalls"));
    assert_eq!((time.weight(&["heavy"]), time.weight(&["light"])), (800 * USUAL_NS, 200 * USUAL_NS));
    assert_eq!(stalls.total(), 1000 * USUAL_STALLS);
    let share = stalls.weight(&["heavy"]) as f64 / stalls.total() as f64;
    assert!((0.77..0.83).contains(&share), "{share}");
    assert!(sandbox.json()["quality"]["apportioned_samples"].as_u64().unwrap() > 0);
    assert_eq!(losses(&sandbox), []);
}

#[test]
fn every_entry_point_gives_a_stack() {
    let sandbox = run("entry_points");
    let expected = [
        ("cuLaunchKernel", "work", 2, 1 + 2),
        ("cuLaunchKernelEx", "other", 1, 3),
        ("cuLaunchKernelEx", "work", 1, 4),
        ("cuLaunchCooperativeKernel", "work", 2, 5 + 6),
        ("cuLaunch", "work", 1, 7),
        ("cuLaunchGrid", "work", 1, 8),
        ("cuLaunchGridAsync", "work", 1, 9),
        ("cuGraphLaunch;[graph capture];entry_points;cuGraphAddKernelNode", "work", 2, 10 + 10),
        ("cuLaunchCooperativeKernelMultiDevice", "work", 2, 11 + 11),
    ];
    let stack = |call, kernel| format!("entry_points;{call};-;kernels.cu_[G];{kernel}_[G]");
    assert_stacks(&sandbox.folded("launches"), &expected.map(|(call, kernel, count, _)| (stack(call, kernel), count)));
    assert_stacks(&sandbox.folded("time"), &expected.map(|(call, kernel, _, us)| (stack(call, kernel), 1000 * us)));
}

#[test]
fn a_failed_launch_is_not_counted() {
    let sandbox = run("failures");
    assert_stacks(&sandbox.folded("launches"), &[(format!("failures;eager;cuLaunchKernel;{WORK}"), 1)]);
    assert_eq!(losses(&sandbox), []);
}

#[test]
fn every_transfer_has_its_size_and_direction() {
    let sandbox = run("transfers");
    let expected = [
        ("cuMemcpyHtoD", "copy host to device", 1000),
        ("cuMemcpyDtoH", "copy device to host", 2000),
        ("cuMemcpyDtoD", "copy device to device", 3000),
        ("cuMemcpyHtoDAsync", "copy host to device", 4000),
        ("cuMemcpyDtoHAsync", "copy device to host", 5000),
        ("cuMemcpyPeerAsync", "copy device to device", 6000),
        ("cuMemsetD8", "fill", 7000),
        ("cuMemsetD8Async", "fill", 8000),
    ]
    .map(|(call, kind, bytes)| (format!("transfers;{call};-;[transfer]_[G];{kind}_[G]"), bytes));
    assert_stacks(&sandbox.folded("bytes"), &expected);
    // A byte takes a nanosecond.
    assert_stacks(&sandbox.folded("time"), &expected);
    assert_eq!(losses(&sandbox), []);
}

#[test]
fn only_calls_that_block_are_waits() {
    let wait = run("waits").folded("wait");
    // A copy runs inside its call, which cannot be shorter than that.
    let least_ns = [
        ("cuMemcpyHtoD", 10_000_000),
        ("to_pageable;cuMemcpyDtoHAsync", 20_000_000),
        ("cuEventSynchronize", 1),
        ("cuStreamSynchronize", 1),
        ("cuCtxSynchronize", 1),
    ];
    for (call, ns) in least_ns {
        assert!(wait.weight(&[&format!("waits;{call}")]) >= ns, "{call} in {wait:#?}");
    }
    assert_eq!(wait.0.len(), least_ns.len(), "{wait:#?}");
}

#[test]
fn json_has_shapes_stalls_collectives_and_capabilities() {
    let mut report = run("shapes").json();
    let rounded = |share: f64| (share * 1e9).round();
    for shape in report["kernels"][0]["shapes"].as_array_mut().unwrap() {
        for share in ["blocks_per_multiprocessor", "occupancy"] {
            shape[share] = rounded(shape[share].as_f64().unwrap()).into();
        }
    }
    let shape = |grid: [u32; 3], block: [u32; 3], shared: u32, calls: u64| {
        let [blocks, threads] = [grid, block].map(|sizes| f64::from(sizes.iter().product::<u32>()));
        json!({"grid": grid, "block": block, "registers_per_thread": 40, "shared_memory_bytes": shared,
            "calls": calls, "total_ns": calls * USUAL_NS, "blocks_per_multiprocessor": rounded(blocks / 132.0),
            "occupancy": rounded(blocks / 132.0 * threads / 2048.0)})
    };
    let [work, collective] = &report["kernels"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!(work["shapes"], json!([shape([2, 3, 4], [5, 6, 7], 1536, 3), shape([1, 1, 1], [32, 1, 1], 512, 1)]));
    assert_eq!(work["stalls"], json!({"long_scoreboard": 240, "short_scoreboard": 100}));
    assert_eq!(json!([work["name"], work["samples"], work["communication"]]), json!(["work", 400, false]));
    assert_eq!(
        json!([collective["name"], collective["total_ns"], collective["stalls"], collective["communication"]]),
        json!(["ncclDevKernel_AllReduce_Sum_f32_RING_LL", 5000, null, true])
    );
    assert_eq!(
        report["devices"][0]["capabilities"],
        json!({"compute_capability": [9, 0], "memory_bytes": 80_u64 << 30, "multiprocessors": 132, "warp_threads": 32,
            "threads_per_multiprocessor": 2048, "blocks_per_multiprocessor": 24, "registers_per_multiprocessor": 65536,
            "shared_memory_bytes_per_multiprocessor": 233_472})
    );
}

#[test]
fn utilisation_sm_efficiency_and_occupancy_follow_each_launchs_shape() {
    let report = run("filling").json();
    let period_ms = report["periods"][0]["total_ns"].as_f64().unwrap() / 1e6;
    assert!(period_ms > 99.9, "{period_ms}");
    // Registers leave room for 6 of the large grid's blocks, of 256 threads. The small one has 33 of 128.
    let occupancies = [6.0 * 256.0 / 2048.0, 33.0 / 132.0 * 128.0 / 2048.0];
    let expected = [
        ("utilisation", 80.0 / period_ms),
        ("sm_efficiency", (20.0 + 60.0 / 4.0) / period_ms),
        ("occupancy", (20.0 * occupancies[0] + 60.0 * occupancies[1]) / 80.0),
    ];
    for (name, share) in expected {
        let found = report["devices"][0][name].as_f64().unwrap();
        assert!((found / share - 1.0).abs() < 0.01, "{name}: {found} against {share}");
    }
}

#[test]
fn eight_threads_lose_nothing() {
    let sandbox = run("threads");
    let weight = |view| sandbox.folded(view).weight(&["worker;cuLaunchKernel", WORK]);
    assert_eq!(["launches", "time", "stalls"].map(weight), [36_000, 36_000_000, 36_000]);
    assert_eq!(losses(&sandbox), []);
}

#[test]
fn a_kernel_that_is_running_at_exit_is_counted_as_untimed() {
    let sandbox = run("unfinished");
    let (launches, time) = (sandbox.folded("launches"), sandbox.folded("time"));
    assert_eq!((launches.weight(&["work_[G]"]), launches.weight(&["other_[G]"])), (2, 1));
    assert_eq!((time.weight(&["eager"]), time.total()), (2 * USUAL_NS, 2 * USUAL_NS));
    assert_eq!(losses(&sandbox), [("untimed_launches".into(), 1)]);
}
