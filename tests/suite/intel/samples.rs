//! From the kernel's records to counts by instruction, reason and stack.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;

use super::machine::*;
use crate::harness::*;

/// In the order of the simulated device's.
const STATES: [&str; 10] =
    ["active", "tdr", "other", "control", "pipestall", "send", "dist_acc", "sbid", "sync", "inst_fetch"];
const LAYOUTS: [(&str, &str); 4] = [("pvc", "xe"), ("pvc", "i915-prelim"), ("bmg", "xe"), ("ptl", "xe")];

const UNMATCHED: &str = "lay in no kernel that aiflame knows";

type Spots = BTreeMap<u64, [u64; STATES.len()]>;

fn write_spots(machine: &Machine, name: &str, spots: &Spots) {
    let line =
        |(offset, counts): (_, &[u64; 10])| format!("{offset} {}\n", counts.map(|count| count.to_string()).join(" "));
    std::fs::write(machine.path(name), spots.iter().map(line).collect::<String>()).unwrap();
}

fn recorded_spots(machine: &Machine) -> Spots {
    let mut spots = Spots::new();
    let profile = load::load(&[machine.path("run")]).unwrap();
    for samples in profile.launches.iter().flat_map(|launches| &launches.samples) {
        let counts = spots.entry(samples.instruction.offset).or_default();
        counts[0] += samples.count;
        for (reason, count) in samples.stalls.as_ref().unwrap() {
            counts[STATES.iter().position(|state| state == reason).unwrap()] += count;
            counts[0] -= count;
        }
    }
    spots
}

fn replayed(platform: &'static str, driver: &'static str, spots: &Spots) -> Spots {
    let machine = Machine::new().with(&[("TEST_GPU_PLATFORM", platform), ("TEST_DRM_DRIVER", driver)]);
    write_spots(&machine, "spots", spots);
    let machine = machine.run("replay spots 200 varied reals");
    assert_eq!((machine.quality("dropped_samples"), machine.quality("unmatched_samples")), (0, 0));
    recorded_spots(&machine)
}

#[test]
fn the_samples_of_a_real_gpu_come_out_as_they_went_in() {
    let path = shared_data("intel/samples.csv");
    let text = std::fs::read_to_string(path).unwrap();
    let spots = text.lines().skip(1).map(|line| {
        let fields: Vec<_> = line.split(',').collect();
        let [active, sbid, pipestall, inst_fetch, other] =
            [7, 8, 9, 10, 11].map(|column| fields[column].parse().unwrap());
        (u64::from_str_radix(&fields[1][2..], 16).unwrap(), [active, 0, other, 0, pipestall, 0, 0, sbid, 0, inst_fetch])
    });
    let spots: Spots = spots.collect();
    assert_eq!((spots.len(), spots.values().flatten().sum::<u64>()), (77, 521_533));
    for (platform, driver) in LAYOUTS {
        assert_eq!(replayed(platform, driver, &spots), spots, "{platform} {driver}");
    }
}

#[test]
fn each_counter_of_a_record_has_its_own_reason() {
    for (platform, driver) in LAYOUTS {
        let tdr = if platform == "pvc" { 0 } else { 254 };
        let spots = Spots::from([(0x10, [255, tdr, 3, 129, 5, 170, 85, 8, 64, 1])]);
        assert_eq!(replayed(platform, driver, &spots), spots, "{platform} {driver}");
    }
}

#[test]
fn samples_go_to_the_stack_that_was_running_the_kernel_then() {
    let time = Machine::new().run("phases").folded("time");
    assert_eq!(time.weight(&["waits_on_memory", "stall:sbid_[g]"]), 160 * MILLISECOND);
    assert_eq!(time.weight(&["computes", "active_[g]"]), 40 * MILLISECOND);
}

#[test]
fn each_tile_that_is_used_has_one_stream_and_its_own_samples() {
    for driver in ["xe", "i915-prelim"] {
        let machine = || Machine::new().with(&[("TEST_DRM_DRIVER", driver), ("TEST_GPU_TILES", "2")]);
        let cards = [("TEST_GPU_CARDS", "2")];
        let flat = [("TEST_ZE_FLAT", "1")];
        for (machine, devices, streams) in [
            (machine().with(&cards).run("root_devices"), 2, 4),
            (machine().with(&cards).with(&flat).run("root_devices"), 4, 4),
            (machine().run("sub_devices"), 2, 2),
        ] {
            let stalls = machine.folded("stalls");
            let found: Vec<_> = (0..devices).map(|device| stalls.weight(&[&format!("on_device_{device}")])).collect();
            assert_eq!(found, Vec::from_iter((1..=devices).map(|tens| 10 * tens * USUAL_STALLS)));
            assert_eq!((machine.log("drm.log", "open").len(), machine.quality("apportioned_samples")), (streams, 0));
        }
        // The other tile is left to the process that uses it.
        assert_eq!(machine().with(&flat).run("destroys_nothing").log("drm.log", "open").len(), 1);
    }
}

#[test]
fn code_at_the_address_of_a_destroyed_module_gets_none_of_its_samples() {
    // Here the last samples of the old code are read longest after it ran.
    let machine = Machine::new().with(&[("TEST_DRM_HZ", "100"), ("TEST_ZE_REUSE_HANDLES", "1")]).run("reused_address");
    let stalls = machine.folded("stalls");
    let found = [["old_module", DENSE], ["new_in_its_place", SCALE]].map(|frames| stalls.weight(&frames));
    assert_eq!((found, machine.quality("unmatched_samples")), ([3 * USUAL_STALLS, 2 * USUAL_STALLS], 0));
}

#[test]
fn kernels_without_lines_have_mnemonics_and_a_note() {
    let machine = Machine::new().run("pair");
    let stalls = machine.folded("stalls");
    let hottest = |kernel| stalls.weight(&[&format!("[unknown file]_[G];{kernel}_[G];mov_[g];stall:sbid_[g];0x0_[g]")]);
    assert_eq!(["first", "second"].map(hottest), [60, 180]);
    assert_contains(&machine.notes(), "-gline-tables-only");
}

#[test]
fn addresses_outside_our_kernels_are_unmatched() {
    let machine = Machine::new().run("stray_samples");
    assert_eq!((machine.folded("stalls").total(), machine.quality("unmatched_samples")), (USUAL_STALLS, 50));
    assert_contains(&machine.notes(), UNMATCHED);
}

#[test]
fn the_note_on_unmatched_samples_outlives_a_kill_and_goes_once_they_are_few() {
    for is_killed in [true, false] {
        let machine = Machine::new();
        let mut app = machine.case("stray_samples wait").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let is_noted = machine.comes_to_report(UNMATCHED);
        if is_killed { app.kill() } else { writeln!(app.stdin.as_ref().unwrap()) }.unwrap();
        assert_eq!((is_noted, app.wait().unwrap().success()), (true, !is_killed));
        assert_eq!((machine.quality("unmatched_samples"), machine.notes().contains(UNMATCHED)), (50, is_killed));
    }
}

fn beside_opencl(rounds_and_times: &str) -> Machine {
    let case = format!("beside_opencl {} {rounds_and_times}", built("libcl_library.so").display());
    Machine::new().with(&[("TEST_ZE_FIRST_OFFSET", "0xfff00000")]).run(&case)
}

#[test]
fn the_first_queues_of_level_zero_and_opencl_on_one_gpu_are_two_streams() {
    let sites = [("zeCommandListAppendLaunchKernel", 21, 41), ("clEnqueueNDRangeKernel", 20, 60)];
    beside_opencl("20 2 3").assert_sites(&sites);
}

#[test]
fn kernels_of_level_zero_and_opencl_at_one_offset_never_get_each_others_samples() {
    let own_samples = |machine: &Machine| {
        let stalls = machine.folded("stalls");
        let own = [[DENSE, "stall:sbid_[g]"], [SCALE, "stall:send_[g]"]].map(|frames| stalls.weight(&frames));
        assert_eq!(own[0] + own[1], stalls.total(), "{stalls:#?}");
        own
    };
    // OpenCL's kernel is created, and never launched.
    let idle = beside_opencl("3 20 0");
    assert_eq!((own_samples(&idle), idle.quality("unmatched_samples")), ([3000, 0], 0));

    let in_turn = beside_opencl("1 1000 1000");
    let ([dense, scale], unmatched) = (own_samples(&in_turn), in_turn.quality("unmatched_samples"));
    assert!(dense > 0 && scale > 0 && dense + scale + unmatched == 2000, "{dense} {scale} {unmatched}");

    // If every sample is unmatched, there is no view of them.
    let mixed = beside_opencl("20 2 2");
    let unmatched = mixed.quality("unmatched_samples");
    let matched = if unmatched < 40_000 { own_samples(&mixed).iter().sum() } else { 0 };
    assert!(unmatched > 0 && matched + unmatched == 40_000, "{matched} {unmatched}");
}

#[test]
fn samples_count_from_the_start_of_their_runtimes_heap() {
    for (cards, runtimes, ours) in [("1", "1", "1"), ("1", "2", "1"), ("1", "2", "2"), ("2", "3", "2")] {
        let heap = [("TEST_GPU_CARDS", cards), ("TEST_GPU_RESERVATIONS", runtimes), ("TEST_GPU_RESERVATION", ours)];
        let level_zero = Machine::new().with(&heap).run("pair");
        let opencl = Machine::new().with(&heap);
        write_spots(&opencl, "spots", &Spots::from([(0x10, [0, 0, 0, 0, 0, 0, 0, 34, 0, 0])]));
        obeying(
            opencl.profiled(built("cl_app")).args(["split", "0"]).arg(built("dense.zebin")).args(["dense", "spots"]),
        );
        for machine in [level_zero, opencl] {
            assert_eq!(machine.quality("unmatched_samples"), 0, "{heap:?}");
            assert_eq!(machine.folded("stalls").total(), 4 * USUAL_STALLS, "{heap:?}");
            assert!(!machine.notes().contains(UNMATCHED));
        }
    }
}

#[test]
fn where_the_heap_cannot_be_found_every_sample_is_counted_and_a_note_says_so() {
    let heap = [("TEST_GPU_RESERVATIONS", "2"), ("TEST_GPU_RESERVATION", "2"), ("TEST_GPU_UNRESERVED", "1")];
    let machine = Machine::new().with(&heap);
    assert_contains(&stderr(&obeying(&mut machine.case("pair"))), UNMATCHED);
    assert_eq!(machine.quality("unmatched_samples"), 400);
}

#[test]
fn the_kernels_of_a_linked_module_have_their_lines_and_instructions() {
    let check = |machine: Machine| {
        let stalls = machine.folded("stalls");
        let found = [DENSE, SCALE].map(|kernel| stalls.weight(&[kernel, "mov_[g];stall:sbid_[g];0x0_[g]"]));
        assert_eq!((found, stalls.total()), ([60, 180], 4 * USUAL_STALLS), "{stalls:#?}");
        assert_eq!((machine.quality("unmatched_samples"), machine.notes()), (0, "[]".into()));
    };
    check(Machine::new().run("linked pair dense scale"));
    // No compiled unit can be told from its twin.
    check(Machine::new().run("linked dense scale dense"));

    // The driver gives back the program's own archive, but loads its units in the order of the manifest.
    let machine = Machine::new();
    let manifest = "version : \n  major : 1\nunits : \n  - filename: scale.zebin\n  - filename: dense.zebin\n";
    std::fs::write(machine.path("modules.pkg.yml"), manifest).unwrap();
    let units = ["dense.zebin", "pair.zebin", "scale.zebin"].map(built);
    succeed(machine.command("ar").args(["rcS", "package.a", "modules.pkg.yml"]).args(units));
    check(machine.run("linked package.a"));
}

#[test]
fn a_function_in_another_part_of_a_linked_module_counts_for_the_kernel_that_ran() {
    let machine = Machine::new().run("linked_call");
    let stalls = machine.folded("stalls");
    assert_eq!((stalls.weight(&["dense_[G]", "stall:sbid_[g];0x0_[g]"]), stalls.total()), (30, 30), "{stalls:#?}");
    assert_eq!(machine.quality("unmatched_samples"), 0);
}

#[test]
fn at_the_default_rate_a_buffer_that_fills_in_40_ms_is_emptied_in_time() {
    let small = [("TEST_DRM_CORES", "1"), ("TEST_DRM_RING_RECORDS", "40"), ("TEST_DRM_HZ", "1000")];
    let machine = Machine::new().with(&small).run("floods");
    let samples = Vec::from_iter(recorded_spots(&machine).values().map(|counts| counts.iter().sum::<u64>()));
    let whole = samples.iter().filter(|&&count| count == 160 * 255).count();
    note(format!("{samples:?}"));
    // A starved machine may lose some. A reading every 50 ms loses some of every launch.
    assert!(whole > 0, "{samples:?}");
    assert_eq!(machine.notes().contains("sample buffer overflowed"), whole < 8, "{samples:?}");
}

#[test]
fn an_overflow_is_reported_and_sampling_goes_on() {
    for driver in ["xe", "i915-prelim"] {
        let small = [("TEST_DRM_DRIVER", driver), ("TEST_DRM_CORES", "1"), ("TEST_DRM_RING_RECORDS", "16")];
        let machine = Machine::new().with(&small).run("split");
        assert!(machine.quality("dropped_samples") > 0);
        assert_contains(&machine.notes(), "sample buffer overflowed");
        machine.assert_sites(&[("heavy", 80, 80), ("light", 20, 20)]);
        // All that fitted, even what the driver showed only after the program's last line.
        let written =
            machine.log("drm.log", "exit")[0].split(' ').find_map(|field| field.strip_prefix("written=")?.parse().ok());
        let recorded: u64 = recorded_spots(&machine).values().flatten().sum();
        assert!(recorded > 1000 && Some(recorded) == written, "{recorded} of {written:?}");
    }
}

#[test]
fn opencl_on_an_intel_gpu_has_the_same_samples() {
    let zebin = |name: &str| built(&format!("{name}.zebin"));
    let spots = Spots::from([(0x2e8, [10, 0, 0, 0, 0, 0, 0, 90, 0, 0])]);
    let machine = Machine::new();
    write_spots(&machine, "spots", &spots);
    obeying(machine.profiled(built("cl_app")).args(["split", "0"]).arg(zebin("dense")).args(["dense", "spots"]));
    machine.assert_sites(&[("heavy", 8, 160), ("light", 2, 40)]);
    let hottest =
        format!("{DENSE};inlined:dot_row_[G];inlined:weigh_[G];dense.cl:5_[G];mad_[g];stall:sbid_[g];0x2e8_[g]");
    assert_eq!(machine.folded("stalls").weight(&["clEnqueueNDRangeKernel", &hottest]), 900);

    let machine = Machine::new().with(&[("TEST_GPU_TILES", "2")]);
    write_spots(&machine, "spots", &Spots::from([(0x10, spots[&0x2e8])]));
    let mut reuse = machine.profiled(built("cl_app"));
    obeying(
        reuse
            .args(["reuse", "1"])
            .arg(zebin("dense"))
            .args(["dense", "spots"])
            .arg(zebin("scale"))
            .args(["scale", "spots"]),
    );
    let stalls = machine.folded("stalls");
    assert_eq!([["heavy", DENSE], ["light", SCALE]].map(|frames| stalls.weight(&frames)), [720, 180]);
    assert_contains(&machine.log("drm.log", "open").concat(), "tile=1");
}
