//! Sources of instruction samples that more than one backend can use.

mod address_map;
mod code_map;
pub mod eu_stall;
pub mod host;
pub mod host_code;
pub mod jit;
pub mod perf;
