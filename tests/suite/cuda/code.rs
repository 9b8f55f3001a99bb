//! Which binary a kernel came from.

use serde_json::json;

use super::driver::*;
use crate::harness::*;

/// Of a case that runs `work` three times from each of two binaries. Returns the stalls, and the kernels' frames.
fn assert_binaries_apart(case: &str) -> (Folded, [String; 2]) {
    let sandbox = run(case);
    let report = sandbox.json();
    let [tuned, usual] = &report["kernels"].as_array().unwrap()[..] else { panic!("{case}: {:#}", report["kernels"]) };
    let summary = |kernel: &serde_json::Value| json!([kernel["calls"], kernel["total_ns"], kernel["stalls"]]);
    assert_eq!(summary(usual), json!([3, 3 * USUAL_NS, {"long_scoreboard": 180, "short_scoreboard": 75}]), "{case}");
    assert_eq!(summary(tuned), json!([3, 3 * TUNED_NS, {"lg_throttle": 21}]), "{case}");
    assert_eq!(losses(&sandbox), [], "{case}");
    let frames = [usual, tuned].map(|kernel| format!("{}_[G]", kernel["name"].as_str().unwrap()));
    for frame in &frames {
        let checksum = frame.strip_prefix("work [binary ").and_then(|rest| rest.strip_suffix("]_[G]"));
        assert!(checksum.is_some_and(|hex| hex.len() == 8 && u32::from_str_radix(hex, 16).is_ok()), "{frame}");
    }
    (sandbox.folded("stalls"), frames)
}

fn assert_binaries_apart_by_site(case: &str) {
    let (stalls, [usual, tuned]) = assert_binaries_apart(case);
    assert_eq!(stalls.weight(&["first", &usual]), 3 * USUAL_STALLS, "{case}");
    assert_eq!(stalls.weight(&["second", &tuned, &line("store")]), 3 * TUNED_STALLS, "{case}");
}

#[test]
fn namesakes_from_two_modules_stay_apart() {
    assert_binaries_apart_by_site("two_modules");
}

#[test]
fn namesakes_from_two_lazy_libraries_stay_apart() {
    assert_binaries_apart_by_site("two_libraries");
    assert_binaries_apart_by_site("two_libraries_by_function");
}

#[test]
fn namesakes_with_one_reused_handle_stay_apart() {
    assert_binaries_apart_by_site("reused_handles");
}

#[test]
fn namesakes_captured_in_a_graph_stay_apart() {
    assert_binaries_apart("two_modules_captured");
}

#[test]
fn namesakes_added_to_a_graph_stay_apart() {
    assert_binaries_apart("two_modules_as_nodes");
}

#[test]
fn a_cubin_without_lines_has_its_stalls_and_names_the_flag() {
    let (sandbox, output) = run_with::<&str>("without_lines", &[]);
    assert_eq!(stderr(&output).matches("-lineinfo").count(), 1, "{}", stderr(&output));
    let stack = |leaf| format!("without_lines;first;cuLaunchKernel;-;[unknown file]_[G];work_[G];{leaf}");
    assert_stacks(
        &sandbox.folded("stalls"),
        &[(stack("stall:long_scoreboard_[g];0x60_[g]"), 60), (stack("stall:short_scoreboard_[g];0x80_[g]"), 25)],
    );
    assert_eq!(losses(&sandbox), [("samples_without_line".into(), 100)]);
}

#[test]
fn a_cubin_without_lines_is_copied_only_if_it_can_be_sampled() {
    let kept_bytes = |variable| {
        let messages = stderr(&run_with("without_lines", &[("AIFLAME_LOG", "debug"), variable]).1);
        messages.rsplit_once("; keeping ").unwrap().1.split(' ').next().unwrap().parse::<u64>().unwrap()
    };
    let [sampled, off, refused] =
        [("AIFLAME_SAMPLING", "low"), ("AIFLAME_SAMPLING", "off"), ("DRIVER_FAULT", "old-cupti")].map(kept_bytes);
    assert!(sampled > off && refused == off, "{sampled}, {off}, {refused}");
}
