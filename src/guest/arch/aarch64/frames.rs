//! How calls use the registers and the stack.

use std::mem::offset_of;

use gimli::{AArch64, Register, Vendor};

use super::{Registers, SignalFrame};

/// Its tables have an instruction that marks a return address as signed.
pub const DWARF_VENDOR: Vendor = Vendor::AArch64;
pub const STACK_POINTER: Register = AArch64::SP;
pub const FRAME_POINTER: Register = AArch64::X29;
/// A call leaves its return address in x30, and a function that calls no other may never save it.
pub const HAS_LINK_REGISTER: bool = true;
/// This far before a return address is the call.
pub const RETURN_TO_CALL_BYTES: u64 = 4;
/// `_start` makes its one call within this many bytes.
pub const ENTRY_CODE_BYTES: u64 = 96;

/// `mov x8, #139` and `svc #0`: the system call `rt_sigreturn`.
const SIGNAL_RETURN: [[u8; 4]; 2] = [0xd280_1168_u32.to_le_bytes(), 0xd400_0001_u32.to_le_bytes()];

/// Good for as long as the calling function has not returned.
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

/// Handlers return into the vDSO. Depending on the kernel, its unwind table is absent or skips the interrupted
/// function, so the place is known by its instructions.
pub fn signal_frame<'a>(code_returned_to: impl FnOnce() -> Option<&'a [u8]>) -> Option<SignalFrame> {
    let at = |offset: usize| (size_of::<libc::siginfo_t>() + offset) as i64;
    let register = |number: usize| at(offset_of!(libc::ucontext_t, uc_mcontext.regs) + 8 * number);
    code_returned_to()?.starts_with(SIGNAL_RETURN.as_flattened()).then(|| SignalFrame {
        ip: at(offset_of!(libc::ucontext_t, uc_mcontext.pc)),
        sp: at(offset_of!(libc::ucontext_t, uc_mcontext.sp)),
        fp: register(29),
        link_register: register(30),
    })
}

/// What the interrupted code will take for the result of a system call, if it was in one.
pub fn system_call_result(interrupted: &libc::ucontext_t) -> i64 {
    interrupted.uc_mcontext.regs[0] as i64
}
