//! SYCL's own Level Zero adapters, over the test driver.

use super::machine::*;
use crate::harness::*;

#[test]
fn both_of_sycls_adapters_are_seen_and_timed() {
    let (builder, sycl) = (Sandbox::new(Runtime::Pocl), dependency("sycl/lib"));
    let mut icpx = builder.command(dependency("sycl/bin/icpx"));
    icpx.args(["-fsycl", "-O2", "-o", "app"]).arg(project("tests/programs/intel/app_sycl.cpp"));
    succeed(icpx.arg(format!("-Wl,-rpath,{}", sycl.display())));

    let (first, second) = (("SYCL_UR_USE_LEVEL_ZERO_V2", "0"), ("SYCL_UR_USE_LEVEL_ZERO_V2", "1"));
    let through_queues = ("UR_L0_USE_IMMEDIATE_COMMANDLISTS", "0");
    for adapter in [&[first][..], &[first, through_queues], &[second]] {
        for queue in [&[][..], &["in-order"], &["in-order", "profiling"]] {
            let machine = Machine::new().with(adapter).with(&[("ONEAPI_DEVICE_SELECTOR", "level_zero:*")]);
            let mut command = machine.profiled(builder.path("app"));
            command.env("LD_LIBRARY_PATH", std::env::join_paths([&dependency(NEW_LOADER), &sycl]).unwrap());
            assert!(stdout(&obeying(command.args(queue))).ends_with("done\n"));
            machine.assert_sites(&[("heavy::Heavy_[G]", 8, 8), ("light::Light_[G]", 2, 2)]);
            assert_eq!(machine.folded("launches").weight(&["main;heavy", "heavy::Heavy_[G]"]), 8);
            let bytes = machine.folded("bytes");
            let copies = [["upload", "copy host to device_[G]"], ["download", "copy device to host_[G]"]];
            assert_eq!(copies.map(|frames| bytes.weight(&frames)), [4096; 2], "{adapter:?} {queue:?}");
        }
    }
}
