//! Resolves addresses in host and device binaries to names, lines and mnemonics.
//!
//! Resolving happens when a graph is drawn, never on a launch.

pub mod address_map;
pub mod cubin;
pub mod device;
pub mod elf;
pub mod fingerprints;
mod host;
pub mod names;
pub mod resolve;
pub mod source;
pub mod zebin;
