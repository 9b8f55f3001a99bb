//! Reads Chrome's trace format into a `Trace`, as PyTorch's profiler and the tools like it write it.

mod document;
mod kineto;
mod other_devices;

pub use self::document::read;
