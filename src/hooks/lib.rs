//! The parts that sources share to intercept a program's calls of a runtime's C library, which we never link.

pub mod foreign;
pub mod handle_map;
pub mod hook;
pub mod interposer;
