//! The `memory` object.

use serde_json::{Value, json};

use crate::analysis::memory::memory_by_operator;
use crate::analysis::study::Study;

pub fn section(Study { profile, .. }: &Study) -> Option<Value> {
    let peaks = profile.memory_peaks.iter().map(|peak| {
        json!({"process": peak.process, "device": peak.pool.name(), "allocated_bytes": peak.allocated_bytes, "reserved_bytes": peak.reserved_bytes})
    });
    let operators = memory_by_operator(profile).into_iter().map(|((pool, name), cost)| {
        json!({"name": name, "device": pool.name(), "allocations": cost.count, "allocated_bytes": cost.allocated_bytes, "freed_bytes": cost.freed_bytes})
    });
    (operators.len() > 0).then(|| json!({"peaks": Value::from_iter(peaks), "operators": Value::from_iter(operators)}))
}
