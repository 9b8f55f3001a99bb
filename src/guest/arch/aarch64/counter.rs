//! The processor's counter of time.

/// Linux keeps its time by the counter under this name, and only while all processors agree on it.
pub const CLOCK_SOURCE: &str = "arch_sys_counter";

#[inline]
pub fn ticks() -> u64 {
    let ticks;
    // SAFETY: Linux lets every program read the register.
    unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack, preserves_flags)) };
    ticks
}
