//! How calls use the registers and the stack.

use std::mem::offset_of;

use super::{Registers, SignalFrame};

/// The numbers that unwind tables give the stack pointer, the frame pointer and the return address.
pub const DWARF_SP: u16 = 31;
pub const DWARF_FP: u16 = 29;
pub const DWARF_RETURN_ADDRESS: u16 = 30;
/// A call lies this far before its return address.
pub const RETURN_TO_CALL_BYTES: u64 = 4;
/// `_start` makes its one call within this many bytes.
pub const ENTRY_CODE_BYTES: u64 = 96;

/// A signal handler returns to `mov x8, #139` and `svc #0`, which is `rt_sigreturn`. Depending on the kernel, the unwind
/// table for that code is absent or skips the interrupted function.
pub const SIGNAL_RETURN_CODE: u64 = 0xd400_0001_d280_1168;
pub const SIGNAL_FRAME: SignalFrame =
    SignalFrame { ip: saved(32), sp: saved(31), fp: saved(29), link_register: Some(saved(30)) };

/// The stack pointer and the program counter follow the 31 general registers.
const fn saved(register: usize) -> usize {
    size_of::<libc::siginfo_t>() + offset_of!(libc::ucontext_t, uc_mcontext.regs) + 8 * register
}

/// The result is valid until the calling function returns.
#[inline(always)]
pub fn registers_here() -> Registers {
    let (ip, sp, fp);
    // SAFETY: it only copies registers. Claiming x30 makes the function save its return address first.
    unsafe {
        std::arch::asm!("adr {}, .", "mov {}, sp", "mov {}, x29", out(reg) ip, out(reg) sp, out(reg) fp, out("x30") _)
    };
    Registers { ip, sp, fp }
}

/// Pointer authentication keeps a signature in the top bits, and only the processor knows in how many.
pub fn without_signature(mut return_address: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which changes only x30, and does nothing on a processor without signatures.
    unsafe { std::arch::asm!("hint #7", inout("x30") return_address, options(pure, nomem, nostack, preserves_flags)) };
    return_address
}

/// What the interrupted code will take for the result of a system call, if it was in one.
pub fn system_call_result(interrupted: &libc::ucontext_t) -> i64 {
    interrupted.uc_mcontext.regs[0] as i64
}
