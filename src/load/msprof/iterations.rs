//! Reads msprof's `step_trace`, which lists the iterations that a model marks on the device.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::table::Table;
use crate::trace::records::{IterationRecord, Trace};
use profile::Iteration;

pub fn matches_header(table: &Table) -> bool {
    table.column(&["Iteration ID"]).is_some()
}

pub fn read(table: Table) -> Result<Vec<IterationRecord>> {
    let number = table.required(&["Iteration ID"])?;
    let (end, duration) = (table.required(&["Iteration End(us)"])?, table.required(&["Iteration Time(us)"])?);
    let [forward, backward, device, model] =
        ["FP Start(us)", "BP End(us)", "Device_id", "Model ID"].map(|name| table.column(&[name]));
    let records = table.read(|row| {
        let end_ns = row.require(end, row.time_ns(end)?)?;
        // A model that marks no passes has 0 for them.
        let [forward_ns, backward_ns] =
            [row.time_ns(forward)?, row.time_ns(backward)?].map(|ns| ns.filter(|&ns| ns > 0));
        let passes_ns = forward_ns.zip(backward_ns).filter(|&(from_ns, to_ns)| from_ns <= to_ns && from_ns <= end_ns);
        let start_ns = (end_ns - row.require(duration, row.duration_ns(duration)?)?).min(forward_ns.unwrap_or(end_ns));
        let (number, device, model) = (row.require(number, row.id(number)?)?.into(), row.id(device)?, row.id(model)?);
        let iteration = Iteration { number, device, model, ..Iteration::default() };
        Ok(IterationRecord { start_ns, end_ns, passes_ns, iteration })
    })?;
    ensure!(!records.is_empty(), "the table has no rows");
    Ok(records)
}

/// Takes the steps from the model and device that ran longest, since a process has only one series of steps.
pub fn mark_steps(trace: &mut Trace) {
    let series = |record: &IterationRecord| (record.iteration.device, record.iteration.model);
    trace.iterations.sort_by_key(|record| (series(record), record.end_ns));
    let mut totals_ns = BTreeMap::<_, i64>::new();
    for record in &trace.iterations {
        let sum_ns = totals_ns.entry(series(record)).or_default();
        *sum_ns = sum_ns.saturating_add(record.end_ns.saturating_sub(record.start_ns));
    }
    let longest = totals_ns.into_iter().max_by_key(|&(_, ns)| ns).map(|(series, _)| series);
    let records = trace.iterations.iter().filter(|record| Some(series(record)) == longest);
    trace.device_steps.extend(records.map(|record| (record.iteration.number, record.start_ns, record.end_ns)));
}
