//! Builds the report's `memory`.

use serde_json::{Value, json};

use super::values::{joined, object, unless_empty};
use analysis::memory::operators::{self, OperatorMemory};
use analysis::memory::{Lifetimes, Memory};
use analysis::study::Study;

pub fn section(Study { profile, .. }: &Study) -> Option<Value> {
    let operators = Some(unless_empty(operators::by_name(profile).iter().map(operator))).filter(Value::is_array)?;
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
    Some(object([
        ("peaks", Value::from_iter(peaks)),
        ("operators", operators),
        ("holders", unless_empty(holders)),
        ("lifetimes", unless_empty(memory.lifetimes.iter().map(lifetimes))),
        ("blocks", unless_empty(blocks)),
        ("curves", unless_empty(curves)),
    ]))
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

fn lifetimes(&Lifetimes { pool, operator, all, live, stats }: &Lifetimes) -> Value {
    json!({
        "device": pool.name(),
        "operator": operator,
        "blocks": all.blocks,
        "bytes": all.bytes,
        "live_blocks": live.blocks,
        "live_bytes": live.bytes,
        "p50_ns": stats.map(|stats| stats.p50_ns),
        "p99_ns": stats.map(|stats| stats.p99_ns),
        "max_ns": stats.map(|stats| stats.max_ns),
    })
}
