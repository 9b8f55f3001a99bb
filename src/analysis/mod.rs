//! Figures from a profile. Nothing here knows an output format.

mod apportion;
pub mod cover;
pub mod devices;
pub mod distributed;
mod filter;
pub mod flame_graph;
mod graph_builder;
pub mod idle;
pub mod kernels;
pub mod memory;
pub mod modules;
pub mod operators;
pub mod precision;
pub mod ranges;
pub mod selection;
pub mod spread;
pub mod steps;
pub mod study;
pub mod summary;
pub mod views;
