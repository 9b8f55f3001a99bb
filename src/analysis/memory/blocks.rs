//! Allocations paired with their frees by address.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::sites::{Site, SiteId, Sites};
use crate::common::Spread;
use profile::{MemoryChange, MemoryPool};

#[derive(Serialize)]
pub struct Block<'a> {
    pub bytes: u64,
    pub time_ns: u64,
    /// `None` if no free was seen.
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
    /// What the allocator counts beyond the recorded blocks.
    Earlier,
    /// What the recorded blocks have beyond the allocator's count, as a negative size.
    UnseenFrees,
}

pub struct Lifetimes<'a> {
    pub pool: MemoryPool,
    pub operator: Option<&'a str>,
    pub all: Amount,
    /// At the end of the timeline.
    pub live: Amount,
    /// Of those that were freed.
    pub spread: Option<Spread>,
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

/// Those of one pool of one process, in order.
pub struct Blocks<'a> {
    changes: &'a [&'a MemoryChange],
    lives: Vec<Life>,
}

/// Its ends are indexes into the changes, since several changes can share an instant.
struct Life {
    first: usize,
    /// Its free, or if that is missing, the next allocation at its address.
    last: Option<usize>,
    bytes: u64,
    site: SiteId,
}

impl<'a> Blocks<'a> {
    pub fn of(changes: &'a [&'a MemoryChange], sites: &mut Sites) -> Self {
        let (mut lives, mut live_at) = (Vec::<Life>::new(), FxHashMap::<u64, usize>::default());
        for (index, change) in changes.iter().enumerate() {
            let Some(address) = change.address.filter(|_| change.bytes != 0) else { continue };
            if let Some(ended) = live_at.remove(&address) {
                lives[ended].last = Some(index);
            }
            if change.bytes > 0 {
                live_at.insert(address, lives.len());
                lives.push(Life { first: index, last: None, bytes: change.bytes as u64, site: sites.id_of(change) });
            }
        }
        Self { changes, lives }
    }

    fn lifetime_ns(&self, life: &Life) -> Option<u64> {
        let last = self.changes[life.last?];
        (last.bytes < 0).then(|| last.time_ns - self.changes[life.first].time_ns)
    }

    /// Of equal ones, the earliest.
    pub fn largest<'p>(&self, count: usize, sites: &Sites<'p>) -> impl Iterator<Item = Block<'p>> {
        let mut lives: Vec<_> = self.lives.iter().collect();
        let order = |life: &&Life| (Reverse(life.bytes), life.first);
        if lives.len() > count {
            lives.select_nth_unstable_by_key(count, order);
            lives.truncate(count);
        }
        lives.sort_by_key(order);
        lives.into_iter().map(|life| Block {
            bytes: life.bytes,
            time_ns: self.changes[life.first].time_ns,
            lifetime_ns: self.lifetime_ns(life),
            site: sites.get(life.site),
        })
    }

    /// After the change at index `at`, when the allocator counted `allocated_bytes`.
    pub fn holders<'p>(&self, at: usize, allocated_bytes: u64, sites: &Sites<'p>) -> Vec<Holder<'p>> {
        let mut by_site = BTreeMap::<_, Amount>::new();
        for life in self.lives.iter().filter(|life| life.first <= at && life.last.is_none_or(|last| last > at)) {
            by_site.entry(life.site).or_default().add(life.bytes);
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
        holders.sort_by_key(|holder| Reverse(holder.bytes));
        holders
    }
}

#[derive(Default)]
pub struct LifetimesByOperator<'a>(BTreeMap<(MemoryPool, Option<&'a str>), Tally>);

#[derive(Default)]
struct Tally {
    all: Amount,
    live: Amount,
    lifetimes_ns: Vec<u64>,
}

impl<'a> LifetimesByOperator<'a> {
    pub fn add(&mut self, pool: MemoryPool, blocks: &Blocks, sites: &Sites<'a>) {
        for life in &blocks.lives {
            let tally = self.0.entry((pool, sites.get(life.site).operator)).or_default();
            tally.all.add(life.bytes);
            tally.lifetimes_ns.extend(blocks.lifetime_ns(life));
            if life.last.is_none() {
                tally.live.add(life.bytes);
            }
        }
    }

    pub fn finish(self) -> Vec<Lifetimes<'a>> {
        let rows = self.0.into_iter().map(|((pool, operator), Tally { all, live, lifetimes_ns })| Lifetimes {
            pool,
            operator,
            all,
            live,
            spread: Spread::of(lifetimes_ns),
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| Reverse(row.all.bytes));
        rows
    }
}
