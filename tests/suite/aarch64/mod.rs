//! The library built for aarch64, under qemu-user.
