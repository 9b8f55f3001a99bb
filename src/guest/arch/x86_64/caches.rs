//! Hints to the processor's caches.

/// Starts to load the line, and does not wait for it. Any address will do.
#[inline]
pub fn prefetch_line(address: *const u8) {
    // SAFETY: it changes nothing, and never faults.
    unsafe { std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(readonly, nostack, preserves_flags)) };
}

/// Takes the line from the caches of other processors too.
#[inline]
pub fn prefetch_line_for_writing(address: *const u8) {
    // SAFETY: it changes nothing, and never faults.
    unsafe { std::arch::asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags)) };
}
