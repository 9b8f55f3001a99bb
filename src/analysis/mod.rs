//! Figures from a profile. Nothing here knows an output format.

pub mod advice;
mod apportion;
pub mod cover;
pub mod devices;
pub mod diff;
pub mod distributed;
mod filter;
pub mod flame_graph;
mod graph_builder;
pub mod idle;
pub mod kernels;
pub mod listing;
pub mod memory;
pub mod modules;
pub mod operators;
pub mod precision;
pub mod ranges;
pub mod selection;
pub mod spread;
pub mod stall_reasons;
pub mod steps;
pub mod study;
pub mod summary;
pub mod tensor_cores;
pub mod views;
