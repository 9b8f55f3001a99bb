//! Finishes the recording before a signal's default action ends the process.
//!
//! Our handler stands in for the default action only. The program reads it back as `SIG_DFL`, and replaces it freely.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use libc::{SIG_DFL, sighandler_t, siginfo_t};

use super::arch::frames::system_call_result;
use super::exit::{End, FAULTS};
use super::next::SetHandler;
use super::shield::{await_until, preserving_errno, without_cancellation};
use super::threads::{self, Worker, signal_set};
use super::{mute, next, process};

/// Those that dump core are left alone, so that a core shows the moment of the signal.
const FATAL: [c_int; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGPIPE, libc::SIGALRM, libc::SIGUSR1, libc::SIGUSR2];
/// How long the handler waits before it suspects that its own thread holds a lock that the collector needs.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Ample for a thread to leave `malloc` or a runtime's call.
const RETRY_DELAY_NS: i64 = 1_000_000;
/// What the handler needs, with a margin, beyond the kernel's frame.
const HANDLER_STACK_BYTES: usize = 16 << 10;

pub struct Hooks {
    /// Asks for the recording to be finished. True once there is nothing more to wait for.
    pub finish: fn() -> bool,
    /// The last thing that the process does. It need not return.
    pub at_end: fn(End),
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();
/// The process that a fatal signal has reached, and the signal. A child of `vfork` shares them, hence the pid.
static DYING_PID: AtomicI32 = AtomicI32::new(0);
static DYING_OF: AtomicI32 = AtomicI32::new(0);

/// From now on, a program that asks for the default action gets our handler.
pub fn arm(hooks: Hooks) {
    HOOKS.get_or_init(|| hooks);
}

/// Takes over each fatal signal that has its default action now.
pub fn catch_fatal() {
    for signal in FATAL.into_iter().filter(|&signal| stands_in(signal) && real_action(signal).sa_sigaction == SIG_DFL) {
        let replaced = swap_action(signal, &our_action());
        // Another thread has set a handler since the look.
        if replaced.sa_sigaction != SIG_DFL {
            swap_action(signal, &replaced);
        }
    }
}

fn stands_in(signal: c_int) -> bool {
    // The kernel spares the first process of a container from default actions.
    FATAL.contains(&signal) && HOOKS.get().is_some() && std::process::id() != 1
}

fn our_handler() -> sighandler_t {
    on_fatal_signal as *const () as sighandler_t
}

fn default_action() -> libc::sigaction {
    libc::sigaction { sa_sigaction: SIG_DFL, sa_mask: signal_set(&[]), sa_flags: 0, sa_restorer: None }
}

fn our_action() -> libc::sigaction {
    // Go's threads need the signal stack. No handler of the program's runs on a thread that should be dead.
    let sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
    libc::sigaction { sa_sigaction: our_handler(), sa_mask: threads::every_signal(), sa_flags, sa_restorer: None }
}

fn real_action(signal: c_int) -> libc::sigaction {
    let mut action = default_action();
    // SAFETY: it only asks.
    unsafe { next::SIGACTION.get()(signal, null(), &mut action) };
    action
}

fn swap_action(signal: c_int, action: &libc::sigaction) -> libc::sigaction {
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
        let ours = (wants_default && stands_in(signal)).then(our_action);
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

/// What `signal` means in a program that is compiled as strict C.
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
    if handler == SIG_DFL && stands_in(signal) {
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

/// A default action would not let the sender return, but the handler may run on another thread. `pid` is as for `kill`.
fn die_if_sent_to_self(pid: libc::pid_t, signal: c_int) {
    // SAFETY: the arguments are plain values and an initialised set.
    unsafe {
        if stands_in(signal)
            && [0, libc::getpid(), -libc::getpgrp()].contains(&pid)
            && real_action(signal).sa_sigaction == our_handler()
            && libc::sigismember(&threads::blocked_signals(), signal) == 0
        {
            libc::raise(signal);
        }
    }
}

extern "C" fn on_fatal_signal(signal: c_int, details: *mut siginfo_t, context: *mut c_void) {
    preserving_errno(|| {
        let mut installed = real_action(signal);
        // A library that got past `sigaction` has found us, and calls us as the handler before its own. It would not
        // have called the default action.
        if installed.sa_sigaction > libc::SIG_IGN && installed.sa_sigaction != our_handler() {
            return;
        }
        // SAFETY: with that flag the kernel passes both.
        let cause = (installed.sa_flags & libc::SA_SIGINFO != 0).then(|| unsafe { (&*details, &*context.cast()) });
        if cause.is_some_and(|(_, context)| is_on_small_signal_stack(context)) {
            // It comes again as this returns, on the thread's own stack.
            installed.sa_flags &= !libc::SA_ONSTACK;
            swap_action(signal, &installed);
            // SAFETY: the argument is a plain value.
            unsafe { libc::raise(signal) };
            return;
        }
        finish_and_die(signal, cause.is_some_and(|(details, context)| returns_unnoticed(details, context)));
    })
}

fn is_on_small_signal_stack(context: &libc::ucontext_t) -> bool {
    let left_bytes = std::ptr::from_ref(context).addr().wrapping_sub(context.uc_stack.ss_sp.addr());
    left_bytes < HANDLER_STACK_BYTES.min(context.uc_stack.ss_size)
}

/// It is not inlined, so that a small signal stack need not hold it.
#[inline(never)]
fn finish_and_die(signal: c_int, may_return: bool) {
    if dying_of().is_none() {
        DYING_OF.store(signal, Ordering::SeqCst);
        if DYING_PID.swap(std::process::id() as i32, Ordering::SeqCst) as u32 != std::process::id() {
            silence_others();
        }
    }
    while !await_until(Instant::now() + RETRY_INTERVAL, is_finished) {
        if may_return && send_again_soon(signal) {
            return;
        }
    }
    die_if_signalled();
}

fn is_finished() -> bool {
    HOOKS.get().is_none_or(|hooks| (hooks.finish)())
}

/// The other threads run on while we wait. They must not tell of a peer that the same signal has ended, or abort for it.
fn silence_others() {
    extern "C" fn on_fault(signal: c_int) {
        die_if_signalled();
        // This is a child that was forked meanwhile.
        raise_default(signal);
    }
    let action = libc::sigaction { sa_sigaction: on_fault as *const () as usize, ..default_action() };
    FAULTS.into_iter().for_each(|signal| _ = swap_action(signal, &action));
    without_cancellation(mute::mute_for_good);
}

/// Whether the thread may run on for a moment, as if the signal had come a little later.
fn returns_unnoticed(details: &siginfo_t, context: &libc::ucontext_t) -> bool {
    // SAFETY: with these codes the details hold the sender's pid.
    let is_self_sent = matches!(details.si_code, libc::SI_USER | libc::SI_TKILL | libc::SI_QUEUE)
        && unsafe { details.si_pid() } as u32 == std::process::id();
    !is_self_sent && system_call_result(context) != -i64::from(libc::EINTR)
}

/// The kernel sends it, so the process dies even if our threads are stuck.
fn send_again_soon(signal: c_int) -> bool {
    let time = |tv_nsec| libc::timespec { tv_sec: 0, tv_nsec };
    let (soon, mut timer) = (libc::itimerspec { it_interval: time(0), it_value: time(RETRY_DELAY_NS) }, 0_i32);
    // SAFETY: zeros are a valid event, and the pointers are to live values. Older C libraries have these in librt.
    unsafe {
        let mut event: libc::sigevent = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
        libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut timer) == 0
            && libc::syscall(libc::SYS_timer_settime, timer, 0, &soon, null_mut::<c_void>()) == 0
    }
}

fn dying_of() -> Option<c_int> {
    let pid = DYING_PID.load(Ordering::SeqCst);
    (pid != 0 && pid as u32 == std::process::id()).then(|| DYING_OF.load(Ordering::SeqCst))
}

/// For an exit or `exec` that another thread reaches while the handler waits. Without us the signal would have come first.
pub fn die_if_signalled() {
    let Some(hooks) = HOOKS.get() else { return };
    // A change of the mask makes this thread take a signal that is still on its way to another.
    threads::without_signals(|| ());
    if let Some(signal) = dying_of() {
        while !await_until(Instant::now() + RETRY_INTERVAL, is_finished) {}
        (hooks.at_end)(End::Signal(signal));
        raise_default(signal);
    }
}

/// It returns in the first process of a container.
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
