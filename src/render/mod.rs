//! Output formats.

pub mod folded;
pub mod json;
pub mod svg;
pub mod text;
mod units;
