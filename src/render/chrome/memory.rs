//! Writes a process's allocations and frees, and a counter for each pool.

use std::collections::BTreeMap;
use std::io::Result;

use serde::Serialize;
use serde_json::json;

use super::events::{Events, Track};
use profile::{MemoryChange, Timeline};

#[derive(Serialize)]
struct Arguments {
    #[serde(rename = "Device Type")]
    device_type: i8,
    #[serde(rename = "Device Id")]
    device_index: i8,
    #[serde(rename = "Addr", skip_serializing_if = "Option::is_none")]
    address: Option<u64>,
    #[serde(rename = "Bytes")]
    bytes: i64,
    #[serde(rename = "Total Allocated", skip_serializing_if = "Option::is_none")]
    allocated_bytes: Option<u64>,
    #[serde(rename = "Total Reserved", skip_serializing_if = "Option::is_none")]
    reserved_bytes: Option<u64>,
}

/// `tracks` has the main track of each of the process's threads.
pub fn write(timeline: &Timeline, tracks: &BTreeMap<u32, Track>, events: &mut Events) -> Result<()> {
    let Some(&first_track) = tracks.values().next().filter(|_| !timeline.memory.is_empty()) else { return Ok(()) };
    // A memory event has a stack but no thread, so it goes to the thread that last entered that stack.
    let entered =
        BTreeMap::from_iter(timeline.host.iter().map(|event| ((event.stack, event.span.start_ns), event.thread)));
    let mut pools = BTreeMap::new();
    for &MemoryChange { time_ns, pool, stack, address, bytes, allocated_bytes, reserved_bytes, .. } in &timeline.memory
    {
        let entry = stack.and_then(|stack| entered.range((stack, 0)..=(stack, time_ns)).next_back());
        let (device_type, device_index) = (pool.device_type, pool.device_index);
        let arguments = Arguments { device_type, device_index, address, bytes, allocated_bytes, reserved_bytes };
        events.instant(entry.map_or(first_track, |(_, thread)| tracks[thread]), "[memory]", time_ns, arguments)?;

        let (name, net_bytes) = pools.entry(pool).or_insert_with(|| (format!("{} memory", pool.name()), 0_i64));
        *net_bytes = net_bytes.saturating_add(bytes);
        let value = match (allocated_bytes, reserved_bytes) {
            (Some(allocated), Some(reserved)) => json!({"allocated bytes": allocated, "reserved bytes": reserved}),
            (Some(allocated), None) => json!({"allocated bytes": allocated}),
            (None, _) => json!({"bytes gained": net_bytes}),
        };
        events.counter(first_track, name, time_ns, value)?;
    }
    Ok(())
}
