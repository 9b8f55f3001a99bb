//! The results that a run ends with. They are added up batch by batch, so that their memory is bounded.

pub mod graph;
pub mod summary;
