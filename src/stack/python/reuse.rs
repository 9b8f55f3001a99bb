//! Tells a code object from an earlier one at its address, where we know of no number that tells them apart.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

type Deallocator = unsafe extern "C-unwind" fn(u64);

const COUNTERS: usize = 1 << 16;

/// Addresses share counters, which only costs a stack that has not changed a second decoding.
static FREES: [AtomicU32; COUNTERS] = [const { AtomicU32::new(0) }; COUNTERS];
static INTERPRETERS_DEALLOCATOR: AtomicUsize = AtomicUsize::new(0);

#[inline]
fn frees(code_avma: u64) -> &'static AtomicU32 {
    &FREES[(code_avma >> 4 ^ code_avma >> 20) as usize % COUNTERS]
}

/// Differs for any two code objects that have had this address.
#[inline]
pub fn generation(code_avma: u64) -> u32 {
    frees(code_avma).load(Ordering::Relaxed)
}

/// # Safety
/// The address must be that of `tp_dealloc` in the type of code objects. Call it once.
pub unsafe fn watch(slot_avma: u64) {
    unsafe extern "C-unwind" fn deallocate(code_avma: u64) {
        frees(code_avma).fetch_add(1, Ordering::Relaxed);
        // SAFETY: it is the function that the interpreter meant to call.
        unsafe {
            std::mem::transmute::<usize, Deallocator>(INTERPRETERS_DEALLOCATOR.load(Ordering::Acquire))(code_avma)
        }
    }
    // SAFETY: types are writable, and other threads read the old address or the new.
    let slot = unsafe { AtomicUsize::from_ptr(slot_avma as *mut usize) };
    INTERPRETERS_DEALLOCATOR.store(slot.load(Ordering::Relaxed), Ordering::Release);
    slot.store(deallocate as Deallocator as usize, Ordering::Release);
}
