//! What every importer needs to read an untrusted file: limits, decompression, progress and errors.

pub mod limits;
pub mod paths;
pub mod progress;
pub mod source;
pub mod unsupported;

/// Says whether to load the process that has this rank.
pub type WantsRank<'a> = &'a (dyn Fn(Option<u32>) -> bool + Sync);
