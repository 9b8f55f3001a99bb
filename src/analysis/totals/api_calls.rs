//! Totals the host's time in each function of the runtime.

use std::collections::BTreeMap;

use crate::common::{add_measured, add_to, largest_first};
use profile::{Profile, StackId};

/// Sums one function over all processes. The first four fields are `None` where the input did not count calls.
#[derive(Clone, Copy, Default)]
pub struct ApiCost {
    pub calls: Option<u64>,
    pub host_ns: Option<u64>,
    pub shortest_ns: Option<u64>,
    pub longest_ns: Option<u64>,
    /// This counts the kernels and transfers that the function submitted.
    pub launches: u64,
    /// This is the time that the function spent blocked on the device.
    pub waited_ns: Option<u64>,
}

impl ApiCost {
    pub fn mean_ns(self) -> Option<u64> {
        self.host_ns?.checked_div(self.calls?)
    }
}

/// Returns the cost of each function, with the most host time first.
pub fn by_name(profile: &Profile) -> Vec<(&str, ApiCost)> {
    let mut costs = BTreeMap::<&str, ApiCost>::new();
    let either = |a: Option<u64>, b: Option<u64>, both: fn(u64, u64) -> u64| a.into_iter().chain(b).reduce(both);
    for row in &profile.api_calls {
        let cost = costs.entry(&row.name).or_default();
        add_measured(&mut cost.calls, Some(row.count));
        add_measured(&mut cost.host_ns, Some(row.host_ns));
        cost.shortest_ns = either(cost.shortest_ns, row.shortest_ns, u64::min);
        cost.longest_ns = either(cost.longest_ns, row.longest_ns, u64::max);
    }
    let calls = profile.stacks.runtime_calls();
    let name_of = |stack: StackId| calls[stack.index()];
    for (name, row) in profile.launches.iter().filter_map(|row| Some((name_of(row.stack)?, row))) {
        add_to(&mut costs.entry(name).or_default().launches, row.count);
    }
    // A wait that is nested in another wait has no time of its own.
    let waits = profile.waits.iter().filter(|row| row.host_ns > 0);
    for (name, row) in waits.filter_map(|row| Some((name_of(row.stack)?, row))) {
        add_measured(&mut costs.entry(name).or_default().waited_ns, Some(row.host_ns));
    }
    largest_first(costs, |(_, cost)| (cost.host_ns.or(cost.waited_ns), cost.launches))
}
