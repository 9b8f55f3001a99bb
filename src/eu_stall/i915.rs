//! Stall streams from Intel's own i915 driver, which Max-series machines run. Linux's i915 has none.

use std::fs::File;

use format::remedies::{Remedy, with_remedy};

use crate::drm::{RenderNode, address_of, explain_refusal};
use crate::records::RECORD_BYTES;

const QUERY: u32 = 0xc010_6479;
const PERF_OPEN: u32 = 0x4010_6476;
const QUERY_DISTANCE: u64 = 0x1_0005;
const COMPUTE_ENGINE: u16 = 4;
const DEVICE_MEMORY: u16 = 1;
const MAX_ENGINES: u16 = 64;
const CLOSE_ON_EXEC: u32 = 1 << 0;
const DISABLED: u32 = 1 << 2;
const EU_STALL: u32 = 1 << 16;
const PROPERTY_BUFFER_BYTES: u64 = 1001;
const PROPERTY_PERIOD_STEPS: u64 = 1002;
const PROPERTY_POLL_NS: u64 = 1003;
const PROPERTY_ENGINE_CLASS: u64 = 1004;
const PROPERTY_ENGINE_INSTANCE: u64 = 1005;
const LARGEST_BUFFER_BYTES: u64 = 512 << 10;
/// This matches the period of the xe driver's timer.
const POLL_NS: u64 = 5_000_000;
const UPSTREAM: &str = "Linux's own i915 driver has no stall sampling";

/// A stream is opened by naming an engine of its tile.
pub struct Gt {
    pub tile: u32,
    engine: u16,
}

/// The error is a reason for the user.
pub fn gts(node: &RenderNode) -> Result<Vec<Gt>, String> {
    let gt = |tile| {
        let distances = (0..MAX_ENGINES).map_while(|engine| Some((engine, distance(node, engine, tile)?)));
        distances.filter(|&(_, distance)| distance == 0).map(|(engine, _)| Gt { tile: tile.into(), engine }).next()
    };
    let gts: Vec<_> = (0..MAX_ENGINES).map_while(gt).collect();
    if gts.is_empty() { Err(with_remedy(UPSTREAM, Remedy::UseXe)) } else { Ok(gts) }
}

pub fn open(node: &RenderNode, gt: &Gt, period_steps: u64) -> Result<File, String> {
    #[repr(C)]
    struct Open {
        flags: u32,
        property_count: u32,
        properties: u64,
    }
    let mut properties = [
        [PROPERTY_BUFFER_BYTES, LARGEST_BUFFER_BYTES],
        [PROPERTY_PERIOD_STEPS, period_steps],
        [PROPERTY_POLL_NS, POLL_NS],
        [PROPERTY_ENGINE_CLASS, COMPUTE_ENGINE.into()],
        [PROPERTY_ENGINE_INSTANCE, gt.engine.into()],
    ];
    let (flags, property_count) = (EU_STALL | CLOSE_ON_EXEC | DISABLED, properties.len() as u32);
    let mut open = Open { flags, property_count, properties: address_of(&mut properties) };
    // SAFETY: these are the request's structures, and outlive it.
    unsafe { node.open_stream(PERF_OPEN, &mut open) }
        .map_err(|error| explain_refusal(&error, Remedy::AllowI915Counters))
}

/// A record with the overflow bit is valid itself. The bit says that later records were dropped.
pub fn tells_of_overflow(record: &[u8; RECORD_BYTES]) -> bool {
    record[51] & 1 != 0
}

/// Returns the distance from a compute engine to a tile's memory, or `None` if either does not exist.
fn distance(node: &RenderNode, engine: u16, tile: u16) -> Option<i32> {
    #[repr(C)]
    struct Distance {
        engine: [u16; 2],
        memory: [u16; 2],
        distance: i32,
        reserved: [u32; 3],
    }
    #[repr(C)]
    struct Item {
        what: u64,
        /// The driver writes a negative errno here on failure.
        bytes: i32,
        flags: u32,
        data: u64,
    }
    let mut answer =
        Distance { engine: [COMPUTE_ENGINE, engine], memory: [DEVICE_MEMORY, tile], distance: 0, reserved: [0; 3] };
    let mut item =
        Item { what: QUERY_DISTANCE, bytes: size_of::<Distance>() as i32, flags: 0, data: address_of(&mut answer) };
    // SAFETY: these are the request's structures, for one item, and outlive it.
    unsafe { node.request(QUERY, &mut [1, address_of(&mut item)]) }.ok()?;
    (item.bytes > 0).then_some(answer.distance)
}
