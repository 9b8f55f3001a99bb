//! How calls use the registers and the stack.

use std::mem::offset_of;

use super::{Registers, SignalFrame};

/// The numbers that unwind tables give the stack pointer, the frame pointer and the return address.
pub const DWARF_SP: u16 = 7;
pub const DWARF_FP: u16 = 6;
pub const DWARF_RETURN_ADDRESS: u16 = 16;
/// A call's length varies, so this leads from a return address to the call's last byte.
pub const RETURN_TO_CALL_BYTES: u64 = 1;
/// `_start` makes its one call within this many bytes.
pub const ENTRY_CODE_BYTES: u64 = 48;

/// A signal handler returns to `mov rax, 15` and `syscall`, which is `rt_sigreturn`.
pub const SIGNAL_RETURN_CODE: u64 = u64::from_le_bytes([0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f]);
pub const SIGNAL_FRAME: SignalFrame =
    SignalFrame { ip: saved(libc::REG_RIP), sp: saved(libc::REG_RSP), fp: saved(libc::REG_RBP), link_register: None };

const fn saved(register: i32) -> usize {
    offset_of!(libc::ucontext_t, uc_mcontext.gregs) + 8 * register as usize
}

/// The result is valid until the calling function returns.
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

/// What the interrupted code will take for the result of a system call, if it was in one.
pub fn system_call_result(interrupted: &libc::ucontext_t) -> i64 {
    interrupted.uc_mcontext.gregs[libc::REG_RAX as usize]
}
