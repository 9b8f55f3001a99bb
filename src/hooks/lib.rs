//! What sources share to stand between a program and a runtime's C library, which we never link.

pub mod foreign;
pub mod handle_map;
pub mod hook;
pub mod interposer;
