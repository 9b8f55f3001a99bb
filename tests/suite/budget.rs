//! `--overhead`: windows, scaled totals, and what each format says of them.

use std::io::Read;

use serde_json::Value;

use crate::analysis::traces::{json_report, report};
use crate::cuda::driver::app;
use crate::harness::*;
use crate::pytorch::{NEWEST, named, python, sandbox};

const PROGRAM: &str = "tests/programs/budgeted.py";

/// The stated error holds in 19 runs of 20, and twice that in all but a few of 10,000.
fn assert_estimates(report: &Value, estimate: &Value, truth: u64) {
    let scaling = &report["quality"]["scaling"];
    let figure = |name: &str| scaling[name].as_f64().unwrap();
    assert!(figure("recorded_ns") < figure("covered_ns") / 2.0 && figure("windows") >= 5.0, "{scaling}");
    let off = (estimate.as_f64().unwrap() / truth as f64 - 1.0).abs();
    eprintln!("off by {off:.3}: {scaling}");
    assert!(off <= (2.0 * figure("error")).min(0.4), "{estimate} for {truth}: {scaling}");
}

fn weight(folded: &Folded, texts: &[&str]) -> u64 {
    folded.weight_where(|stack| texts.iter().all(|text| stack.contains(text)))
}

fn assert_four_to_one(launches: &Folded, common: &[&str], rare: &[&str]) {
    let ratio = weight(launches, common) as f64 / weight(launches, rare) as f64;
    assert!((3.8..4.2).contains(&ratio), "{ratio}");
}

#[test("cuda")]
fn cupti_sleeps_between_the_windows_and_launches_are_scaled_with_their_times() {
    let sandbox = crate::cuda::driver::sandbox();
    let output = succeed(app(&sandbox, "steady").env("AIFLAME_OVERHEAD", "1"));
    let counts = Vec::from_iter(stdout(&output).split_whitespace().filter_map(|word| word.parse::<u64>().ok()));
    let (json, &[turns, asleep]) = (sandbox.json(), counts.first_chunk().unwrap());
    assert!(asleep > turns / 2, "{asleep} of {turns}");
    let kernel = &json["kernels"][0];
    assert_estimates(&json, &kernel["calls"], 5 * turns);
    assert!((kernel["total_ns"].as_u64().unwrap() / 2000).abs_diff(kernel["calls"].as_u64().unwrap()) <= 2);
    assert_four_to_one(&sandbox.folded("launches"), &["common"], &["rare"]);
    assert_eq!((&json["quality"]["untimed_launches"], &kernel["samples"]), (&0.into(), &Value::Null));
}

#[test("cuda")]
fn waits_that_outlast_a_window_count_and_a_busy_device_is_not_called_idle() {
    let sandbox = crate::cuda::driver::sandbox();
    let output = succeed(app(&sandbox, "far_ahead").env("AIFLAME_OVERHEAD", "1"));
    let (turns, json) = (stdout(&output).lines().next().unwrap().parse::<u64>().unwrap(), sandbox.json());
    assert_estimates(&json, &json["kernels"][0]["calls"], 400 * turns);
    assert!(sandbox.folded("wait").total() > turns * 40_000_000 / 2);
    let utilisation = &json["devices"][0]["utilisation"];
    assert!(utilisation.as_f64().is_none_or(|share| share > 0.9), "{utilisation}");
}

#[test]
fn a_training_loop_is_scaled_and_every_format_says_so() {
    let sandbox = sandbox();
    let mut record = sandbox.aiflame(&["record", "-o", "run", "--overhead", "5%", "--"]);
    let output = succeed(record.arg(python("pytorch")).arg(project(PROGRAM)).arg("8"));
    let ([steps], json) = (numbers(&output), sandbox.json());
    std::fs::write(sandbox.path("report.json"), json.to_string()).unwrap();
    sandbox.assert_fits_schema("report.json");
    assert_estimates(&json, &named(&json["operators"], "aten::neg")["calls"], 5 * steps);
    assert_estimates(&json, &named(&json["modules"], "Tanh")["calls"], steps);
    let launches = sandbox.folded("launches");
    assert_four_to_one(&launches, &["py::common", "aten::neg_[G]"], &["py::rare", "aten::neg_[G]"]);

    // Each backward node of a window has had its forward operator seen, and no operator has lost its parent.
    let backward = weight(&launches, &["aten::tanh_backward_[G]"]);
    assert!(weight(&launches, &["nn.Module: Tanh", "aten::tanh_backward_[G]"]) * 100 >= backward.max(1) * 99);
    assert!(
        weight(&launches, &["aten::linear;", "aten::addmm_[G]"]) * 100 >= weight(&launches, &["aten::addmm_[G]"]) * 99
    );
    // Only whole steps are kept, with the numbers of the program's loop.
    let last_step = json["steps"].as_array().unwrap().last().unwrap()["step"].as_u64().unwrap();
    assert!(json["steps"].as_array().unwrap().len() as u64 * 2 < steps && last_step * 2 > steps, "{last_step}");
    assert_eq!(
        (json["memory"]["peaks"].as_array().unwrap().len(), json["memory"]["operators"][0].is_object()),
        (0, true)
    );
    // The host is sampled throughout.
    let wall = sandbox.folded("wall");
    assert!(weight(&wall, &["py::train"]) > 7_500_000_000 && weight(&wall, &["scaled from"]) == 0);
    assert_eq!(wall.weight_where(|stack| stack.contains(";aten::")), 0);

    let scaling = &json["quality"]["scaling"];
    let error = format!("{:.1}%", 100.0 * scaling["error"].as_f64().unwrap());
    let (label, sentence) = (format!("of the time, error {error}"), format!("It may be off by {error}"));
    assert_eq!(weight(&launches, &[&label]), launches.total());
    assert_contains(&stderr(&output), &sentence);
    for file in ["run/flamegraph.svg", "run/flamegraph.folded"] {
        assert_contains(&std::fs::read_to_string(sandbox.path(file)).unwrap(), &label);
    }
    let in_formats = [("text", &*sentence), ("markdown", "It may be off by"), ("notebook", &sentence), ("svg", &label)];
    for (format, words) in in_formats.into_iter().chain([("csv", "run_scaling_error"), ("chrome", "are not scaled")]) {
        assert_contains(&sandbox.report("run", "time", format), words);
    }
    let (pprof, mut bytes) = (succeed(&mut sandbox.aiflame(&["report", "run", "--format", "pprof"])), Vec::new());
    flate2::read::GzDecoder::new(&*pprof.stdout).read_to_end(&mut bytes).unwrap();
    assert_contains(&String::from_utf8_lossy(&bytes), &label);
    assert_eq!(json_report(&sandbox, &["run", "--table", "operators"])[0]["run_scaling_error"], scaling["error"]);
    assert_contains(
        &stdout(&succeed(&mut sandbox.aiflame(&["diff", "run", "run"]))).replace('\n', " "),
        "recorded in windows",
    );
    assert!(named(&json["kernels"], "aten::neg")["error_ns"].as_u64() > Some(0));

    let one_step =
        report(&sandbox, &["run", "--step", &last_step.to_string(), "--view", "launches", "--format", "folded"]);
    assert_eq!((Folded::parse(&one_step).weight(&["aten::neg_[G]"]), one_step.contains("scaled")), (5, false));
}

#[test]
fn a_short_run_stays_exact() {
    let sandbox = sandbox();
    let mut record = sandbox.aiflame(&["record", "-o", "run", "--overhead", "0.1", "--"]);
    let [steps] = numbers(&succeed(record.arg(python("pytorch-oldest")).args([
        "-c",
        "import torch, os\nfor _ in range(1000): torch.ones(1).neg()\nprint(1000, flush=True); os._exit(0)",
    ])));
    let json = sandbox.json();
    assert_eq!(
        (&named(&json["operators"], "aten::neg")["calls"], &json["quality"]["scaling"]),
        (&steps.into(), &Value::Null)
    );
}

#[test]
fn a_block_with_a_budget_is_scaled_to_its_end_and_the_next_is_exact() {
    let sandbox = sandbox();
    let mut command = sandbox.preloaded(python(NEWEST));
    command
        .env("AIFLAME_START", "manual")
        .env("PYTHONPATH", project("cbindings/python"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    let [scaled, exact] =
        numbers(&succeed(command.arg(project(PROGRAM)).arg("restart").env("CUDA_VISIBLE_DEVICES", "")));
    let json = sandbox.json();
    let covered_ns = json["quality"]["scaling"]["covered_ns"].as_u64().unwrap();
    assert!((4_000_000_000..4_500_000_000).contains(&covered_ns), "{covered_ns}");
    let calls = named(&json["operators"], "aten::neg")["calls"].as_u64().unwrap();
    assert!((3 * scaled..8 * scaled).contains(&calls), "{calls} for {scaled} steps");
    let json = json_report(&sandbox, &["exact"]);
    assert_eq!(
        (&named(&json["operators"], "aten::neg")["calls"], &json["quality"]["scaling"]),
        (&(5 * exact).into(), &Value::Null)
    );
}

#[test("basic")]
fn a_budget_that_is_no_percentage_is_refused() {
    for value in ["0", "0.05", "51", "nan", "low"] {
        let complaint = refusal(&mut sandbox().aiflame(&["record", "--overhead", value, "--", "true"]), 2);
        assert_contains(&complaint, "expected a percentage from 0.1 to 50, or off");
    }
}
