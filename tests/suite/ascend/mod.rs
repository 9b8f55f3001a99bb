//! The Ascend backend, on a test library.
