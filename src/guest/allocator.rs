//! The program's `malloc`, with a reserve for when it fails, and with our blocks kept out of LeakSanitizer's report.
//! We leak on purpose, and a report would change the program's exit status.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering};

use super::loader::global_symbol_avma;
use super::panic_guard::{fail_for_lack_of_memory, is_out_of_memory};
use super::reserve;

static IGNORE_OBJECT_AVMA: AtomicU64 = AtomicU64::new(0);

pub struct Allocator;

pub fn look_for_leak_checker() {
    IGNORE_OBJECT_AVMA.store(global_symbol_avma(c"__lsan_ignore_object").unwrap_or(0), Ordering::Relaxed);
}

/// Call it before a copy that the reserve might not hold, such as one of a kernel's code. If there is no room, it stops
/// the recording and unwinds to the nearest [`super::panic_guard::contained`] without a message.
pub fn ensure_room_for(bytes: usize) {
    // The catalog encodes it into a buffer that doubles, and then copies that.
    const COPIES: usize = 4;
    // The trial avoids our allocator, which would stall a thread of ours with its locks held.
    // SAFETY: the block is only freed. Without `black_box`, the optimiser would drop both calls.
    let is_there = |bytes| unsafe {
        let trial = std::hint::black_box(libc::malloc(bytes));
        libc::free(trial);
        !trial.is_null()
    };
    if is_out_of_memory() || !is_there(bytes.max(1).saturating_mul(COPIES)) {
        fail_for_lack_of_memory();
        std::panic::resume_unwind(Box::new(()));
    }
}

#[inline]
fn hide_from_leak_checker(block: *mut u8) -> *mut u8 {
    // SAFETY: it is 0, or the function of that name, which takes any pointer.
    unsafe {
        std::mem::transmute::<u64, Option<unsafe extern "C" fn(*mut u8)>>(IGNORE_OBJECT_AVMA.load(Ordering::Relaxed))
            .inspect(|ignore| ignore(block));
    }
    block
}

#[inline]
fn or_reserve(block: *mut u8, layout: Layout) -> *mut u8 {
    if block.is_null() { reserve::take(layout) } else { hide_from_leak_checker(block) }
}

// SAFETY: every block is the system allocator's, or a part of the reserve that is zeroed and handed out only once.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        or_reserve(unsafe { System.alloc(layout) }, layout)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        or_reserve(unsafe { System.alloc_zeroed(layout) }, layout)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: passed on to the caller. Both blocks hold what is copied, and a failed `realloc` frees nothing.
        unsafe {
            let resized =
                if reserve::holds(block) { std::ptr::null_mut() } else { System.realloc(block, layout, bytes) };
            if !resized.is_null() {
                return hide_from_leak_checker(resized);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
            if !moved.is_null() {
                block.copy_to_nonoverlapping(moved, layout.size().min(bytes));
                self.dealloc(block, layout);
            }
            moved
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !reserve::holds(block) {
            // SAFETY: passed on to the caller.
            unsafe { System.dealloc(block, layout) }
        }
    }
}
