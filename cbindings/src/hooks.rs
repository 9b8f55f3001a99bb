//! The constructor, the exit handler, and the entries that runtimes call.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use capture::backends::opencl::{self, InitEntry, Table};
use capture::backends::{cuda, nvtx};
use capture::lifecycle;
use guest::allocator::Allocator;
use guest::panic_guard::{contained, without_cancellation};
use guest::{dying, exit, handoff};
use publish;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

extern "C" fn on_load() {
    register_exit_handler();
    contained(lifecycle::on_load);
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
        lifecycle::on_library_init(return_avma);
    }
    guest::jump_with_return_address!(called_from)
}

/// AddressSanitizer refuses to start behind a preloaded library, lest that hide functions from it. Ours call its.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

extern "C" fn on_exit(status: c_int, _: *mut c_void) {
    contained(|| lifecycle::on_exit(publish::draw_if_last));
    dying::die_if_signalled();
    without_cancellation(|| handoff::at_exit(status));
}

/// # Safety
/// For OpenCL loaders only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetLayerInfo(name: u32, size: usize, value: *mut c_void, size_out: *mut usize) -> i32 {
    // SAFETY: the loader follows the layer interface.
    unsafe { opencl::get_layer_info(name, size, value, size_out) }
}

/// # Safety
/// For OpenCL loaders only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clInitLayer(entries: u32, below: Table, entries_out: *mut u32, table_out: *mut Table) -> i32 {
    // SAFETY: the loader follows the layer interface.
    unsafe { opencl::init_layer(InitEntry::Plain, entries, below, entries_out, table_out) }
}

/// Newer Khronos loaders skip, without a word, a layer that lacks this entry.
///
/// # Safety
/// For OpenCL loaders only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clInitLayerWithProperties(
    entries: u32,
    below: Table,
    entries_out: *mut u32,
    table_out: *mut Table,
    properties: *const c_void,
) -> i32 {
    // SAFETY: the loader follows the layer interface.
    unsafe { opencl::init_layer(InitEntry::WithProperties(properties), entries, below, entries_out, table_out) }
}

/// For the CUDA driver only.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    cuda::initialize()
}

/// # Safety
/// For NVTX only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(get_export_table: nvtx::GetExportTable) -> c_int {
    // SAFETY: NVTX passes its own function.
    unsafe { nvtx::initialize(get_export_table) }
}
