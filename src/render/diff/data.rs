//! Writes a comparison as JSON or CSV. `docs/diff.schema.json` describes the JSON.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use crate::table::csv;
use analysis::diff::{Change, Diff};
use analysis::views::Unit;

/// Holds one figure of one row: its key, its unit, and its values if both runs measured it.
type Figure = (String, Unit, Option<Change>);

pub fn document(diff: &Diff) -> Value {
    let object = |name: Option<&str>, figures: Vec<Figure>| {
        let figures = figures.into_iter().map(|(key, _, change)| {
            let value = change.map(|change| json!({"before": number(change.before), "after": number(change.after), "change": number(change.growth())}));
            (key, value.into())
        });
        Value::Object(name.map(|name| ("name".into(), name.into())).into_iter().chain(figures).collect())
    };
    let mut document = json!({
        "schema": 1,
        "basis": diff.basis,
        "before": diff.runs[0],
        "after": diff.runs[1],
        "view": {"name": diff.view, "unit": diff.view.unit(), "total": object(None, total(diff))["total"]},
        "span_ns": object(None, span(diff))["span_ns"],
        "steady_span_ns": object(None, span(diff))["steady_span_ns"],
        "step": step(diff).map(|figures| object(None, figures)),
    });
    for (key, rows) in lists(diff) {
        let rows = rows.into_iter().map(|(name, figures)| object(Some(name), figures));
        document[key] = (rows.len() > 0).then(|| Value::from_iter(rows)).into();
    }
    document["notes"] = json!(diff.notes);
    document
}

/// Writes one line for each figure of the JSON.
pub fn write_csv(diff: &Diff, output: &mut dyn Write) -> Result<()> {
    let single = [
        ("view", vec![(diff.view.measure(false), total(diff))]),
        ("run", Vec::from_iter(diff.span_ns.map(|_| ("", span(diff))))),
        ("step", Vec::from_iter(step(diff).map(|step| ("", step)))),
    ];
    let mut lines = Vec::new();
    for (table, rows) in single.into_iter().chain(lists(diff)) {
        for (name, figures) in rows {
            lines.extend(figures.into_iter().map(|(key, unit, change)| {
                let numbers = [
                    change.map(|change| change.before),
                    change.map(|change| change.after),
                    change.map(Change::growth),
                    change.and_then(Change::relative_growth),
                ];
                let words = [json!(table), json!(name), json!(key), json!(unit), json!(diff.basis)];
                Vec::from_iter(words.into_iter().chain(numbers.map(|value| value.map(number).into())))
            }));
        }
    }
    let header = ["table", "name", "figure", "unit", "per", "before", "after", "change", "relative_change"];
    csv::write(&header, &Vec::from_iter(lines.iter().map(Vec::from_iter)), output)
}

fn figure(key: &str, unit: Unit, change: impl Into<Option<Change>>) -> Figure {
    (key.into(), unit, change.into())
}

fn total(diff: &Diff) -> Vec<Figure> {
    vec![figure("total", diff.view.unit(), diff.total)]
}

fn span(diff: &Diff) -> Vec<Figure> {
    vec![figure("span_ns", Unit::Ns, diff.span_ns), figure("steady_span_ns", Unit::Ns, diff.steady_span_ns)]
}

fn step(diff: &Diff) -> Option<Vec<Figure>> {
    let step = diff.step.as_ref()?;
    let names =
        ["p50", "total", "kernel", "memcpy", "memset", "communication", "runtime", "dataloader", "cpu_exec", "other"];
    let figures = [step.median_ns, step.mean_ns].map(Some).into_iter().chain(step.parts_ns.map(|(_, ns)| ns));
    Some(names.into_iter().zip(figures).map(|(name, ns)| figure(&format!("{name}_ns"), Unit::Ns, ns)).collect())
}

type Rows<'a> = Vec<(&'a str, Vec<Figure>)>;

fn lists(diff: &Diff) -> [(&'static str, Rows<'_>); 3] {
    let (calls, time) = (|calls| figure("calls", Unit::Count, calls), |key, ns| figure(key, Unit::Ns, ns));
    let weight = |key, weight| figure(key, diff.view.unit(), weight);
    let kernels = diff.kernels.iter().map(|row| (&*row.name, vec![calls(row.calls), time("total_ns", row.device_ns)]));
    let operators = diff.operators.iter().map(|row| {
        let (device, host) = (time("self_device_ns", row.self_device_ns), time("self_host_ns", Some(row.self_host_ns)));
        (&*row.name, vec![calls(row.calls), device, host])
    });
    let frames = diff.frames.iter().map(|row| (&*row.name, vec![weight("self", row.own), weight("total", row.total)]));
    [("kernels", kernels.collect()), ("operators", operators.collect()), ("frames", frames.collect())]
}

/// Rounds to six decimals, and writes a whole number without any.
fn number(value: f64) -> Value {
    let value = value.trunc() + (value.fract() * 1e6).round() / 1e6;
    if value == value as i64 as f64 { (value as i64).into() } else { value.into() }
}
