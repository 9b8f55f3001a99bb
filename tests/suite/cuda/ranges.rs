//! NVTX ranges. The program itself checks what NVTX's functions return.

use super::driver::*;
use crate::pytorch::named;

#[test]
fn every_kind_of_range_is_a_frame_and_is_timed() {
    let expected = [
        ("outer;", 1),
        ("outer;wide é世;", 2),
        ("outer;a,b c;", 3),
        ("outer;registered;", 4),
        ("registered;", 5),
        ("started;", 6),
        ("started in a domain;", 7),
        ("", 8),
    ];
    let sandbox = run("range_kinds");
    assert_stacks(
        &sandbox.folded("launches"),
        &expected.map(|(ranges, count)| (format!("range_kinds;{ranges}step;cuLaunchKernel;{WORK}"), count)),
    );

    let report = sandbox.json();
    assert_eq!(report["ranges"].as_array().unwrap().len(), 6);
    let names = ["outer", "wide é世", "a;b\nc", "registered", "started", "started in a domain"];
    for (name, launches) in names.into_iter().zip([1 + 2 + 3 + 4, 2, 3, 4 + 5, 6, 7]) {
        let [calls, device_ns, host_ns] =
            ["calls", "total_device_ns", "total_host_ns"].map(|field| named(&report["ranges"], name)[field].as_u64());
        assert_eq!((calls, device_ns), (Some(1), Some(launches * USUAL_NS)), "{name}");
        assert!(host_ns >= device_ns, "{name}");
    }
}

#[test]
fn a_range_follows_the_last_function_shared_with_the_stack_that_opened_it() {
    let expected = [("epoch;forward;attention", 1), ("epoch;left open", 2)];
    assert_stacks(
        &run("range_places").folded("launches"),
        &expected.map(|(frames, count)| (format!("range_places;{frames};step;cuLaunchKernel;{WORK}"), count)),
    );
}

#[test]
fn ranges_survive_a_capture_awake_or_asleep() {
    let stack =
        "ranges_in_graph;decode;cuGraphLaunch;[graph capture];ranges_in_graph;captured_layer;mlp;cuLaunchKernel";
    for start in ["auto", "manual"] {
        let (sandbox, _) = run_with("ranges_in_graph", &[("AIFLAME_START", start)]);
        assert_stacks(&sandbox.folded("launches"), &[(format!("{stack};{WORK}"), 1)]);
    }
}

#[test]
fn names_with_request_ids_stay_bounded() {
    let names = (0..128).map(|id| (id.to_string(), 1)).chain([("#".into(), 1000 - 128)]);
    let expected = names.map(|(id, count)| (format!("request_ranges;request {id};cuLaunchKernel;{WORK}"), count));
    assert_stacks(&run("request_ranges").folded("launches"), &expected.collect::<Vec<_>>());
}
