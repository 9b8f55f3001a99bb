//! The inside of aiflame, shared by the command and the library. This Rust API is not public.
//!
//! Data flows one way: `capture`, `recording`, `load`, `profile`, `analysis`, `render`.

mod allowance;
mod analysis;
mod attribution;
pub mod capture;
pub mod cli;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod load;
pub mod profile;
pub mod publish;
pub mod recording;
mod recurring;
mod regular_file;
mod render;
mod short_name;
mod source_file;
mod symbols;
mod text;
