//! Pairs allocations with their frees by address.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::sites::{Site, SiteId, Sites};
use crate::common::{DurationStats, largest_first};
use profile::{MemoryChange, MemoryPool};

#[derive(Serialize)]
pub struct Block<'a> {
    pub bytes: u64,
    pub time_ns: u64,
    /// This is `None` if no free was seen.
    pub lifetime_ns: Option<u64>,
    #[serde(flatten)]
    pub site: Site<'a>,
}

#[derive(Serialize)]
pub struct Holder<'a> {
    pub kind: HolderKind,
    pub bytes: i64,
    pub blocks: Option<u64>,
    #[serde(flatten)]
    pub site: Site<'a>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HolderKind {
    Recorded,
    /// The allocator counts this much more than the recorded blocks, which was allocated before the timeline.
    Earlier,
    /// The recorded blocks exceed the allocator's count by this much, which is given as a negative size.
    UnseenFrees,
}

pub struct Lifetimes<'a> {
    pub pool: MemoryPool,
    pub operator: Option<&'a str>,
    pub all: Amount,
    /// These blocks were still allocated at the end of the timeline.
    pub live: Amount,
    /// This covers the blocks that were freed.
    pub stats: Option<DurationStats>,
}

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub blocks: u64,
    pub bytes: u64,
}

impl Amount {
    fn add(&mut self, bytes: u64) {
        (self.blocks, self.bytes) = (self.blocks + 1, self.bytes.saturating_add(bytes));
    }
}

/// Holds the allocations of one pool of one process, in order.
pub struct Blocks<'a> {
    changes: &'a [&'a MemoryChange],
    allocations: Vec<Allocation>,
}

/// `first` and `last` are indexes into the changes and not times, because several changes can share an instant.
struct Allocation {
    first: usize,
    /// This is the free or, if the free is missing, the next allocation at the same address.
    last: Option<usize>,
    bytes: u64,
    site: SiteId,
}

impl<'a> Blocks<'a> {
    pub fn of(changes: &'a [&'a MemoryChange], sites: &mut Sites) -> Self {
        let (mut allocations, mut live_at) = (Vec::<Allocation>::new(), FxHashMap::<u64, usize>::default());
        for (index, change) in changes.iter().enumerate() {
            let Some(address) = change.address.filter(|_| change.bytes != 0) else { continue };
            if let Some(ended) = live_at.remove(&address) {
                allocations[ended].last = Some(index);
            }
            if change.bytes > 0 {
                live_at.insert(address, allocations.len());
                let site = sites.id_of(change);
                allocations.push(Allocation { first: index, last: None, bytes: change.bytes as u64, site });
            }
        }
        Self { changes, allocations }
    }

    fn lifetime_ns(&self, allocation: &Allocation) -> Option<u64> {
        let last = self.changes[allocation.last?];
        (last.bytes < 0).then(|| last.time_ns - self.changes[allocation.first].time_ns)
    }

    /// Returns the `count` largest blocks. The earlier block wins a tie.
    pub fn largest<'p>(&self, count: usize, sites: &Sites<'p>) -> impl Iterator<Item = Block<'p>> {
        let mut allocations: Vec<_> = self.allocations.iter().collect();
        let order = |allocation: &&Allocation| (Reverse(allocation.bytes), allocation.first);
        if allocations.len() > count {
            allocations.select_nth_unstable_by_key(count, order);
            allocations.truncate(count);
        }
        allocations.sort_by_key(order);
        allocations.into_iter().map(|allocation| Block {
            bytes: allocation.bytes,
            time_ns: self.changes[allocation.first].time_ns,
            lifetime_ns: self.lifetime_ns(allocation),
            site: sites.get(allocation.site),
        })
    }

    /// Returns who held memory just after the change at index `at`, when the allocator counted `allocated_bytes`.
    pub fn holders<'p>(&self, at: usize, allocated_bytes: u64, sites: &Sites<'p>) -> Vec<Holder<'p>> {
        let mut by_site = BTreeMap::<_, Amount>::new();
        let is_live = |block: &&Allocation| block.first <= at && block.last.is_none_or(|last| last > at);
        for allocation in self.allocations.iter().filter(is_live) {
            by_site.entry(allocation.site).or_default().add(allocation.bytes);
        }
        let signed = |bytes| 0_i64.saturating_add_unsigned(bytes);
        let recorded = by_site.into_iter().map(|(site, Amount { blocks, bytes })| Holder {
            kind: HolderKind::Recorded,
            bytes: signed(bytes),
            blocks: Some(blocks),
            site: sites.get(site),
        });
        let mut holders: Vec<_> = recorded.collect();
        let bytes = holders.iter().fold(signed(allocated_bytes), |rest, holder| rest.saturating_sub(holder.bytes));
        let kind = if bytes > 0 { HolderKind::Earlier } else { HolderKind::UnseenFrees };
        holders.extend((bytes != 0).then_some(Holder { kind, bytes, blocks: None, site: Site::default() }));
        largest_first(holders, |holder| holder.bytes)
    }
}

#[derive(Default)]
pub struct LifetimesByOperator<'a>(BTreeMap<(MemoryPool, Option<&'a str>), Accumulator>);

#[derive(Default)]
struct Accumulator {
    all: Amount,
    live: Amount,
    lifetimes_ns: Vec<u64>,
}

impl<'a> LifetimesByOperator<'a> {
    pub fn add(&mut self, pool: MemoryPool, blocks: &Blocks, sites: &Sites<'a>) {
        for allocation in &blocks.allocations {
            let sums = self.0.entry((pool, sites.get(allocation.site).operator)).or_default();
            sums.all.add(allocation.bytes);
            sums.lifetimes_ns.extend(blocks.lifetime_ns(allocation));
            if allocation.last.is_none() {
                sums.live.add(allocation.bytes);
            }
        }
    }

    pub fn finish(self) -> Vec<Lifetimes<'a>> {
        let rows = self.0.into_iter().map(|((pool, operator), Accumulator { all, live, lifetimes_ns })| {
            let stats = DurationStats::of(lifetimes_ns);
            Lifetimes { pool, operator, all, live, stats }
        });
        largest_first(rows, |row| row.all.bytes)
    }
}
