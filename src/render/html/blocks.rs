//! Packs the timeline's memory blocks, so that the page can say who allocated in any interval.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::columns::Columns;
use analysis::memory::Memory;
use profile::Profile;

/// Only this many of the largest blocks are kept.
const MAX_BLOCKS: usize = 200_000;

pub fn blocks(profile: &Profile, columns: &mut Columns) -> Value {
    let mut blocks = Memory::with_blocks(profile, MAX_BLOCKS).largest_blocks;
    blocks.sort_by_key(|(place, block)| (*place, block.time_ns));
    let mut sites = IndexSet::<_, FxBuildHasher>::default();
    let pools = blocks.chunk_by(|(a, _), (b, _)| a == b).map(|own| {
        let blocks = own.iter().map(|(_, block)| block);
        json!({
            "process": own[0].0.process,
            "device": own[0].0.pool.name(),
            "site": columns.indexes(blocks.clone().map(|block| sites.insert_full(block.site).0)),
            "timeNs": columns.indexes(blocks.clone().map(|block| block.time_ns as usize)),
            "bytes": columns.amounts(blocks.clone().map(|block| block.bytes)),
            "lifetimeNsPlusOne": columns.amounts(blocks.map(|block| block.lifetime_ns.map_or(0, |ns| ns.saturating_add(1)))),
        })
    });
    let pools = Value::from_iter(pools);
    json!({"pools": pools, "sites": Vec::from_iter(sites), "limit": (blocks.len() == MAX_BLOCKS).then_some(MAX_BLOCKS)})
}
