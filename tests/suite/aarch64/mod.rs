//! The library and the command built for aarch64, under qemu-user. The host's command reads the recordings.

pub mod emulated;
mod hooks;
mod python;
mod stacks;
