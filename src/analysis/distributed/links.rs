//! Totals the data that a rank's collectives moved over each kind of link.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::common::largest_first;
use profile::Profile;

#[derive(Serialize)]
pub struct RankLink<'a> {
    pub rank: Option<u32>,
    pub process: usize,
    pub name: &'a str,
    pub bytes: u64,
    /// Concurrent transfers each add their own time.
    pub transfer_ns: u64,
    pub bytes_per_second: Option<u64>,
}

/// Returns the rank's links, with the most time first.
pub fn of_rank<'a>(profile: &'a Profile, rank: Option<u32>, processes: &[usize]) -> Vec<RankLink<'a>> {
    let collectives = processes.iter().flat_map(|&process| &profile.processes[process].timeline.collectives);
    let mut sums = BTreeMap::<&str, (u64, u64)>::new();
    for link in collectives.filter_map(|collective| collective.traffic.as_deref()).flat_map(|traffic| &traffic.links) {
        let (bytes, transfer_ns) = sums.entry(&link.name).or_default();
        (*bytes, *transfer_ns) = (bytes.saturating_add(link.bytes), transfer_ns.saturating_add(link.transfer_ns));
    }
    let links = sums.into_iter().map(|(name, (bytes, transfer_ns))| {
        let bytes_per_second = (transfer_ns > 0).then(|| (bytes as f64 * 1e9 / transfer_ns as f64).round() as u64);
        RankLink { rank, process: processes[0], name, bytes, transfer_ns, bytes_per_second }
    });
    largest_first(links, |link| link.transfer_ns)
}
