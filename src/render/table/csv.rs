//! A table for a spreadsheet.

use std::io::Write;

use anyhow::Result;
use serde_json::Value;

use text::printable;

pub fn write<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: &[Vec<&Value>],
    output: &mut dyn Write,
) -> Result<()> {
    // The writer's own errors hide their cause, by which a closed pipe is told from a full disk.
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header)?;
    for row in rows {
        writer.write_record(row.iter().map(|&value| cell(value)))?;
    }
    Ok(output.write_all(&writer.into_inner()?)?)
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => inert(&printable(text)),
        Value::Array(_) | Value::Object(_) => inert(&printable(&value.to_string())),
        number => number.to_string(),
    }
}

/// A spreadsheet runs a cell that begins with a sign. Where the list separator is a semicolon, a cell begins after each.
fn inert(text: &str) -> String {
    let parts = text.split_inclusive(';').map(|part| {
        let is_formula = part
            .trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    });
    parts.collect()
}
