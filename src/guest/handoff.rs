//! Hands the job's process back to `aiflame record` when the job has ended.
//!
//! `record` becomes the job by `exec`, so that every signal reaches the job itself, and leaves a watcher process to draw.
//! Whoever waits for the job should find the graph there. So, as its very last act, the job becomes `aiflame` again: that
//! ends its threads and frees its memory as an exit would, waits for the watcher, and then ends as the job meant to.

use std::ffi::{CString, OsStr, OsString, c_int};
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::ptr::null;
use std::sync::OnceLock;

use super::exit::{self, End};
use super::process::ProcessId;
use super::{next, seccomp, threads};

/// The variable's value is private to one build of aiflame.
pub const VARIABLE: &str = "AIFLAME_INTERNAL_HANDOFF";
/// The first argument of the command that the job becomes. The watcher's id and the job's wait status follow it.
pub const SUBCOMMAND: &str = "--await-drawing";
const SEARCH_PATH_VARIABLE: &str = "LD_LIBRARY_PATH";
/// Below these limits the command might not load, and its failure would replace the job's status.
const LEAST_LIMITS: [(libc::__rlimit_resource_t, u64); 3] =
    [(libc::RLIMIT_AS, 64 << 20), (libc::RLIMIT_DATA, 16 << 20), (libc::RLIMIT_STACK, 128 << 10)];
/// The command does not inherit these, so that its loader finds free ones.
const FREED_DESCRIPTORS: Range<c_int> = 3..8;

/// All that `execve` needs, prepared beforehand because the job may end in a signal handler.
struct Handoff {
    job_pid: u32,
    watcher: CString,
    /// The number of seccomp filters that `record` ran under. One that was added later might kill the command.
    seccomp_filters: u32,
    /// The device and inode of the command, which may be replaced during a long job.
    command_file: (u64, u64),
    command: CString,
    search_path: CString,
}

static HANDOFF: OnceLock<Handoff> = OnceLock::new();

/// Returns the value of [`VARIABLE`] for the job that this process is about to become.
pub fn describe(watcher: ProcessId) -> Option<OsString> {
    let (command, job, filters) = (std::env::current_exe().ok()?, ProcessId::own()?, seccomp::filter_count()?);
    let file = command.metadata().ok()?;
    let mut value = OsString::from(format!("{job}\t{watcher}\t{filters}\t{}\t{}\t", file.dev(), file.ino()));
    value.extend([command.as_os_str(), "\t".as_ref(), &std::env::var_os(SEARCH_PATH_VARIABLE).unwrap_or_default()]);
    Some(value)
}

/// Call it from the library's constructor. Returns whether this process is the job of `aiflame record`.
pub fn prepare() -> bool {
    let parse = |value: OsString| {
        let mut fields = value.as_bytes().splitn(7, |&byte| byte == b'\t');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let job: ProcessId = text()?.parse().ok()?;
        (job.pid == std::process::id() && ProcessId::own() == Some(job)).then_some(())?;
        Some(Handoff {
            job_pid: job.pid,
            watcher: CString::new(text()?).ok()?,
            seccomp_filters: text()?.parse().ok()?,
            command_file: (text()?.parse().ok()?, text()?.parse().ok()?),
            command: CString::new(fields.next()?).ok()?,
            search_path: CString::new([SEARCH_PATH_VARIABLE.as_bytes(), b"=", fields.next()?].concat()).ok()?,
        })
    };
    std::env::var_os(VARIABLE).and_then(parse).is_some_and(|handoff| HANDOFF.set(handoff).is_ok())
}

/// Call it from the last handler of `on_exit`. It first does what `exit` has left to do.
pub fn at_exit(status: c_int) {
    if Handoff::of_this_process().is_some() {
        exit::finish_exit_handlers();
        exit::holding_others(|| at_end(End::Status(status)));
    }
}

/// Call it where the process ends without exit handlers. If it returns, the watcher draws after the job has gone.
pub fn at_end(end: End) {
    Handoff::if_safe().inspect(|handoff| handoff.exec(end));
}

impl Handoff {
    fn of_this_process() -> Option<&'static Self> {
        HANDOFF.get().filter(|handoff| handoff.job_pid == std::process::id())
    }

    fn if_safe() -> Option<&'static Self> {
        let handoff = Self::of_this_process()?;
        let is_ample = |(resource, least)| {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: the result has a place.
            unsafe { libc::getrlimit(resource, &mut limit) == 0 && limit.rlim_cur >= least }
        };
        let is_same_command = || {
            let file = Path::new(OsStr::from_bytes(handoff.command.as_bytes())).metadata();
            file.is_ok_and(|file| (file.dev(), file.ino()) == handoff.command_file)
        };
        let is_safe = seccomp::filter_count() == Some(handoff.seccomp_filters)
            && LEAST_LIMITS.into_iter().chain([(libc::RLIMIT_NOFILE, FREED_DESCRIPTORS.end as u64)]).all(is_ample)
            && is_same_command();
        is_safe.then_some(handoff)
    }

    fn exec(&self, end: End) {
        let (mut subcommand, mut end_text) = ([0_u8; SUBCOMMAND.len() + 1], [0_u8; 16]);
        let _ = (write!(&mut subcommand[..], "{SUBCOMMAND}"), write!(&mut end_text[..], "{}", end.wait_status()));
        let arguments = [
            self.command.as_ptr(),
            subcommand.as_ptr().cast(),
            self.watcher.as_ptr(),
            end_text.as_ptr().cast(),
            null(),
        ];
        let variables = [self.search_path.as_ptr(), null()];
        // The mask outlives the `exec`, so that no signal or timer of the job's changes its status from here on.
        // SAFETY: both arrays hold C strings and end with a null. The process is about to end either way.
        threads::without_signals(|| unsafe {
            FREED_DESCRIPTORS.for_each(|descriptor| _ = libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC));
            next::EXECVE.get()(self.command.as_ptr(), arguments.as_ptr(), variables.as_ptr());
        });
    }
}
