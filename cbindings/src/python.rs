//! Entries for the Python module alone. They are no part of the C API.

use std::ffi::c_char;

use guest::panic_guard::contained;

use crate::RECORDER;
use crate::boundary::optional_text;

/// Opens a range in the calling task. `key` is the address of the object that will end it.
///
/// # Safety
/// The name must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aiflame_python_range_begin(key: u64, name: *const c_char) {
    // SAFETY: passed on to the caller.
    contained(|| RECORDER.begin_task_range(key, unsafe { optional_text(name) }.unwrap_or_default()));
}

#[unsafe(no_mangle)]
pub extern "C" fn aiflame_python_range_end(key: u64) {
    contained(|| RECORDER.end_task_range(key));
}
