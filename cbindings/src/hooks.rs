//! The constructor, the exit handler, and the entries that other libraries' start-up code calls.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::RECORDER;
use guest::allocator::Allocator;
use guest::panic_guard::{contained, without_cancellation};
use guest::{dying, exit, handoff};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

extern "C" fn on_load() {
    register_exit_handler();
    contained(|| RECORDER.on_load());
}

pub fn register_exit_handler() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, Ordering::Relaxed) {
        exit::after_all_destructors(on_exit);
    }
}

/// The start-up code of every library calls this if it is defined, which tells us of each `dlopen`
/// without a wrapper that would change who its caller is. A program built with `-pg` has its own.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub extern "C" fn __gmon_start__() {
    extern "C" fn called_from(return_avma: u64) {
        RECORDER.on_library_init(return_avma);
    }
    guest::jump_with_return_address!(called_from)
}

/// AddressSanitizer refuses to start behind a preloaded library, which could hide calls from it. Ours forwards them.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

extern "C" fn on_exit(status: c_int, _: *mut c_void) {
    contained(|| RECORDER.on_exit(publish::draw_if_last));
    dying::die_if_signalled();
    without_cancellation(|| handoff::at_exit(status));
}
