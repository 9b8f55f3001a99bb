//! Call stacks: native frames from framehop, Python frames from the interpreter's memory, and a memo of both.

mod memo;
mod modules;
pub mod python;
mod reader;
pub mod remote;
#[cfg(test)]
mod tests;
mod trace;
pub mod unwind;
mod window;
mod witness;

pub use modules::{describe_module, hide_module};
pub use reader::{Base, StackReader};
pub use trace::{Entry, NativeFrame, SharedModule, Trace};
