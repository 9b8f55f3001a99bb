//! The OpenCL backend sees everything, and neither the program nor its layers see the backend.

use crate::harness::*;

#[test(for RUNTIMES)]
fn every_transfer_has_its_size_and_direction(runtime: Runtime) {
    let expected = [
        ("buffers", "WriteBuffer", "copy host to device", 1000),
        ("buffers", "CopyBuffer", "copy device to device", 2000),
        ("buffers", "FillBuffer", "fill", 3000),
        ("buffers", "ReadBuffer", "copy device to host", 4000),
        ("buffers", "MapBuffer", "map", 5000),
        ("buffers", "WriteBufferRect", "copy host to device", 60),
        ("buffers", "CopyBufferRect", "copy device to device", 80),
        ("buffers", "ReadBufferRect", "copy device to host", 100),
        ("images", "WriteImage", "copy host to device", 40),
        ("images", "CopyImage", "copy device to device", 80),
        ("images", "CopyImageToBuffer", "copy device to device", 120),
        ("images", "CopyBufferToImage", "copy device to device", 160),
        ("images", "FillImage", "fill", 200),
        ("images", "ReadImage", "copy device to host", 240),
        ("images", "MapImage", "map", 280),
        ("shared_virtual_memory", "SVMMemcpy", "copy", 100),
        ("shared_virtual_memory", "SVMMemFill", "fill", 200),
        ("shared_virtual_memory", "SVMMap", "map", 300),
        ("unified_memory", "MemcpyINTEL", "copy host to device", 11),
        ("unified_memory", "MemcpyINTEL", "copy device to device", 22),
        ("unified_memory", "MemcpyINTEL", "copy device to host", 33),
        ("unified_memory", "MemFillINTEL", "fill", 44),
    ];
    let sandbox = Sandbox::new(runtime);
    succeed(&mut sandbox.preloaded(sandbox.build("transfers")));
    let bytes = sandbox.folded("bytes");
    for (site, call, kind, size) in expected {
        let stack = format!("main;{site};clEnqueue{call};-;[transfer]_[G];{kind}_[G]");
        assert_eq!(bytes.weight(&[&stack]), size, "{runtime:?}: {stack} in {bytes:#?}");
    }
    assert_eq!(bytes.0.len(), expected.len());
    sandbox.assert_calls("clEnqueueMemcpyINTEL", 3);

    let report = sandbox.json();
    let calls = |name: &str| {
        report["transfers"].as_array().unwrap().iter().find(|kind| kind["name"] == name).unwrap()["calls"].clone()
    };
    assert_eq!((calls("unmap"), calls("migrate")), (3.into(), 1.into()));
    assert_eq!(sandbox.folded("launches").weight(&["wait_300_ms;clEnqueueTask;-;[jit]_[G];empty_[G]"]), 1);

    assert_eq!(
        sandbox.folded("launches").weight(&["replay_twice;clEnqueueCommandBufferKHR", "[command buffer]_[G]"]),
        2
    );
    assert_eq!(report["quality"]["untimed_launches"], 2);

    let wait = sandbox.folded("wait");
    assert!(wait.weight(&["wait_300_ms;clWaitForEvents"]) > 250_000_000, "{wait:#?}");
    assert!(wait.weight(&["buffers;clEnqueueReadBuffer"]) > 0 && wait.weight(&["main;clFinish"]) > 0);
    assert_eq!(wait.weight(&["clEnqueueWriteBuffer"]), 0, "that write does not block");
}

#[test(for RUNTIMES)]
fn the_program_sees_no_difference(runtime: Runtime) {
    let sandbox = Sandbox::new(runtime);
    let program = sandbox.build("observe");
    let (plain, profiled) =
        (stdout(&succeed(&mut sandbox.command(&program))), stdout(&succeed(&mut sandbox.preloaded(&program))));
    for (number, (plain, profiled)) in plain.lines().zip(profiled.lines()).enumerate() {
        assert_eq!(plain, profiled, "{runtime:?}, line {number}");
    }
    assert_eq!(plain.lines().count(), profiled.lines().count());
    // The queues did profile, and calls that failed were not counted.
    let queues = plain.matches("created with status 0").count() as u64;
    assert_eq!(sandbox.folded("launches").total(), 2 * queues + 12);
    assert_eq!(sandbox.json()["quality"]["untimed_launches"], 0);
}

#[test(for RUNTIMES)]
fn the_users_layers_keep_working_under_both_loaders_and_in_children(runtime: Runtime) {
    let loader = if runtime == Runtime::Pocl { "pocl/lib" } else { "intel-opencl/lib" };
    let sandbox = Sandbox::new(runtime);
    let layers = ["first.so", "second.so"].map(|name| sandbox.compile("counting_layer", name, &["-shared", "-fPIC"]));
    let mut command = sandbox.preloaded(sandbox.build_with("lifecycle", loader, &[]));
    let messages = stderr(&succeed(command.arg("exec").env("OPENCL_LAYERS", std::env::join_paths(layers).unwrap())));
    assert_eq!(messages.matches("layer saw 1 launches, 0 with an event").count(), 2, "{messages}");
    assert_eq!(messages.matches("layer saw 3 launches, 0 with an event").count(), 2, "{messages}");
    let launches = sandbox.folded("launches");
    assert_eq!((launches.weight(&["once"]), launches.weight(&["thrice"])), (1, 3));
}

#[test]
fn a_layer_that_the_system_installed_keeps_working() {
    for hash_table in ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv"] {
        let sandbox = Sandbox::new(Runtime::Pocl);
        let layer =
            sandbox.compile("counting_layer", "layer.so", &["-shared", "-fPIC", "-DPLAIN_CALLS_OTHER", hash_table]);
        std::fs::write(sandbox.path("counting.lay"), format!("{}\n", layer.display())).unwrap();
        let output = succeed(
            sandbox.preloaded(sandbox.build("lifecycle")).arg("thrice").env("OPENCL_LAYER_PATH", sandbox.path("")),
        );
        assert_contains(&stderr(&output), "layer saw 3 launches");
        assert_eq!(
            (sandbox.folded("launches").total(), &sandbox.json()["quality"]["untimed_launches"]),
            (3, &0.into())
        );
    }
}

#[test]
fn hooks_only_forward_calls_that_come_before_our_constructor() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let early = sandbox.build_with("early_loader", "pocl/lib", &["-shared", "-fPIC"]);
    let program = sandbox.build_with("lifecycle", "pocl/lib", &["-Wl,--no-as-needed", early.to_str().unwrap()]);
    let output = succeed(sandbox.preloaded(program).arg("thrice"));
    assert_contains(&stdout(&output), "149 of 149 calls were forwarded");
    assert_eq!(sandbox.folded("launches").total(), 3);
}
