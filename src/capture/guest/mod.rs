//! The tricks of living in someone else's process. No other module plays any.

pub mod allocator;
pub mod apart;
pub mod arch;
pub mod clock;
pub mod descriptor;
mod dynamic;
pub mod environment;
pub mod exit;
pub mod exports;
pub mod fork;
pub mod handoff;
pub mod imports;
pub mod loader;
pub mod log;
pub mod mappings;
pub mod memory;
mod mute;
pub mod next;
pub mod prefetch;
pub mod process;
mod reserve;
pub mod seccomp;
pub mod shield;
pub mod signals;
pub mod spawn;
pub mod threads;
pub mod unshared;
