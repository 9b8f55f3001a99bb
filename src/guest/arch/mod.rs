//! All that depends on the processor. Each architecture has the same files, with the same items.

#[cfg(not(all(target_os = "linux", target_endian = "little", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("aiflame runs on x86-64 and aarch64 Linux only");

#[cfg_attr(target_arch = "x86_64", path = "x86_64/caches.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/caches.rs")]
pub(crate) mod caches;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/counter.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/counter.rs")]
pub(crate) mod counter;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/frames.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/frames.rs")]
pub mod frames;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/linking.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/linking.rs")]
pub(crate) mod linking;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/stubs.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/stubs.rs")]
mod stubs;

pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    /// The frame pointer, or whatever else the code keeps in its register.
    pub fp: u64,
}

/// Where the kernel has saved the registers of the code that a signal interrupted, in bytes from the stack
/// pointer with which the handler returns.
pub struct SignalFrame {
    pub ip: usize,
    pub sp: usize,
    pub fp: usize,
    pub link_register: Option<usize>,
}
