//! Totals what each operator allocated and freed in each pool, over the whole run.

use std::collections::BTreeMap;

use crate::common::{add_to, largest_first};
use profile::{Allocations, MemoryPool, Operator, Profile};

pub struct OperatorMemory<'a> {
    pub pool: MemoryPool,
    /// This is `None` for memory that changed outside all operators.
    pub name: Option<&'a str>,
    /// This excludes the operators that it called.
    pub own: MemoryCost,
    /// Where operators of one name nest, this counts only the outermost.
    pub total: MemoryCost,
}

#[derive(Clone, Copy, Default)]
pub struct MemoryCost {
    pub count: u64,
    pub allocated_bytes: u64,
    pub freed_bytes: u64,
}

impl MemoryCost {
    pub fn net_bytes(self) -> i64 {
        (i128::from(self.allocated_bytes) - i128::from(self.freed_bytes)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    fn add(&mut self, more: Self) {
        add_to(&mut self.count, more.count);
        add_to(&mut self.allocated_bytes, more.allocated_bytes);
        add_to(&mut self.freed_bytes, more.freed_bytes);
    }
}

/// Returns a row for each pool and operator, with the largest own allocations first.
pub fn by_name(profile: &Profile) -> Vec<OperatorMemory<'_>> {
    let mut groups = BTreeMap::<_, (MemoryCost, MemoryCost)>::new();
    let mut totals = BTreeMap::<_, MemoryCost>::new();
    let name_of = |operator: Option<usize>| operator.map(|operator| &*profile.operators[operator].name);
    for &Allocations { pool, operator, count, allocated_bytes, freed_bytes } in &profile.allocations {
        let cost = MemoryCost { count, allocated_bytes, freed_bytes };
        groups.entry((pool, name_of(operator))).or_default().0.add(cost);
        totals.entry((operator, pool)).or_default().add(cost);
    }
    // A caller that the selection left out has no calls and no time.
    let is_selected = |operator: &Operator| operator.calls > 0 || operator.host_ns > 0;
    let caller_of = |&operator: &usize| {
        profile.operators[operator].parent.filter(|&parent| is_selected(&profile.operators[parent]))
    };
    // A caller has a lower index than its callees, so its total is complete when it is popped.
    while let Some(((operator, pool), total)) = totals.pop_last() {
        let caller = operator.as_ref().and_then(caller_of);
        if caller.is_some() {
            totals.entry((caller, pool)).or_default().add(total);
        }
        if std::iter::successors(caller, caller_of).all(|outer| name_of(Some(outer)) != name_of(operator)) {
            groups.entry((pool, name_of(operator))).or_default().1.add(total);
        }
    }
    let rows = groups.into_iter().map(|((pool, name), (own, total))| OperatorMemory { pool, name, own, total });
    largest_first(rows, |row| (row.own.allocated_bytes, row.total.allocated_bytes))
}
