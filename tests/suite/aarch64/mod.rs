//! The library and the command built for aarch64, under qemu-user. The host's command reads the recordings.

mod ascend;
mod command;
mod emulated;
mod hooks;
mod mnemonics;
mod python;
mod pytorch;
mod stacks;
