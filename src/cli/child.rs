//! Runs a command so that, to whoever signals or waits for us, we are that command.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::capture::guest::threads::{action_of, signal_set};

const FORWARDED: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGCONT,
];

static INHERITED_PIPE_ACTION: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

/// For a constructor: before `main`, Rust makes SIGPIPE ignored, and later gives a child the default. systemd starts
/// services with it ignored.
pub extern "C" fn note_inherited_signals() {
    INHERITED_PIPE_ACTION.store(action_of(libc::SIGPIPE).sa_sigaction, Ordering::Relaxed);
}

/// The forwarded signals stay blocked afterwards, so that a second one does not cut the drawing short.
pub fn run(mut command: Command) -> io::Result<ExitStatus> {
    let awaited = signal_set(&[&FORWARDED[..], &[libc::SIGCHLD]].concat());
    let mut inherited_mask = signal_set(&[]);
    // SAFETY: the sets are initialised, and the closure makes only async-signal-safe calls.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, &awaited, &mut inherited_mask);
        // If our parent left it ignored, the child's status would be discarded.
        let inherited_action = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        // A graph that is too large must not replace the command's status.
        let inherited_size_action = libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        command.pre_exec(move || {
            libc::signal(libc::SIGCHLD, inherited_action);
            libc::signal(libc::SIGXFSZ, inherited_size_action);
            libc::signal(libc::SIGPIPE, INHERITED_PIPE_ACTION.load(Ordering::Relaxed));
            libc::pthread_sigmask(libc::SIG_SETMASK, &inherited_mask, std::ptr::null_mut());
            Ok(())
        });
    }
    let child = command.spawn()?.id() as libc::pid_t;
    loop {
        if let Some(status) = reap(child) {
            return Ok(status);
        }
        let mut details = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: `details` is a place for the result, and valid as zeros. The child has not been
        // waited for, so its pid is still its own.
        unsafe {
            let signal = libc::sigwaitinfo(&awaited, details.as_mut_ptr());
            // The terminal sends Ctrl-C to the child as well, and a second one often means "abort".
            let from_keyboard =
                matches!(signal, libc::SIGINT | libc::SIGQUIT) && details.assume_init().si_code == libc::SI_KERNEL;
            if FORWARDED.contains(&signal) && !from_keyboard {
                libc::kill(child, signal);
            }
        }
    }
}

/// The first process of a container inherits every orphan, and must wait for those too.
fn reap(child: libc::pid_t) -> Option<ExitStatus> {
    let mut status = 0;
    // SAFETY: `status` is a place for the result.
    let mut ended =
        std::iter::from_fn(|| Some(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) }).filter(|&pid| pid > 0));
    ended.any(|pid| pid == child).then(|| ExitStatus::from_raw(status))
}

pub fn end_likewise(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    // SAFETY: the arguments are plain values and an initialised set.
    unsafe {
        // A core dump of ours would replace the program's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal_set(&[signal]), std::ptr::null_mut());
    }
    // The first process of a container cannot signal itself.
    ExitCode::from(128 + signal as u8)
}
