//! The recording: the only bridge out of a profiled process. `docs/recording.md` has the format.

pub mod blocks;
mod condense;
pub mod control;
pub mod folder;
pub mod parts;
pub mod reader;
pub mod records;
mod references;
pub mod remedies;
pub mod room;
pub mod run;
pub mod writer;

#[cfg(test)]
mod tests;
