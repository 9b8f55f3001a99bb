//! The process's identity, names, threads and children.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::num::ParseIntError;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;

unsafe extern "C" {
    static program_invocation_name: *const c_char;
}

/// Identifies one process, and never a later one that reuses its pid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProcessId {
    pub pid: u32,
    /// It differs from `pid` where `/proc` is that of another pid namespace.
    proc_pid: u32,
    start_ticks: u64,
}

struct Stat {
    pid: u32,
    parent_pid: u32,
    is_forked_without_exec: bool,
    has_ended: bool,
    start_ticks: u64,
}

impl Stat {
    /// It allocates nothing, so the child of a fork may call it.
    fn of(name: impl Display) -> Option<Self> {
        let (mut path, mut line) = ([0_u8; 32], [0_u8; 1024]);
        write!(&mut path[..31], "/proc/{name}/stat").ok()?;
        let path = OsStr::from_bytes(CStr::from_bytes_until_nul(&path).ok()?.to_bytes());
        let length = File::open(path).and_then(|mut file| file.read(&mut line)).ok()?;
        // The process's name may hold anything. The state is the first field after it.
        let (start, rest) = line[..length].split_at(line[..length].iter().rposition(|&byte| byte == b')')?);
        let field = |index: usize| str::from_utf8(rest).ok()?.split(' ').nth(index + 1);
        // A main thread that has left before the others is a zombie too.
        let has_ended = ["Z", "X"].contains(&field(0)?) && field(17)?.parse::<u32>().ok()? <= 1;
        Some(Self {
            pid: str::from_utf8(start.split(|&byte| byte == b' ').next()?).ok()?.parse().ok()?,
            parent_pid: field(1)?.parse().ok()?,
            is_forked_without_exec: field(6)?.parse::<u32>().ok()? & libc::PF_FORKNOEXEC as u32 != 0,
            has_ended,
            start_ticks: field(19)?.parse().ok()?,
        })
    }
}

impl ProcessId {
    pub fn own() -> Option<Self> {
        Stat::of("self").map(|stat| Self { pid: std::process::id(), proc_pid: stat.pid, start_ticks: stat.start_ticks })
    }

    /// Returns `None` where `/proc` is that of another pid namespace.
    pub fn of(pid: u32) -> Option<Self> {
        Self::own().filter(|own| own.pid == own.proc_pid)?;
        Stat::of(pid).map(|stat| Self { pid, proc_pid: pid, start_ticks: stat.start_ticks })
    }

    /// Unlike [`Self::is_running`], it is false in doubt.
    pub fn is_seen_running(self) -> bool {
        self.pid == self.proc_pid
            && Stat::of(self.pid).is_some_and(|it| it.start_ticks == self.start_ticks && !it.has_ended)
    }

    pub fn is_running(self) -> bool {
        match Stat::of(self.proc_pid) {
            Some(stat) => stat.start_ticks == self.start_ticks && !stat.has_ended,
            // `/proc` may hide a process that has changed its user.
            None => self.kill(0) || std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM),
        }
    }

    /// Returns false if the process is gone, or may not be signalled.
    pub fn signal(self, signal: c_int) -> bool {
        Stat::of(self.proc_pid).is_some_and(|stat| stat.start_ticks == self.start_ticks) && self.kill(signal)
    }

    fn kill(self, signal: c_int) -> bool {
        // SAFETY: the arguments are plain values.
        unsafe { libc::kill(self.pid as libc::pid_t, signal) == 0 }
    }
}

impl Display for ProcessId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.pid, self.proc_pid, self.start_ticks)
    }
}

impl FromStr for ProcessId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut fields = text.split('.');
        let mut next = || fields.next().unwrap_or_default();
        Ok(Self { pid: next().parse()?, proc_pid: next().parse()?, start_ticks: next().parse()? })
    }
}

/// Returns the pids of this process and its ancestors, as far as `/proc` shows them.
pub fn lineage() -> Vec<u32> {
    const MAX_GENERATIONS: usize = 1024;
    std::iter::successors(Stat::of("self"), |stat| Stat::of(stat.parent_pid))
        .take(MAX_GENERATIONS)
        .map(|it| it.pid)
        .collect()
}

/// Returns at most how long ago the program in this process began. A forked child continues its parent's program.
pub fn program_age_ns() -> Option<u64> {
    let mut stat = Stat::of("self")?;
    while stat.is_forked_without_exec {
        stat = Stat::of(stat.parent_pid)?;
    }
    super::clock::since_boot_ns().checked_sub(stat.start_ticks * tick_ns())
}

/// Returns the unit of the times in `/proc`.
pub fn tick_ns() -> u64 {
    // SAFETY: sysconf touches no memory of ours.
    1_000_000_000 / unsafe { libc::sysconf(libc::_SC_CLK_TCK) }.max(1) as u64
}

/// Returns one more than the highest descriptor that this process may open.
pub fn descriptor_limit() -> u64 {
    // SAFETY: sysconf touches no memory of ours.
    unsafe { libc::sysconf(libc::_SC_OPEN_MAX) as u64 }
}

/// Reads a number from `/proc/self/status`. It allocates nothing, and takes a descriptor for a moment.
pub(super) fn status_number(field: &str, radix: u32) -> Option<u64> {
    let mut status = [0_u8; 4096];
    let length = File::open("/proc/self/status").and_then(|mut file| file.read(&mut status)).ok()?;
    let mut lines = status[..length].split(|&byte| byte == b'\n');
    let value = lines.find_map(|line| line.strip_prefix(field.as_bytes())?.strip_prefix(b":"))?;
    u64::from_str_radix(str::from_utf8(value).ok()?.trim(), radix).ok()
}

/// Whether the main thread has the signal unblocked.
pub(super) fn main_thread_takes(signal: c_int) -> bool {
    status_number("SigBlk", 16).is_some_and(|blocked| blocked & 1 << (signal - 1) == 0)
}

/// Returns a release such as `6.8.0-31-generic`.
pub fn linux_release() -> String {
    let mut names = MaybeUninit::<libc::utsname>::zeroed();
    // SAFETY: the result has a place, and its strings are terminated whether or not the call fills them.
    unsafe {
        libc::uname(names.as_mut_ptr());
        CStr::from_ptr(names.assume_init_ref().release.as_ptr()).to_string_lossy().into_owned()
    }
}

pub fn host_name() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: the length leaves the last byte as a terminator.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// Returns the name by which the program was called: `python`, not the `python3.11` that it links to.
pub fn program_name() -> String {
    // SAFETY: glibc points this at `argv[0]`, or at an empty string, before any constructor runs.
    let called = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(program_invocation_name) }.to_bytes()));
    // A recording's header has limited room, and a process can make its title any length.
    called.file_name().map_or("[unnamed]".into(), OsStr::to_string_lossy).chars().take(255).collect()
}

/// Whether the main thread has ended, and exactly `threads` others are left.
pub fn has_outlived_main_with(threads: u64) -> bool {
    // `exe` vanishes with the main thread. `task` has two links, and one for each thread, even an ended main one.
    std::fs::read_link("/proc/self/exe").is_err()
        && std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == threads + 3)
}

/// Counts how often any of the process's threads has left a processor.
pub fn context_switches() -> u64 {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the result has a place, and zeros are valid for it.
    let usage = unsafe {
        libc::getrusage(libc::RUSAGE_SELF, usage.as_mut_ptr());
        usage.assume_init()
    };
    (usage.ru_nvcsw + usage.ru_nivcsw) as u64
}

/// It may be true for a process that has had none.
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
