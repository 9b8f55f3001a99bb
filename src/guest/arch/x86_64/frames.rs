//! How calls use the registers and the stack.

use gimli::{Register, Vendor, X86_64};

use super::{Registers, SignalFrame};

pub const DWARF_VENDOR: Vendor = Vendor::Default;
pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
/// A call pushes its return address.
pub const HAS_LINK_REGISTER: bool = false;
/// This far before a return address is the call. Its length varies, so this is its last byte.
pub const RETURN_TO_CALL_BYTES: u64 = 1;
/// `_start` makes its one call within this many bytes.
pub const ENTRY_CODE_BYTES: u64 = 48;

/// Good for as long as the calling function has not returned.
#[inline(always)]
pub fn registers_here() -> Registers {
    let (ip, sp, fp);
    // SAFETY: it only copies registers.
    unsafe { std::arch::asm!("lea {}, [rip]", "mov {}, rsp", "mov {}, rbp", out(reg) ip, out(reg) sp, out(reg) fp) };
    Registers { ip, sp, fp }
}

/// Return addresses are saved as they are.
pub fn without_signature(return_address: u64) -> u64 {
    return_address
}

/// Handlers return into the C library, whose unwind table describes the frame.
pub fn signal_frame<'a>(_code_returned_to: impl FnOnce() -> Option<&'a [u8]>) -> Option<SignalFrame> {
    None
}

/// What the interrupted code will take for the result of a system call, if it was in one.
pub fn system_call_result(interrupted: &libc::ucontext_t) -> i64 {
    interrupted.uc_mcontext.gregs[libc::REG_RAX as usize]
}
