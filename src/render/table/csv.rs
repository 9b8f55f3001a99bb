//! Writes a table as CSV that is safe to open in a spreadsheet.

use std::io::Write;

use anyhow::Result;
use serde_json::Value;

use text::printable;

pub fn write(header: &[&str], rows: &[Vec<&Value>], output: &mut dyn Write) -> Result<()> {
    // The CSV is buffered, because the csv crate's errors hide the cause that tells a closed pipe from a full disk.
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
        Value::String(text) => escape_formulas(&printable(text)),
        Value::Array(_) | Value::Object(_) => escape_formulas(&printable(&value.to_string())),
        number => number.to_string(),
    }
}

/// Stops a spreadsheet from running a cell as a formula. Some locales split at `;`, so each such part is escaped.
fn escape_formulas(text: &str) -> String {
    let parts = text.split_inclusive(';').map(|part| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    });
    parts.collect()
}
