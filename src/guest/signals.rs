//! Puts our handler in the place of the default action of fatal signals.
//!
//! The program reads it back as `SIG_DFL`, and replaces it freely.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use libc::{SIG_DFL, sighandler_t};

use super::dying::{dying_of, is_armed, on_fatal_signal};
use super::next::SetHandler;
use super::threads::{self, Worker, signal_set};
use super::{next, process};

/// Signals that dump core are left alone, so that a core shows the moment of the signal.
const FATAL: [c_int; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGPIPE, libc::SIGALRM, libc::SIGUSR1, libc::SIGUSR2];

/// Takes over each fatal signal that has its default action now.
pub fn catch_fatal() {
    for signal in FATAL.into_iter().filter(|&it| should_catch(it) && real_action(it).sa_sigaction == SIG_DFL) {
        let replaced = swap_action(signal, &our_action());
        // Another thread has set a handler since the check above.
        if replaced.sa_sigaction != SIG_DFL {
            swap_action(signal, &replaced);
        }
    }
}

fn should_catch(signal: c_int) -> bool {
    // The kernel spares the first process of a container from default actions.
    FATAL.contains(&signal) && is_armed() && std::process::id() != 1
}

pub(super) fn our_handler() -> sighandler_t {
    on_fatal_signal as *const () as sighandler_t
}

pub(super) fn default_action() -> libc::sigaction {
    libc::sigaction { sa_sigaction: SIG_DFL, sa_mask: signal_set(&[]), sa_flags: 0, sa_restorer: None }
}

fn our_action() -> libc::sigaction {
    // Go's threads need the signal stack. The full mask keeps the program's handlers off a thread that should be dead.
    let sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
    libc::sigaction { sa_sigaction: our_handler(), sa_mask: threads::every_signal(), sa_flags, sa_restorer: None }
}

pub(super) fn real_action(signal: c_int) -> libc::sigaction {
    let mut action = default_action();
    // SAFETY: it only asks.
    unsafe { next::SIGACTION.get()(signal, null(), &mut action) };
    action
}

pub(super) fn swap_action(signal: c_int, action: &libc::sigaction) -> libc::sigaction {
    let mut replaced = default_action();
    // SAFETY: the action is ours, the default, or one that the signal had.
    unsafe { next::SIGACTION.get()(signal, action, &mut replaced) };
    replaced
}

/// # Safety
/// As for the C library's.
pub unsafe extern "C" fn sigaction(signal: c_int, action: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe {
        let action = if dying_of() == Some(signal) { null() } else { action };
        let wants_default = action.as_ref().is_some_and(|action| action.sa_sigaction == SIG_DFL);
        let ours = (wants_default && should_catch(signal)).then(our_action);
        let result = next::SIGACTION.get()(signal, ours.as_ref().map_or(action, std::ptr::from_ref), old);
        if let Some(old) = old.as_mut().filter(|old| result == 0 && old.sa_sigaction == our_handler()) {
            *old = default_action();
        }
        result
    }
}

/// # Safety
/// As for the C library's.
pub unsafe extern "C" fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: passed on to the caller.
    unsafe { set_handler(next::SIGNAL.get(), signal, handler) }
}

/// This is what `signal` means in a program that is compiled as strict C.
///
/// # Safety
/// As for the C library's.
pub unsafe extern "C" fn sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: passed on to the caller.
    unsafe { set_handler(next::SYSV_SIGNAL.get(), signal, handler) }
}

/// # Safety
/// As for the C library's.
pub unsafe extern "C" fn sigset(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: passed on to the caller.
    unsafe { set_handler(next::SIGSET.get(), signal, handler) }
}

/// # Safety
/// As for `set`.
unsafe fn set_handler(set: SetHandler, signal: c_int, handler: sighandler_t) -> sighandler_t {
    if dying_of() == Some(signal) {
        return SIG_DFL;
    }
    // SAFETY: passed on to the caller.
    let replaced = unsafe { set(signal, handler) };
    if handler == SIG_DFL && should_catch(signal) {
        swap_action(signal, &our_action());
    }
    if replaced == our_handler() { SIG_DFL } else { replaced }
}

pub extern "C" fn kill(pid: libc::pid_t, signal: c_int) -> c_int {
    // SAFETY: the arguments are plain values.
    let result = unsafe { next::KILL.get()(pid, signal) };
    (result == 0).then(|| die_if_sent_to_self(pid, signal));
    result
}

pub extern "C" fn killpg(group: libc::pid_t, signal: c_int) -> c_int {
    // SAFETY: the arguments are plain values.
    let result = unsafe { next::KILLPG.get()(group, signal) };
    (result == 0).then(|| die_if_sent_to_self(-group, signal));
    result
}

/// A default action would not let the sender return, but our handler may run on another thread. So the sender takes the
/// signal too. `pid` is as for `kill`.
fn die_if_sent_to_self(pid: libc::pid_t, signal: c_int) {
    // SAFETY: the arguments are plain values and an initialised set.
    unsafe {
        if should_catch(signal)
            && [0, libc::getpid(), -libc::getpgrp()].contains(&pid)
            && real_action(signal).sa_sigaction == our_handler()
            && libc::sigismember(&threads::blocked_signals(), signal) == 0
        {
            libc::raise(signal);
        }
    }
}

/// Dies of the signal. It returns in the first process of a container, which default actions do not end.
pub fn raise_default(signal: c_int) {
    swap_action(signal, &default_action());
    // SAFETY: the arguments are plain values and an initialised set.
    unsafe {
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal_set(&[signal]), null_mut());
    }
}

/// A default action also ends a thread that sleeps deep in the kernel, as on a hung filesystem, but a handler has to
/// wait for it. This gives such a signal a thread that can run. The caller blocks every signal, and may open files.
pub fn deliver_stuck() {
    let mut pending = signal_set(&[]);
    // SAFETY: the set is initialised.
    unsafe { libc::sigpending(&mut pending) };
    // SAFETY: as above.
    let is_pending = |signal| unsafe { libc::sigismember(&pending, signal) } == 1;
    let is_stuck = |&signal: &c_int| {
        is_pending(signal) && real_action(signal).sa_sigaction == our_handler() && process::main_thread_takes(signal)
    };
    if let Some(signal) = FATAL.into_iter().find(is_stuck) {
        // SAFETY: the set is initialised.
        let take = move || unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal_set(&[signal]), null_mut()) };
        let _ = Worker::spawn(move || _ = take());
    }
}
