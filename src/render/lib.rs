//! Writes the figures of the `analysis` crate in each output format.
//!
//! The folders form layers, and each uses only the layers before it:
//!
//! 1. `common` formats numbers and long texts, and `table` selects a list of the JSON report and writes it as CSV.
//!    `document` models a report for people, and writes it for a terminal or as Markdown.
//! 2. `text`, `json`, `graph` (folded stacks and SVG), `pprof` and `chrome` each write a format.
//! 3. `html` packs the JSON report and the code of `html/page` into one file, and `notebook` writes a cell's output.
//! 4. `diff` writes a comparison of two runs, and [`Format`] chooses the writer of a report.

pub mod chrome;
mod common;
pub mod diff;
mod document;
pub mod graph;
pub mod html;
pub mod json;
mod notebook;
pub mod pprof;
pub mod table;
pub mod text;

use std::io::Write;

use anyhow::Result;

pub use self::common::Report;
use self::graph::{folded, svg};
use self::table::{Table, csv};
use self::text::Extent;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Folded,
    Svg,
    Html,
    Json,
    Csv,
    Pprof,
    Chrome,
    Markdown,
    Notebook,
}

impl Format {
    /// Text and Markdown have every table.
    pub fn write(self, report: Report, output: &mut dyn Write) -> Result<()> {
        self.write_extent(report, Extent::All, output)
    }

    /// Only text, Markdown and a notebook's output heed `extent`.
    pub fn write_extent(self, report: Report, extent: Extent, output: &mut dyn Write) -> Result<()> {
        let Report { study, view, graph } = report;
        let scaling = view.scaling(&study.profile.quality);
        match self {
            Self::Text => output.write_all(text::plain(report, extent).as_bytes())?,
            Self::Markdown => output.write_all(text::markdown(report, extent).as_bytes())?,
            Self::Folded => folded::write(graph, scaling, output)?,
            Self::Svg => {
                let programs = study.profile.listed_processes().iter().map(|process| &*process.program);
                output.write_all(svg::render(programs, view, scaling, graph)?.as_bytes())?
            }
            Self::Html => {
                // No source file is read, because a server may hand its own report to anyone who asks.
                let (view, source) = (Some(view), html::Source::FromInput);
                html::Page::of(study, &html::Options { view, frames: None, source, inputs: Vec::new() })?
                    .write(output)?
            }
            Self::Json => json::Document::of(report).write(output)?,
            Self::Pprof => pprof::write(report, pprof::unix_span(study, view), output)?,
            Self::Chrome => {
                let export = chrome::Export::of(&study.profile)?;
                export.write(&export.processes, output)?
            }
            Self::Notebook => output.write_all(notebook::render(report, extent).as_bytes())?,
            Self::Csv => {
                let name = match study.profile.launches.is_empty() {
                    _ if view.is_of_samples() => "host.functions",
                    true => "operators",
                    false => "kernels",
                };
                let table = Table::named(name).map_err(anyhow::Error::msg)?;
                self.write_table(&table, &json::document(report), output)?
            }
        }
        Ok(())
    }

    /// Writes one table of the JSON report as CSV or JSON, or as text for any other format.
    pub fn write_table(self, table: &Table, document: &serde_json::Value, output: &mut dyn Write) -> Result<()> {
        let table = &table.with_scaling_of(document);
        let rows = table.rows(document);
        match self {
            Self::Csv => csv::write(&Vec::from_iter(table.columns.iter().map(|column| &*column.name)), &rows, output),
            Self::Json => table::json::write(&table.columns, &rows, output),
            _ => Ok(output.write_all(text::any_table::render(table, &rows).as_bytes())?),
        }
    }
}
