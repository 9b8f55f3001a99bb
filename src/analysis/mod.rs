//! Figures from a profile. Nothing here knows an output format.

pub mod advice;
pub mod api_calls;
mod apportion;
pub mod cores;
pub mod cover;
pub mod devices;
pub mod diff;
pub mod distributed;
mod filter;
pub mod flame_graph;
mod graph_builder;
pub mod heat;
pub mod idle;
pub mod iterations;
pub mod kernels;
pub mod listing;
pub mod memory;
pub mod modules;
pub mod operators;
pub mod overlap;
pub mod precision;
pub mod ranges;
pub mod selection;
pub mod source_files;
pub mod spread;
pub mod stall_reasons;
pub mod steps;
pub mod study;
pub mod summary;
pub mod tensor_cores;
pub mod unfinished;
pub mod views;

pub use self::graph_builder::sliced;
