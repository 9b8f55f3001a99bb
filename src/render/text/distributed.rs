//! Ranks and their collectives.

use std::cmp::Reverse;

use super::table::table;
use crate::analysis::distributed::{Distributed, Exchanges, LateRank, Rank, Split};
use crate::analysis::study::Study;
use crate::analysis::views::Unit;
use crate::render::units::{grouped, measured, percent, quantity};

pub fn section(study: &Study, rows: usize) -> Vec<String> {
    let Some(mut run) = Distributed::of(study).filter(|run| run.ranks.len() > 1 || !run.collectives.is_empty()) else {
        return Vec::new();
    };
    run.ranks.sort_by_key(|rank| Reverse(rank.lateness.delay_ns));
    let columns = ["time", "compute", "overlap", "communication", "other", "waited", "delayed others", "rank"];
    let mut lines = table("Ranks", &columns, run.ranks.iter().map(rank_row), rows);
    lines.extend(remarks(&run));

    run.collectives.sort_by_key(|row| Reverse(row.exchanges.collective_ns));
    let collectives = run.collectives.iter().map(|row| {
        let Exchanges { calls, bytes, collective_ns, transfer_ns, waiting_ns, .. } = row.exchanges;
        let times = [Some(collective_ns), transfer_ns, waiting_ns].map(|ns| measured(ns, Unit::Ns));
        [&times[..], &[grouped(calls), measured(bytes, Unit::Bytes), number(row.rank), row.name.into()]].concat()
    });
    let columns = ["time", "transfer", "waiting", "calls", "size", "rank", "collective"];
    lines.extend(table("Collectives", &columns, collectives, rows));
    lines
}

fn rank_row(rank: &Rank) -> Vec<String> {
    let Split { total_ns, compute_ns, overlap_ns, communication_ns, other_ns } = rank.time;
    let shares = [compute_ns, overlap_ns, communication_ns, other_ns].map(|ns| percent(ns, total_ns));
    let waits = [rank.exchanges.waiting_ns, rank.lateness.delay_ns].map(|ns| measured(ns, Unit::Ns));
    let host = rank.host.map_or(String::new(), |host| format!(" on {host}"));
    let devices: String = rank.devices.iter().map(|used| format!(", {} ({})", used.name, used.device)).collect();
    [&[quantity(total_ns, Unit::Ns)][..], &shares, &waits, &[format!("{}{host}{devices}", number(rank.rank))]].concat()
}

fn remarks(run: &Distributed) -> Vec<String> {
    let sum = |count: fn(&Exchanges) -> u64| run.ranks.iter().map(|rank| count(&rank.exchanges)).sum::<u64>();
    let (matched, unmatched) = (sum(Exchanges::matched_calls), sum(|exchanges| exchanges.unmatched_calls));
    let verdict = match run.late_rank {
        Some(LateRank { rank, late_calls, matched_calls, delay_ns }) => Some(format!(
            "  Rank {rank} is late: it came last to {} of {} collectives, and kept the others waiting for {}.",
            grouped(late_calls),
            grouped(matched_calls),
            quantity(delay_ns, Unit::Ns)
        )),
        None => (matched > 0).then(|| "  No rank is clearly late.".into()),
    };
    let loss = (unmatched > 0).then(|| {
        let (unmatched, calls) = (grouped(unmatched), grouped(matched + unmatched));
        format!("  Calls with no match in another rank, and so without transfer and waiting: {unmatched} of {calls}.")
    });
    verdict.into_iter().chain(loss).collect()
}

fn number(rank: Option<u32>) -> String {
    rank.map_or("?".into(), |rank| rank.to_string())
}
