//! Builds the JSON report. `docs/report.schema.json` describes it, and scripts depend on that schema.

mod efficiency;
mod host;
mod kernels;
mod memory;
mod operators;
mod time;
mod values;

use std::io::{self, BufWriter, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use self::operators::OperatorRow;
use self::values::{object, unless_empty};
use crate::common::Report;
use analysis::advice::advice;
use analysis::common::both;
use analysis::compile::compilations;
use analysis::distributed::Distributed;
use analysis::kernels::tensor_cores::TensorCores;
use analysis::totals::modules::modules;
use analysis::totals::operators::{Coverage, by_name};
use analysis::totals::summary::WorkTotals;
use analysis::totals::unfinished::unfinished;

pub fn document(report: Report) -> Value {
    Document::of(report).into()
}

pub struct Document<'a> {
    operators: Option<Vec<OperatorRow<'a>>>,
    /// It has null in their place.
    rest: Value,
}

impl<'a> Document<'a> {
    pub fn of(report: Report<'a>) -> Self {
        Self::with_advice(report, || json!(advice(report.study)))
    }

    pub(crate) fn with_advice(report: Report<'a>, advice: impl Fn() -> Value + Sync) -> Self {
        let ((operators, advice), mut rest) =
            both(|| (operators::operators(report.study), advice()), || without_operators_and_advice(report));
        rest["advice"] = advice;
        Self { operators, rest }
    }

    /// The buffer saves a dynamic call for each token.
    pub fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        let mut buffered = BufWriter::with_capacity(64 << 10, output);
        serde_json::to_writer_pretty(&mut buffered, self)?;
        writeln!(buffered)?;
        buffered.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
    }
}

impl Serialize for Document<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (key, value) in self.rest.as_object().into_iter().flatten() {
            match &**key {
                "operators" => map.serialize_entry(key, &self.operators)?,
                _ => map.serialize_entry(key, value)?,
            }
        }
        map.end()
    }
}

impl From<Document<'_>> for Value {
    fn from(Document { operators, mut rest }: Document) -> Self {
        rest["operators"] = json!(operators);
        rest
    }
}

fn without_operators_and_advice(Report { study, view, graph }: Report) -> Value {
    let profile = &study.profile;
    let totals = WorkTotals::of(profile);
    let summary = totals.summary();
    let processes = profile.listed_processes().iter().map(|process| {
        let is_whole = if process.has_only_samples() { !process.lacks_samples() } else { process.timeline.is_whole };
        let timeline = process.window.as_ref().map(|window| json!({"start_ns": window.start_ns, "end_ns": window.end_ns, "events": window.events, "whole": is_whole}));
        json!({"program": process.program, "host": process.host, "pid": process.pid, "rank": process.rank, "complete": process.complete, "timeline": timeline})
    });
    let transfers = summary.transfers.iter().map(
        |(name, cost)| json!({"name": name, "calls": cost.calls, "total_ns": cost.charged_ns, "share": summary.share(cost), "bytes": cost.bytes}),
    );
    let lines = summary.lines.iter().map(|((kernel, line), cost)| {
        json!({"kernel": kernel, "file": line.file, "line": line.number, "text": line.text, "samples": cost.samples, "total_ns": cost.charged_ns})
    });
    object([
        ("schema", json!(1)),
        ("processes", Value::from_iter(processes)),
        ("devices", time::devices(study)),
        ("quality", json!(profile.quality)),
        ("view", json!({"name": view, "unit": view.unit(), "total": graph.total(), "frames": graph.frame_totals()})),
        ("kernels", kernels::kernels(profile, &summary)),
        ("tensor_cores", json!(TensorCores::of(profile).shares(profile))),
        ("core_types", kernels::core_types(profile)),
        ("operator_types", kernels::operator_types(profile)),
        ("transfers", Value::from_iter(transfers)),
        ("lines", Value::from_iter(lines)),
        ("operators", Value::Null),
        ("efficiency", efficiency::section(study)),
        ("operator_coverage", json!(Coverage::of(&by_name(profile), summary.device_ns))),
        ("ranges", time::ranges(study)),
        ("api_calls", time::api_calls(study)),
        ("steps", time::steps(study)),
        ("step_times", time::step_times(study)),
        ("iterations", unless_empty(study.iterations.iter().map(|row| json!(row)))),
        ("overlap", unless_empty(study.overlaps.iter().map(|row| json!(row)))),
        ("periods", time::periods(study)),
        ("modules", json!(Some(modules(profile)).filter(|modules| !modules.is_empty()))),
        ("memory", memory::section(study).into()),
        ("distributed", json!(Distributed::of(study))),
        ("host", host::section(study)),
        ("compilations", json!(compilations(profile))),
        ("unfinished", json!(unfinished(profile))),
    ])
}
