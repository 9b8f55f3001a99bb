//! Counts the frees of code objects, to tell one from an earlier one at its address where there is no `co_version`.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

type Deallocator = unsafe extern "C-unwind" fn(u64);

const COUNTERS: usize = 1 << 16;

/// Several addresses share a counter. At worst, a stack that has not changed is decoded again.
static FREES: [AtomicU32; COUNTERS] = [const { AtomicU32::new(0) }; COUNTERS];
/// Frees before the first question change no answer. Counting them would cost every Python a fault for each page.
static HAS_BEEN_ASKED: AtomicBool = AtomicBool::new(false);
static ORIGINAL_DEALLOCATOR: AtomicUsize = AtomicUsize::new(0);

#[inline]
fn frees(code_avma: u64) -> &'static AtomicU32 {
    &FREES[(code_avma >> 4 ^ code_avma >> 20) as usize % COUNTERS]
}

/// The result differs for any two code objects that have had this address.
#[inline]
pub fn generation(code_avma: u64) -> u32 {
    if !HAS_BEEN_ASKED.load(Ordering::Relaxed) {
        HAS_BEEN_ASKED.store(true, Ordering::Relaxed);
    }
    frees(code_avma).load(Ordering::Relaxed)
}

/// # Safety
/// The address must be that of `tp_dealloc` in the type of code objects. Call it once.
pub unsafe fn watch(slot_avma: u64) {
    unsafe extern "C-unwind" fn deallocate(code_avma: u64) {
        if HAS_BEEN_ASKED.load(Ordering::Relaxed) {
            frees(code_avma).fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: it is the function that the interpreter meant to call.
        unsafe { std::mem::transmute::<usize, Deallocator>(ORIGINAL_DEALLOCATOR.load(Ordering::Acquire))(code_avma) }
    }
    // SAFETY: types are writable, and other threads read the old address or the new.
    let slot = unsafe { AtomicUsize::from_ptr(slot_avma as *mut usize) };
    ORIGINAL_DEALLOCATOR.store(slot.load(Ordering::Relaxed), Ordering::Release);
    slot.store(deallocate as Deallocator as usize, Ordering::Release);
}
