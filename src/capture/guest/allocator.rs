//! The program's `malloc`, with our blocks kept out of LeakSanitizer's report. We leak on purpose, and a report would
//! change the program's exit status.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering};

use super::loader::global_symbol_avma;

static IGNORE_OBJECT_AVMA: AtomicU64 = AtomicU64::new(0);

pub struct Allocator;

pub fn look_for_leak_checker() {
    IGNORE_OBJECT_AVMA.store(global_symbol_avma(c"__lsan_ignore_object").unwrap_or(0), Ordering::Relaxed);
}

#[inline]
fn unreported(block: *mut u8) -> *mut u8 {
    // SAFETY: it is 0, or the function of that name, which takes any pointer.
    unsafe {
        std::mem::transmute::<u64, Option<unsafe extern "C" fn(*mut u8)>>(IGNORE_OBJECT_AVMA.load(Ordering::Relaxed))
            .inspect(|ignore| ignore(block));
    }
    block
}

// SAFETY: every block is the system allocator's.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unreported(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unreported(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unreported(unsafe { System.realloc(block, layout, bytes) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(block, layout) }
    }
}
