//! Output formats.

pub mod folded;
pub mod json;
pub mod svg;
pub mod text;
mod units;

use std::io::Write;

use anyhow::Result;

use crate::analysis::flame_graph::FlameGraph;
use crate::analysis::study::Study;
use crate::analysis::views::View;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Folded,
    Svg,
    Json,
}

#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub study: &'a Study,
    pub view: View,
    pub graph: &'a FlameGraph,
}

impl Format {
    pub fn write(self, report: Report, output: &mut dyn Write) -> Result<()> {
        let Report { study, view, graph } = report;
        match self {
            Self::Text => output.write_all(text::render(report).as_bytes())?,
            Self::Folded => output.write_all(folded::render(graph).as_bytes())?,
            Self::Svg => output.write_all(svg::render(&study.profile, view, graph)?.as_bytes())?,
            Self::Json => writeln!(output, "{:#}", json::document(report))?,
        }
        Ok(())
    }
}
