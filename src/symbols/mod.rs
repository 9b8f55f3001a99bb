//! From addresses to names, lines and mnemonics. This runs when a graph is drawn, never on a launch.

pub mod cubin;
pub mod device;
pub mod dwarf;
pub mod elf;
pub mod host;
pub mod names;
mod nvdisasm;
mod processor;
pub mod source;
pub mod store;
mod sycl_names;
pub mod zebin;
pub mod zebin_isa;
mod zebin_lines;
