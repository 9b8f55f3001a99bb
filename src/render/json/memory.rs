//! The `memory` object.

use serde_json::{Value, json};

use super::joined;
use analysis::memory::operators::{self, OperatorMemory};
use analysis::memory::{Lifetimes, Memory};
use analysis::study::Study;

pub fn section(Study { profile, .. }: &Study) -> Option<Value> {
    let operators = listed(operators::by_name(profile).iter().map(operator))?;
    let memory = Memory::of(profile);
    let peaks = profile.memory_peaks.iter().map(|peak| {
        json!({"process": peak.process, "device": peak.pool.name(), "allocated_bytes": peak.allocated_bytes, "reserved_bytes": peak.reserved_bytes})
    });
    let pools = memory.pools.iter();
    let holders = pools.clone().filter_map(|pool| Some((pool, pool.peak?))).flat_map(|(pool, peak)| {
        let shared = joined(json!(pool.place), json!({"time_ns": peak.time_ns, "peak_bytes": peak.allocated_bytes}));
        pool.holders.iter().map(move |holder| joined(shared.clone(), json!(holder)))
    });
    let curves = pools.flat_map(|pool| pool.curve.iter().map(|point| joined(json!(pool.place), json!(point))));
    let blocks = memory.largest_blocks.iter().map(|(place, block)| joined(json!(place), json!(block)));
    let sections = [
        ("peaks", Some(Value::from_iter(peaks))),
        ("operators", Some(operators)),
        ("holders", listed(holders)),
        ("lifetimes", listed(memory.lifetimes.iter().map(lifetimes))),
        ("blocks", listed(blocks)),
        ("curves", listed(curves)),
    ];
    Some(Value::from_iter(sections))
}

fn listed(rows: impl Iterator<Item = Value>) -> Option<Value> {
    Some(Vec::from_iter(rows)).filter(|rows| !rows.is_empty()).map(Value::Array)
}

fn operator(&OperatorMemory { pool, name, own, total }: &OperatorMemory) -> Value {
    json!({
        "name": name,
        "device": pool.name(),
        "allocations": own.count,
        "allocated_bytes": own.allocated_bytes,
        "freed_bytes": own.freed_bytes,
        "net_bytes": own.net_bytes(),
        "total_allocations": total.count,
        "total_allocated_bytes": total.allocated_bytes,
        "total_net_bytes": total.net_bytes(),
    })
}

fn lifetimes(&Lifetimes { pool, operator, all, live, spread }: &Lifetimes) -> Value {
    json!({
        "device": pool.name(),
        "operator": operator,
        "blocks": all.blocks,
        "bytes": all.bytes,
        "live_blocks": live.blocks,
        "live_bytes": live.bytes,
        "p50_ns": spread.map(|spread| spread.p50_ns),
        "p99_ns": spread.map(|spread| spread.p99_ns),
        "max_ns": spread.map(|spread| spread.max_ns),
    })
}
