//! Lays out columns for a terminal.

use crate::common::units::{clipped, grouped};
use text::printable;

/// Template names run to thousands of characters. The other formats keep them whole.
const MAX_NAME_CHARACTERS: usize = 160;

/// Lays out right-aligned columns and a last column of text. Returns no lines if there are no rows.
pub fn table(
    heading: &str,
    columns: &[&str],
    rows: impl ExactSizeIterator<Item = Vec<String>>,
    limit: usize,
) -> Vec<String> {
    if rows.len() == 0 {
        return Vec::new();
    }
    let left_out = rows.len().saturating_sub(limit);
    let header = columns.iter().map(|&column| column.to_owned()).collect();
    let rows: Vec<Vec<String>> = std::iter::once(header).chain(rows.take(limit)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..columns.len() - 1).map(width).collect();

    let mut lines = vec![String::new(), heading.into()];
    for row in &rows {
        let numbers: String = row.iter().zip(&widths).map(|(cell, &width)| format!("  {cell:>width$}")).collect();
        lines.push(format!("{numbers}  {}", shortened(&printable(&row[widths.len()]))));
    }
    lines.extend((left_out > 0).then(|| format!("  and {} more", grouped(left_out as u64))));
    lines
}

/// Lays out a table without the columns that have no figure in any row.
pub fn table_of_known(
    heading: &str,
    columns: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
    limit: usize,
) -> Vec<String> {
    let rows = Vec::from_iter(rows);
    let is_known = |column: usize| rows.iter().take(limit).any(|row| !["", "-"].contains(&&*row[column]));
    let kept = Vec::from_iter((0..columns.len()).filter(|&column| column + 1 == columns.len() || is_known(column)));
    let rows = rows.iter().map(|row| kept.iter().map(|&column| row[column].clone()).collect());
    table(heading, &Vec::from_iter(kept.iter().map(|&column| columns[column])), rows, limit)
}

pub fn shortened(name: &str) -> String {
    clipped(name, MAX_NAME_CHARACTERS)
}

/// Shortens a cell that holds only a function's name.
pub fn function(name: &str) -> String {
    analysis::common::shortened(name, MAX_NAME_CHARACTERS)
}
