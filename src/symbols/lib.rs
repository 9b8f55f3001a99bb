//! Resolves addresses in host and device binaries to names, lines and mnemonics.
//!
//! Resolving happens when a graph is drawn, never on a launch.

pub mod address_map;
mod budget;
pub mod cubin;
pub mod device;
pub mod dwarf;
pub mod elf;
pub mod fingerprints;
pub mod host;
mod host_dwarf;
mod host_functions;
pub mod names;
pub mod nvdisasm;
mod processor;
pub mod source;
mod stack_limit;
pub mod store;
mod sycl_names;
pub mod zebin;
pub mod zebin_isa;
mod zebin_lines;
pub mod zebin_package;
