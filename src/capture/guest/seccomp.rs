//! System calls that the program may never make itself. A seccomp filter may answer them by killing it, as systemd's
//! do by default, so under a filter each is first tried in a process that we can afford to lose.

use std::ffi::{c_int, c_long, c_void};

use crossbeam::atomic::AtomicCell;

use super::shield::without_cancellation;
use super::threads::without_signals;

const TRIAL_STACK_BYTES: usize = 64 << 10;

pub static PERF_EVENT_OPEN: UnusualCall = UnusualCall::new(libc::SYS_perf_event_open);
pub static PROCESS_VM_READV: UnusualCall = UnusualCall::new(libc::SYS_process_vm_readv);
pub static CLOSE_RANGE: UnusualCall = UnusualCall::new(libc::SYS_close_range);

pub struct UnusualCall {
    number: c_long,
    is_fatal: AtomicCell<Option<bool>>,
}

impl UnusualCall {
    const fn new(number: c_long) -> Self {
        Self { number, is_fatal: AtomicCell::new(None) }
    }

    /// As of the first time that it was asked.
    pub fn is_fatal(&self) -> bool {
        self.is_fatal.load().unwrap_or_else(|| {
            // SAFETY: it only asks.
            let is_filtered = unsafe { libc::prctl(libc::PR_GET_SECCOMP) } > 0;
            let is_fatal = is_filtered && without_cancellation(|| without_signals(|| kills_a_child(self.number)));
            self.is_fatal.store(Some(is_fatal));
            is_fatal
        })
    }
}

/// The child borrows our memory, as one of `vfork` does. It sends no signal, and the program's `wait` cannot see it.
fn kills_a_child(number: c_long) -> bool {
    extern "C" fn try_call(number: *mut c_void) -> c_int {
        // SAFETY: the limit is the child's own, and at 1 keeps a core from a pipe too. Each of these calls refuses
        // such arguments.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 1, rlim_max: 1 });
            libc::syscall(number.addr() as c_long, -1_i64, -1_i64, -1_i64, -1_i64, -1_i64, -1_i64);
        }
        0
    }
    let (mut stack, mut status) = (vec![0_u128; TRIAL_STACK_BYTES / size_of::<u128>()], 0);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    // SAFETY: the child has a stack of its own, runs no handler, and has ended when `clone` returns.
    unsafe {
        let child = libc::clone(try_call, stack.as_mut_ptr_range().end.cast(), flags, number as *mut c_void);
        child > 0 && libc::waitpid(child, &mut status, libc::__WCLONE) == child && status != 0
    }
}
