//! Prints the work that had not ended.

use super::table::table;
use crate::common::units::{grouped, quantity};
use analysis::totals::unfinished::UnfinishedRow;
use analysis::views::Unit;
use profile::UnfinishedKind;

/// There are `count` rows in all. `oldest` must hold the first `rows` of them.
pub fn section(oldest: &[UnfinishedRow], count: usize, rows: usize) -> Vec<String> {
    let lines = (0..count).map(|index| {
        let row = &oldest[index];
        let pid = row.pid.map(|pid| pid.to_string());
        let process = row.rank.map(|rank| format!("rank {rank}")).or(pid).unwrap_or_default();
        let kind = match row.kind {
            UnfinishedKind::Operator => "operator",
            UnfinishedKind::Launch => "launch",
            UnfinishedKind::Collective => "collective",
        };
        let details = [
            row.number.map(|number| format!(" number {}", grouped(number))),
            row.bytes.map(|bytes| format!(" of {}", quantity(bytes, Unit::Bytes))),
            row.call_site.as_ref().map(|call_site| format!(" < {call_site}")),
        ];
        let name = details.into_iter().flatten().fold(row.name.to_owned(), |name, detail| name + &detail);
        vec![quantity(row.elapsed_ns, Unit::Ns), grouped(row.count), process, kind.into(), name]
    });
    let heading = "Unfinished: no end was known when the recording was last written";
    table(heading, &["elapsed", "count", "process", "kind", "name"], lines, rows)
}
