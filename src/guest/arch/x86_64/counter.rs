//! The processor's counter of time.

/// Linux keeps its time by the counter under this name, and only while all processors agree on it.
pub const CLOCK_SOURCE: &str = "tsc";

#[inline]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}
