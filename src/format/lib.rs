//! Defines the recording: its records, its reader and writer, and the run folder that holds it.
//!
//! A recording is the only thing that leaves a profiled process. `docs/recording.md` describes the format.

pub mod blocks;
pub mod condense;
pub mod control;
pub mod folder;
mod hardware;
mod occupancy;
mod operators;
pub mod parts;
pub mod reader;
pub mod records;
mod references;
pub mod regular_file;
pub mod remedies;
pub mod room;
pub mod run;
pub mod source_file;
mod transfer;
pub mod writer;

pub use hardware::{Capabilities, Shape};
pub use operators::{Input, Inputs, MemoryPool};
pub use source_file::Fingerprint;
pub use transfer::Transfer;
