//! A kernel that starts early and waits for the one before it is charged only the time after that has ended.

use std::fs;

use format::records::*;
use serde_json::{Value, json};

use super::driver::*;
use crate::harness::*;
use crate::pytorch::named;
use crate::untrusted::made;

const CHARGED_NS: [u64; 2] = [9_900_000, 100_000];

fn kernel_weights(folded: &str) -> [u64; 2] {
    ["work_[G]", "other_[G]"].map(|kernel| Folded::parse(folded).weight(&[kernel]))
}

fn report(sandbox: &Sandbox, arguments: &[&str]) -> String {
    stdout(&succeed(sandbox.aiflame(&["report", "run"]).args(arguments)))
}

#[track_caller]
fn assert_charged(sandbox: &Sandbox, selection: &[&str]) {
    let folded = report(sandbox, &[selection, &["--format=folded"]].concat());
    assert_eq!(kernel_weights(&folded), CHARGED_NS);
    let report: Value = serde_json::from_str(&report(sandbox, &[selection, &["--format=json"]].concat())).unwrap();
    let field = |field| json!(["work", "other"].map(|kernel| &named(&report["kernels"], kernel)[field]));
    assert_eq!([field("total_ns"), field("charged_ns")], [json!([9_900_000, 9_000_000]), json!(CHARGED_NS)]);
}

#[test]
fn the_totals_and_the_runs_own_graph_have_the_overlap_with_or_without_a_timeline() {
    for case in ["dependent_eager", "dependent_graph", "dependent_reported_first"] {
        for timeline_mb in ["0", "8"] {
            let sandbox = sandbox();
            succeed(with_case(sandbox.recorded(built("app")), case).env("AIFLAME_TIMELINE_MB", timeline_mb));
            let drawn = fs::read_to_string(sandbox.path("run/flamegraph.folded")).unwrap();
            assert_eq!(kernel_weights(&drawn), CHARGED_NS, "{case}");
            assert_charged(&sandbox, &[]);
            if timeline_mb != "0" {
                // This counts the timeline's events again.
                assert_charged(&sandbox, &["--time=0..100"]);
            }
        }
    }
}

#[test]
fn kernels_of_different_streams_keep_their_time_even_past_the_limit_on_streams() {
    let sandbox = run("independent_streams");
    for selection in [&["--format=folded"][..], &["--format=folded", "--time=0..100"]] {
        assert_eq!(kernel_weights(&report(&sandbox, selection)), [600 * 990_000, 600 * 900_000]);
    }
}

#[test]
fn an_older_recording_has_the_overlap_that_its_timeline_shows_from_hopper_on() {
    let sandbox = run("dependent_eager");
    let path = sandbox.recordings().remove(0);
    let recording = format::reader::Recording::parse(&fs::read(&path).unwrap()).unwrap();
    fs::remove_file(path).unwrap();
    let write = |major| {
        let mut definitions = Vec::from_iter(recording.definitions().map(|(_, definition)| definition.clone()));
        for definition in &mut definitions {
            if let Definition::DeviceCapabilities(DeviceCapabilities(_, has)) = definition {
                has.compute_capability[0] = major;
            }
        }
        let totals = recording.totals.iter().filter(|(key, _)| !matches!(key, Key::Overlapped(_)));
        let spans = Vec::from_iter(recording.timeline());
        made::write_with_timeline(&sandbox, &definitions, totals.copied().collect(), &spans);
    };
    write(9);
    assert_charged(&sandbox, &[]);
    write(8);
    assert_eq!(kernel_weights(&report(&sandbox, &["--format=folded"])), [9_900_000, 9_000_000]);
}
