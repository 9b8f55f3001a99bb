//! Puts the figures of a comparison into words.

use crate::common::units::quantity;
use analysis::diff::{Basis, Change, Diff};
use analysis::views::Unit;

/// Names the measure, as in `device time per step`.
pub fn measure(diff: &Diff) -> String {
    format!("{}{}", diff.view.measure(diff.is_on_host), per(diff.basis))
}

pub fn per(basis: Basis) -> &'static str {
    if basis == Basis::Step { " per step" } else { "" }
}

/// Formats a change, as in `2.00 ms to 3.00 ms, +50.0%`.
pub fn from_to(change: Change, unit: Unit) -> String {
    format!("{} to {}, {}", amount(change.before, unit), amount(change.after, unit), relative(change))
}

/// Formats a value. A small count keeps two decimals, because a mean need not be whole.
pub fn amount(value: f64, unit: Unit) -> String {
    match unit {
        Unit::Count | Unit::Samples if value < 1000.0 && (value - value.round()).abs() > 1e-9 => format!("{value:.2}"),
        _ => quantity(value.round() as u64, unit),
    }
}

pub fn growth(change: Change, unit: Unit) -> String {
    match amount(change.growth().abs(), unit) {
        size if size == amount(0.0, unit) => size,
        size => format!("{}{size}", if change.growth() > 0.0 { '+' } else { '-' }),
    }
}

pub fn relative(change: Change) -> String {
    match change.relative_growth() {
        _ if change.growth().abs() <= change.before * 1e-12 => "same".into(),
        None => "new".into(),
        Some(_) if change.after == 0.0 => "gone".into(),
        Some(share) => format!("{:+.1}%", 100.0 * share),
    }
}
