//! Reports what PyTorch's allocators gave out, for how long, and to whom.

mod blocks;
mod curve;
pub mod operators;
mod sites;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

pub use self::blocks::{Block, Holder, HolderKind, Lifetimes};
use self::blocks::{Blocks, LifetimesByOperator};
pub use self::curve::Point;
pub use self::sites::Site;
use self::sites::Sites;
use profile::{MemoryChange, MemoryPool, Profile};

const LARGEST_BLOCKS: usize = 100;

/// Covers only the timelines. [`Profile::memory_peaks`] and [`operators`] cover the whole run.
pub struct Memory<'a> {
    pub pools: Vec<Pool<'a>>,
    /// Both lists have the most bytes first.
    pub lifetimes: Vec<Lifetimes<'a>>,
    pub largest_blocks: Vec<(PoolId, Block<'a>)>,
}

/// Identifies one pool of one process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PoolId {
    /// Index into [`Profile::processes`].
    pub process: usize,
    #[serde(rename = "device", serialize_with = "by_name")]
    pub pool: MemoryPool,
}

pub struct Pool<'a> {
    pub place: PoolId,
    /// The curve is empty if the allocator gave no totals.
    pub curve: Vec<Point>,
    /// This is the first point at which the most memory was allocated.
    pub peak: Option<Point>,
    /// The holders add up to the peak, with the largest first. There are none if the allocator gave no addresses.
    pub holders: Vec<Holder<'a>>,
}

impl<'a> Memory<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        Self::with_blocks(profile, LARGEST_BLOCKS)
    }

    pub fn with_blocks(profile: &'a Profile, block_count: usize) -> Self {
        let mut changes = BTreeMap::<_, Vec<&MemoryChange>>::new();
        for (process, timeline) in profile.processes.iter().map(|process| &process.timeline).enumerate() {
            for change in &timeline.memory {
                changes.entry(PoolId { process, pool: change.pool }).or_default().push(change);
            }
        }
        let (mut sites, mut lifetimes) = (Sites::of(profile), LifetimesByOperator::default());
        let (mut pools, mut largest_blocks) = (Vec::new(), Vec::new());
        for (&place, own) in &changes {
            let peak = own.iter().enumerate().filter_map(|(index, change)| Some((index, Point::after(change)?)));
            let peak = peak.min_by_key(|(_, point)| Reverse(point.allocated_bytes));
            let blocks = Blocks::of(own, &mut sites);
            lifetimes.add(place.pool, &blocks, &sites);
            largest_blocks.extend(blocks.largest(block_count, &sites).map(|block| (place, block)));
            let holders = peak.filter(|&(index, _)| own[index].address.is_some());
            pools.push(Pool {
                place,
                curve: curve::downsample(own, changes.len()),
                peak: peak.map(|(_, point)| point),
                holders: holders.map_or(Vec::new(), |(at, point)| blocks.holders(at, point.allocated_bytes, &sites)),
            });
        }
        largest_blocks.sort_by_key(|(_, block)| Reverse(block.bytes));
        largest_blocks.truncate(block_count);
        Self { pools, lifetimes: lifetimes.finish(), largest_blocks }
    }
}

fn by_name<S: serde::Serializer>(pool: &MemoryPool, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&pool.name())
}
