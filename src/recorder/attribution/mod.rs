//! Turns launches and samples into totals. Nothing here touches a clock, a file or a runtime.

pub mod drains;
pub mod overlaps;
pub mod runs;
mod sample_spans;
pub mod samples;
pub mod scaling;
mod shares;
pub mod timeline;
pub mod totals;

#[cfg(test)]
mod tests;
