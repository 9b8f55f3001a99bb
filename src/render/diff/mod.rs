//! Writes a comparison of two runs in each format.

mod data;
mod graphs;
mod text;

use std::io::Write;

use anyhow::Result;

use crate::common::units::quantity;
use crate::html;
use analysis::diff::{Basis, Change, Diff};
use analysis::views::{Frames, Unit};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Folded,
    Svg,
    Json,
    Csv,
    Html,
}

impl Format {
    /// An HTML page opens with `frames`, if the user chose any.
    pub fn write(self, diff: &Diff, frames: Option<Frames>, output: &mut dyn Write) -> Result<()> {
        match self {
            Self::Text => output.write_all(text::render(diff).as_bytes())?,
            Self::Folded => graphs::folded(diff, output)?,
            Self::Svg => output.write_all(graphs::svg(diff)?.as_bytes())?,
            Self::Html => html::Page::of_diff(diff, &measure(diff), data::document(diff), frames).write(output)?,
            Self::Json => writeln!(output, "{:#}", data::document(diff))?,
            Self::Csv => data::write_csv(diff, output)?,
        }
        Ok(())
    }
}

/// Names the measure, as in `device time per step`.
pub fn measure(diff: &Diff) -> String {
    format!("{}{}", diff.view.measure(diff.is_on_host), per(diff.basis))
}

fn per(basis: Basis) -> &'static str {
    if basis == Basis::Step { " per step" } else { "" }
}

/// Formats a change, as in `2.00 ms to 3.00 ms, +50.0%`.
pub fn from_to(change: Change, unit: Unit) -> String {
    format!("{} to {}, {}", amount(change.before, unit), amount(change.after, unit), relative(change))
}

/// Formats a value. A small count keeps two decimals, because a mean need not be whole.
fn amount(value: f64, unit: Unit) -> String {
    match unit {
        Unit::Count | Unit::Samples if value < 1000.0 && (value - value.round()).abs() > 1e-9 => format!("{value:.2}"),
        _ => quantity(value.round() as u64, unit),
    }
}

fn growth(change: Change, unit: Unit) -> String {
    match amount(change.growth().abs(), unit) {
        size if size == amount(0.0, unit) => size,
        size => format!("{}{size}", if change.growth() > 0.0 { '+' } else { '-' }),
    }
}

fn relative(change: Change) -> String {
    match change.relative_growth() {
        _ if change.growth().abs() <= change.before * 1e-12 => "same".into(),
        None => "new".into(),
        Some(_) if change.after == 0.0 => "gone".into(),
        Some(share) => format!("{:+.1}%", 100.0 * share),
    }
}
