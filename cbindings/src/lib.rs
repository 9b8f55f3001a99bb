//! `libaiflame.so`. cbindgen makes `include/aiflame.h` from the C API here, comments included.

mod boundary;
mod described;
/// cbindgen:ignore
mod hooks;
/// cbindgen:ignore
mod interposers;
/// cbindgen:ignore
mod python;
mod ranges;
mod recording;

/// cbindgen:ignore
static RECORDER: recorder::Recorder = recorder::Recorder::new(sources::ALL);
