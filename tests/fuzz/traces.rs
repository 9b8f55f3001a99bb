//! Other profilers' files, in a folder of their own.

use std::fs;
use std::io::Write;
use std::path::Path;

use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use super::{Choices, SEPARATOR, parts, project_file, reports};
use load::load;

/// The first line of a part is one of these.
const ASCEND_FILES: [&str; 5] =
    ["trace_view.json", "kernel_details.csv", "operator_memory.csv", "step_trace.csv", "communication.json"];
const MAX_RANKS: usize = 4;

fn report(choices: Choices, fill: impl FnOnce(&Path) -> Option<()>) -> Option<()> {
    let folder = tempfile::tempdir().unwrap();
    fill(folder.path())?;
    reports::report(choices, || load(&[&folder]).ok())
}

/// Each part is a rank's trace.
pub fn kineto(choices: Choices, input: &[u8]) -> Option<()> {
    report(choices, |folder| {
        let mut traces = parts(input).take(MAX_RANKS).enumerate();
        traces.try_for_each(|(rank, trace)| fs::write(folder.join(format!("rank{rank}.json")), trace).ok())
    })
}

pub fn kineto_seeds() -> Vec<Vec<u8>> {
    let [current, old] = ["kineto", "kineto-old"].map(|name| project_file(&format!("fuzz/seeds/{name}.txt")));
    let late = String::from_utf8_lossy(&current).replace(r#""rank": 0"#, r#""rank": 1"#).replace("720,", "790,");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    gzip.write_all(&old).unwrap();
    let utf16 =
        format!("\u{feff}{}", String::from_utf8_lossy(&old)).encode_utf16().flat_map(u16::to_le_bytes).collect();
    vec![[&current, late.as_bytes()].join(SEPARATOR), current, old, gzip.finish().unwrap(), utf16]
}

pub fn msprof(choices: Choices, input: &[u8]) -> Option<()> {
    report(choices, |folder| {
        for part in parts(input) {
            let Some(name) = ASCEND_FILES.into_iter().find(|name| part.starts_with(name.as_bytes())) else { continue };
            fs::write(folder.join(name), part[name.len()..].trim_ascii_start()).ok()?;
        }
        Some(())
    })
}

pub fn msprof_seeds() -> Vec<Vec<u8>> {
    let whole = project_file("fuzz/seeds/msprof.txt");
    let files = Vec::from_iter(parts(&whole));
    vec![files[1..].join(SEPARATOR), files[0].to_vec(), files[3].to_vec(), whole.clone()]
}

/// The cells of a well-formed database, since its pages are SQLite's to read. A line is `#`, a table and its columns,
/// or else a row of that table.
pub fn database(choices: Choices, input: &[u8]) -> Option<()> {
    report(choices, |folder| {
        let database = Connection::open(folder.join("msprof.db")).unwrap();
        database.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; BEGIN").unwrap();
        let quoted = |name: &str| format!("\"{}\"", name.replace('"', ""));
        for table in String::from_utf8_lossy(input).split("\n#") {
            let (head, rows) = table.trim_start_matches('#').split_once('\n').unwrap_or((table, ""));
            let words = Vec::from_iter(head.split(' ').map(quoted));
            let (name, columns) = words.split_first()?;
            database.execute(&format!("CREATE TABLE {name} ({})", columns.join(", ")), []).ok()?;
            let sql = format!("INSERT INTO {name} VALUES ({})", vec!["?"; columns.len()].join(", "));
            let mut insert = database.prepare(&sql).ok()?;
            for row in rows.lines() {
                insert
                    .execute(params_from_iter(
                        row.split('|').chain(std::iter::repeat("")).take(columns.len()).map(cell),
                    ))
                    .ok()?;
            }
        }
        database.execute_batch("COMMIT").ok()
    })
}

fn cell(text: &str) -> Value {
    let number = text.parse().map(Value::Integer).or_else(|_| text.parse().map(Value::Real));
    number.unwrap_or_else(|_| if text.is_empty() { Value::Null } else { Value::Text(text.into()) })
}

pub fn database_seeds() -> Vec<Vec<u8>> {
    vec![project_file("fuzz/seeds/database.txt")]
}
