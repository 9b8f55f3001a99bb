//! What PyTorch's allocators gave out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::profile::{MemoryPool, Profile};

#[derive(Default)]
pub struct MemoryCost {
    pub count: u64,
    pub allocated_bytes: u64,
    pub freed_bytes: u64,
}

/// Most allocated first. No name stands for what happened outside operators.
pub fn memory_by_operator(profile: &Profile) -> Vec<((MemoryPool, Option<&str>), MemoryCost)> {
    let mut groups = BTreeMap::<_, MemoryCost>::new();
    for allocations in &profile.allocations {
        let name = allocations.operator.map(|operator| &*profile.operators[operator].name);
        let group = groups.entry((allocations.pool, name)).or_default();
        add(&mut group.count, allocations.count);
        add(&mut group.allocated_bytes, allocations.allocated_bytes);
        add(&mut group.freed_bytes, allocations.freed_bytes);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, cost)| Reverse(cost.allocated_bytes));
    groups
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}
