//! Every call that launches, copies or waits, however the program found it.

use super::machine::*;
use crate::harness::*;

#[test]
fn a_plain_preload_draws_from_the_host_to_the_stall_however_the_program_finds_the_loader() {
    for loader in LOADERS {
        // Bound at its start, the program needs functions that the old loader lacks.
        for app in ["app", "app_dlsym"].into_iter().chain((loader == NEW_LOADER).then_some("app_bound")) {
            let machine = Machine::new().with_loader(loader).with_app(app).run("split --offsets=0x2e8,0x2a8,0x340");
            machine.assert_sites(&[("main;split;heavy", 80, 80), ("main;split;light", 20, 20)]);
            let drawn = Folded::parse(&std::fs::read_to_string(machine.path("run/flamegraph.folded")).unwrap());
            let launch = format!("zeCommandListAppendLaunchKernel;{DENSE}");
            let mad = "inlined:dot_row_[G];inlined:weigh_[G];dense.cl:5_[G];mad_[g]";
            let expected = [
                (format!("{launch};{mad};stall:sbid_[g];0x2e8_[g]"), 60),
                (format!("{launch};{mad};active_[g];0x2e8_[g]"), 10),
                (format!("{launch};inlined:dot_row_[G];dense.cl:12_[G];send_[g];stall:send_[g];0x2a8_[g]"), 20),
                (format!("{launch};dense.cl:21_[G];send_[g];stall:pipestall_[g];0x340_[g]"), 5),
            ];
            for (frames, percent) in expected {
                let share = drawn.weight(&[&frames]) as f64 / MILLISECOND as f64;
                assert!((share - f64::from(percent)).abs() < 1.0, "{share} in {frames} of {drawn:#?}");
            }
            let stalls = machine.folded("stalls");
            assert_eq!((stalls.total(), stalls.weight(&["stall:sbid_[g]"])), (100 * USUAL_STALLS, 6000));
            assert!(stalls.weight(&["heavy"]).abs_diff(80 * USUAL_STALLS) < 200, "{stalls:#?}");
            assert_eq!(machine.notes(), "[]");
            machine.assert_calls("zeCommandListAppendLaunchKernel", 100);
        }
    }
}

#[test]
fn every_launch_call_is_counted() {
    for loader in LOADERS {
        let machine = Machine::new().with_loader(loader).run("launch_calls");
        machine.assert_sites(&[("plain", 1, 1), ("cooperative", 1, 2), ("indirect", 1, 3), ("multiple", 2, 0)]);
        assert_eq!(machine.quality("untimed_launches"), 2);
    }
    let newer = Machine::new().with_app("app_dlsym").run("newer_launch_calls");
    newer.assert_sites(&[("with_parameters", 1, 6), ("with_arguments", 1, 7)]);
}

#[test]
fn every_copy_has_its_direction_size_and_time() {
    let (to_device, to_host) = ("copy host to device", "copy device to host");
    let (in_device, in_host) = ("copy device to device", "copy host to host");
    let copies = [
        ("host_to_device", to_device, 1000),
        ("fill_device", "fill", 16_000),
        ("device_to_host", to_host, 2000),
        ("device_to_device", in_device, 3000),
        ("host_to_host", in_host, 400),
        ("unregistered_to_device", to_device, 5000),
        ("device_to_shared", in_device, 6000),
        ("region_to_device", to_device, 7000),
        ("flat_region_to_host", to_host, 8000),
        ("from_context", in_device, 9000),
    ];
    let newer = [("fill_with_parameters", "fill", 12_000), ("copy_with_parameters", to_host, 11_000)];
    let images = [
        ("image_from_memory", to_device, 2048),
        ("image_to_image", in_device, 2048),
        ("image_region", in_device, 100),
        ("image_to_memory", to_host, 200),
        ("pitched_to_memory", in_device, 300),
        ("pitched_from_memory", to_device, 400),
    ];
    for (case, expected) in [("copies", &copies[..]), ("newer_copies", &newer), ("image_copies", &images)] {
        let machine = Machine::new().run(case);
        let (moved, time) = (machine.folded("bytes"), machine.folded("time"));
        for &(site, kind, bytes) in expected {
            assert_eq!(moved.weight(&[site, &format!("[transfer]_[G];{kind}_[G]")]), bytes, "{site}");
            assert!(time.weight(&[site]).abs_diff(8000 + bytes) < 80, "{site}: {time:#?}");
        }
        assert_eq!(moved.0.len(), expected.len());
    }
}

#[test]
fn every_wait_is_charged_to_its_stack() {
    let older = [("wait_for_event", 20), ("wait_for_queue", 40), ("wait_for_fence", 60), ("wait_in_launch", 80)];
    for (case, sites) in [("waits", &older[..]), ("newer_waits", &[("wait_for_list", 30), ("wait_for_device", 50)])] {
        let waits = Machine::new().run(case).folded("wait");
        assert!(sites.iter().all(|&(site, ms)| waits.weight(&[site]) > ms * MILLISECOND / 4), "{waits:#?}");
        assert_eq!(waits.0.len(), sites.len());
    }
}

#[test]
fn a_refused_launch_is_not_counted_and_keeps_its_error() {
    let machine = Machine::new();
    let messages = stderr(&succeed(&mut machine.case("failing_launch")));
    assert_eq!(
        (messages.matches("violation").count(), messages.matches("groups is null").count()),
        (2, 2),
        "{messages}"
    );
    machine.assert_sites(&[("heavy", 3, 3), ("light", 2, 2)]);
}

#[test]
fn times_are_exact_where_the_clock_wraps() {
    // The run takes a tenth of a second, which is more than a million ticks.
    for (platform, start) in [("pvc", "-600000"), ("bmg", "4294367296")] {
        let machine =
            Machine::new().with(&[("TEST_GPU_PLATFORM", platform), ("TEST_ZE_CLOCK_START", start)]).run("split");
        machine.assert_sites(&[("heavy", 80, 80), ("light", 20, 20)]);
        assert_eq!(machine.folded("stalls").total(), 100 * USUAL_STALLS);
    }
}

#[test]
fn level_zero_stays_absent_where_it_is_and_untouched_where_it_is_left_out() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let look = "import ctypes; print(hasattr(ctypes.CDLL(None), 'zeCommandListAppendLaunchKernel'))";
    assert_eq!(stdout(&succeed(sandbox.preloaded(any_python()).args(["-c", look]))), "False\n");

    let left_out = Machine::new().with(&[("AIFLAME_BACKENDS", "opencl")]).run("split");
    assert!(!left_out.path("run").exists() && left_out.log("drm.log", "open").is_empty());
    let named = Machine::new().with(&[("AIFLAME_BACKENDS", "level-zero")]).run("split");
    assert_eq!(named.folded("launches").total(), 100);
}
