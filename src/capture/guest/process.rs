//! The process's names, threads and children.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

unsafe extern "C" {
    static program_invocation_name: *const c_char;
}

pub fn host_name() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: the length leaves the last byte as a terminator.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// As the program was called: `python`, not the `python3.11` that it links to.
pub fn program_name() -> String {
    // SAFETY: glibc points this at `argv[0]`, or at an empty string, before any constructor runs.
    let called = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(program_invocation_name) }.to_bytes()));
    // A recording's head has room for only so much, and a process can make its title any length.
    called.file_name().map_or("[unnamed]".into(), OsStr::to_string_lossy).chars().take(255).collect()
}

/// Whether the main thread has ended, and left only so many others.
pub fn has_outlived_main_with(threads: u64) -> bool {
    // The link goes with the main thread. That stays in the folder, which has two links of its own.
    std::fs::read_link("/proc/self/exe").is_err()
        && std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == threads + 3)
}

/// It may say yes for a process that has had none.
pub fn has_had_children() -> bool {
    let (mut usage, mut child) = (MaybeUninit::<libc::rusage>::zeroed(), MaybeUninit::zeroed());
    // SAFETY: the results have places, and zeros are valid for them. WNOWAIT leaves a child as it is.
    let (usage, has_one_now) = unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        let any_state = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        (usage.assume_init(), libc::waitid(libc::P_ALL, 0, child.as_mut_ptr(), any_state) == 0)
    };
    let action = super::threads::action_of(libc::SIGCHLD);
    let leave_no_trace = action.sa_sigaction == libc::SIG_IGN || action.sa_flags & libc::SA_NOCLDWAIT != 0;
    has_one_now || usage.ru_maxrss > 0 || leave_no_trace
}
