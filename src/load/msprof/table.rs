//! Reads a CSV file whose columns are found by name, either as exported or as a spreadsheet saves it.

use std::io::{Chain, Cursor, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::StringRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::file::limits;
use crate::file::source::{Limited, Source};
use crate::json::Raw;
use crate::trace::records::MAX_TIMESTAMP_NS;

const DELIMITERS: [u8; 3] = *b",;\t";
/// The header is the first line in this many bytes that has a column of microseconds.
const HEADER_SEARCH_BYTES: u64 = 64 << 10;
const ABSENT: [&str; 3] = ["", "N/A", "#N/A"];
/// A time since 1970 has 16 digits of microseconds, and a spreadsheet may save as few as 6.
const MIN_TIMESTAMP_DIGITS: usize = 13;

type Lines<'a> = Chain<Cursor<Vec<u8>>, Rows<Box<dyn Read + 'a>>>;

pub struct Table<'a> {
    reader: csv::Reader<Lines<'a>>,
    header: Vec<String>,
    lines_above: u64,
    /// True if semicolons delimit the cells, which means that a comma is the decimal mark.
    has_decimal_comma: bool,
}

#[derive(Clone, Copy)]
pub struct Column(usize);

/// Normalises a heading, so that it matches whatever its case, spaces and punctuation.
fn key(heading: &str) -> String {
    heading.replace(['µ', 'μ'], "u").replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_lowercase()
}

/// Decodes the text to UTF-8, without a byte-order mark.
pub fn decoded(source: Source<'_>) -> impl Read {
    DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(Limited::from(source))
}

impl<'a> Table<'a> {
    pub fn open(source: Source<'a>) -> Result<Self> {
        let mut text = Rows { text: Box::new(decoded(source)) as Box<dyn Read>, row_bytes: 0 };
        let mut start = Vec::new();
        text.by_ref().take(HEADER_SEARCH_BYTES).read_to_end(&mut start).context("the file is corrupt or unreadable")?;

        let lines = || start.split_inclusive(|byte| b"\r\n".contains(byte));
        let is_header = |line: &[u8]| {
            let line = String::from_utf8_lossy(line);
            line.split(DELIMITERS.map(char::from))
                .any(|cell| ["timeus", "durationus"].iter().any(|end| key(cell).ends_with(end)))
        };
        let above = lines().position(is_header).or(lines().position(|line| !line.trim_ascii().is_empty())).unwrap_or(0);
        let header_at: usize = lines().take(above).map(<[u8]>::len).sum();
        let count =
            |delimiter: &u8| lines().nth(above).unwrap_or_default().iter().filter(|byte| *byte == delimiter).count();
        let delimiter = DELIMITERS.into_iter().rev().max_by_key(count).unwrap_or(b',');
        let lines_above = memchr::memchr_iter(b'\n', &start[..header_at]).count() as u64;

        let lines = Cursor::new(start.split_off(header_at)).chain(text);
        let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(lines);
        let mut header: Vec<String> = reader.headers()?.iter().map(|heading| heading.trim().into()).collect();
        while header.pop_if(|heading| heading.is_empty()).is_some() {}
        Ok(Self { reader, header, lines_above, has_decimal_comma: delimiter == b';' })
    }

    pub fn column(&self, names: &[&str]) -> Option<Column> {
        names.iter().find_map(|name| self.header.iter().position(|heading| key(heading) == key(name))).map(Column)
    }

    pub fn required(&self, names: &[&str]) -> Result<Column> {
        let column =
            self.column(names).with_context(|| format!("the table has no column `{}`", names.join("` or `")))?;
        let duplicates = self.header.iter().filter(|heading| key(heading) == key(&self.header[column.0]));
        ensure!(duplicates.count() == 1, "the table has several columns `{}`", self.header[column.0]);
        Ok(column)
    }

    pub fn columns(&self) -> impl Iterator<Item = (Column, &str)> {
        self.header.iter().enumerate().map(|(index, heading)| (Column(index), &**heading))
    }

    pub fn unsupported_message(&self) -> String {
        let columns: String = self.header.join(", ").chars().take(120).collect();
        format!(
            "this table is not Ascend's kernel_details, op_summary, step_trace or operator_memory: its columns are \
             `{columns}`. For a profile's other tables, name their folder"
        )
    }

    /// Parses every row, except empty ones and repeats of the header.
    pub fn read<T>(mut self, mut parse: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        let (mut record, mut values) = (StringRecord::new(), Vec::new());
        while self.reader.read_record(&mut record).context("the file is corrupt or unreadable")? {
            self.reader.get_mut().get_mut().1.row_bytes = 0;
            let cells = || record.iter().map(str::trim);
            if cells().all(str::is_empty) || cells().take(self.header.len()).eq(&self.header) {
                continue;
            }
            limits::EVENTS.check(values.len() as u64)?;
            let line = self.lines_above + record.position().map_or(0, csv::Position::line);
            let row = Row { record: &record, header: &self.header, has_decimal_comma: self.has_decimal_comma };
            let surplus = cells().skip(self.header.len()).any(|cell| !cell.is_empty());
            ensure!(!surplus, "line {line} has more cells than the header");
            values.push(parse(&row).map_err(|error| anyhow!("{error}, in line {line}"))?);
        }
        Ok(values)
    }
}

/// A reader that refuses a row too large for memory. A quote that is left open makes the rest of a file one row.
struct Rows<R> {
    text: R,
    row_bytes: u64,
}

impl<R: Read> Read for Rows<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        limits::VALUE_BYTES.check(self.row_bytes).map_err(std::io::Error::other)?;
        self.text.read(buffer).inspect(|&bytes| self.row_bytes += bytes as u64)
    }
}

pub struct Row<'a> {
    record: &'a StringRecord,
    header: &'a [String],
    has_decimal_comma: bool,
}

impl Row<'_> {
    pub fn text(&self, column: impl Into<Option<Column>>) -> Option<&str> {
        let cell = self.record.get(column.into()?.0)?.trim();
        (!ABSENT.iter().any(|absent| absent.eq_ignore_ascii_case(cell))).then_some(cell)
    }

    /// Returns whether the row has fewer cells than the header, as the last row of a truncated file does.
    pub fn is_short(&self) -> bool {
        self.record.len() < self.header.len()
    }

    pub fn require<T>(&self, column: Column, value: Option<T>) -> Result<T> {
        value.with_context(|| format!("`{}` has no value", self.header[column.0]))
    }

    fn number<T>(&self, column: Option<Column>, parse: impl FnOnce(Raw) -> Option<T>) -> Result<Option<T>> {
        let (Some(Column(index)), Some(cell)) = (column, self.text(column)) else { return Ok(None) };
        let pointed = self.has_decimal_comma.then(|| cell.replacen(',', ".", 1));
        parse(Raw(pointed.as_deref().unwrap_or(cell))).map(Some).with_context(|| {
            let (heading, cell) = (&self.header[index], String::from_iter(cell.chars().take(40)));
            format!("`{heading}` is `{cell}`, which is out of range or not a plain number such as 1234.5")
        })
    }

    pub fn float(&self, column: impl Into<Option<Column>>) -> Result<Option<f64>> {
        self.number(column.into(), |cell| cell.float())
    }

    /// Reads an id. The tables write the greatest 32-bit number for an id that is absent.
    pub fn id(&self, column: impl Into<Option<Column>>) -> Result<Option<u32>> {
        let id = self.number(column.into(), |cell| cell.integer::<i64>())?;
        Ok(id.and_then(|id| id.try_into().ok()).filter(|&id| id != u32::MAX))
    }

    pub fn duration_ns(&self, column: impl Into<Option<Column>>) -> Result<Option<i64>> {
        self.number(column.into(), |cell| {
            cell.nanoseconds().filter(|&ns| (0..=limits::DURATION_NS.max as i64).contains(&ns))
        })
    }

    /// Reads a time, even if a spreadsheet has rounded it.
    pub fn rough_time_ns(&self, column: impl Into<Option<Column>>) -> Result<Option<i64>> {
        self.number(column.into(), |cell| cell.nanoseconds().filter(|ns| ns.unsigned_abs() <= MAX_TIMESTAMP_NS))
    }

    pub fn time_ns(&self, column: impl Into<Option<Column>>) -> Result<Option<i64>> {
        let column = column.into();
        if let Some(cell) = self.text(column)
            && let Some((mantissa, _)) = cell.split_once(['e', 'E'])
            && mantissa.bytes().filter(u8::is_ascii_digit).count() < MIN_TIMESTAMP_DIGITS
            && self.rough_time_ns(column)? != Some(0)
        {
            bail!("a spreadsheet has rounded a time to `{cell}`; use the file as it was exported");
        }
        self.rough_time_ns(column)
    }
}
