//! The tricks of living in someone else's process. No other module plays any.

pub mod arch;
pub mod clock;
pub mod descriptor;
mod dynamic;
pub mod exit;
pub mod exports;
pub mod fork;
pub mod imports;
pub mod loader;
pub mod log;
pub mod mappings;
pub mod memory;
pub mod process;
pub mod shield;
pub mod threads;
pub mod unshared;
