//! The host's time in each function of the runtime.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use profile::{Frame, FrameKind, Profile, StackId};

/// Of all processes. The first four are `None` where calls were not counted, as in older recordings.
#[derive(Clone, Copy, Default)]
pub struct ApiCost {
    pub calls: Option<u64>,
    pub host_ns: Option<u64>,
    pub shortest_ns: Option<u64>,
    pub longest_ns: Option<u64>,
    /// The kernels and transfers that it submitted.
    pub launches: u64,
    /// Blocked on the device.
    pub waited_ns: Option<u64>,
    /// Those of the calls that `host_ns` is of.
    timed_calls: u64,
}

impl ApiCost {
    pub fn mean_ns(self) -> Option<u64> {
        self.host_ns?.checked_div(self.timed_calls)
    }
}

/// Most time first.
pub fn by_name(profile: &Profile) -> Vec<(&str, ApiCost)> {
    let mut costs = BTreeMap::<&str, ApiCost>::new();
    let either = |a: Option<u64>, b: Option<u64>, both: fn(u64, u64) -> u64| a.into_iter().chain(b).reduce(both);
    for row in &profile.api_calls {
        let cost = costs.entry(&row.name).or_default();
        cost.calls = either(cost.calls, Some(row.count), u64::saturating_add);
        cost.host_ns = either(cost.host_ns, row.host_ns, u64::saturating_add);
        cost.shortest_ns = either(cost.shortest_ns, row.shortest_ns, u64::min);
        cost.longest_ns = either(cost.longest_ns, row.longest_ns, u64::max);
        cost.timed_calls = cost.timed_calls.saturating_add(row.host_ns.map_or(0, |_| row.count));
    }
    let calls = calls(profile);
    let name_of = |stack: StackId| calls[stack.index()].0.map(|call| &*call.name);
    for (name, row) in profile.launches.iter().filter_map(|row| Some((name_of(row.stack)?, row))) {
        let cost = costs.entry(name).or_default();
        cost.launches = cost.launches.saturating_add(row.count);
    }
    // A wait inside another has no time of its own.
    let waits = profile.waits.iter().filter(|row| row.host_ns > 0);
    for (name, row) in waits.filter_map(|row| Some((name_of(row.stack)?, row))) {
        let cost = costs.entry(name).or_default();
        cost.waited_ns = either(cost.waited_ns, Some(row.host_ns), u64::saturating_add);
    }
    let mut costs = Vec::from_iter(costs);
    costs.sort_by_key(|(_, cost)| Reverse((cost.host_ns.or(cost.waited_ns), cost.launches)));
    costs
}

/// For each stack, the call with which it ends, and whether that is settled: a replayed graph's stack goes on from
/// the call that replayed it to where the graph was captured.
fn calls(profile: &Profile) -> Vec<(Option<&Frame>, bool)> {
    profile.stacks.fold(|caller, stack| {
        let frame = profile.stacks.leaf(stack);
        match (caller.copied().unwrap_or_default(), frame.kind) {
            ((Some(call), true), _) | ((Some(call), _), FrameKind::Origin) => (Some(call), true),
            (_, kind) => ((kind == FrameKind::RuntimeCall).then_some(frame), false),
        }
    })
}
