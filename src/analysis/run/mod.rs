//! Adds up the results that a run ends with, batch by batch, so that their memory is bounded.

pub mod graph;
pub mod summary;
