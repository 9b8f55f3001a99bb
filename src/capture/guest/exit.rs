//! Two places in the order of exit handlers.

use std::ffi::{c_int, c_void};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Runs `handler` before the destructors of everything that has been initialised so far.
pub fn before_runtime_teardown(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handler outlives the registration.
    unsafe { libc::atexit(handler) };
}

/// Called from the library's constructor, runs `handler` after every destructor. Unlike `atexit`,
/// `on_exit` does not tie a handler to the finalisation of the library that registered it.
pub fn after_all_destructors(handler: extern "C" fn(c_int, *mut c_void)) {
    // SAFETY: the library is never unloaded, so the handler outlives the registration.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}
