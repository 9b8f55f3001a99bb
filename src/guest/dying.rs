//! Finishes the recording between a fatal signal and the process's death of it.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use libc::siginfo_t;

use super::arch::frames::system_call_result;
use super::exit::{End, FAULTS};
use super::panic_guard::{await_until, preserving_errno, without_cancellation};
use super::signals::{default_action, our_handler, raise_default, real_action, swap_action};
use super::{mute, threads};

/// How long the handler waits before it suspects that its own thread holds a lock that the collector needs.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// This is ample time for a thread to leave `malloc` or a runtime's call.
const RETRY_DELAY_NS: i64 = 1_000_000;
/// The handler needs this much stack beyond the kernel's signal frame, with a margin.
const HANDLER_STACK_BYTES: usize = 16 << 10;

pub struct Hooks {
    /// Asks for the recording to be finished. It returns true once there is nothing more to wait for.
    pub finish: fn() -> bool,
    /// It is the last thing that the process does, and need not return.
    pub at_end: fn(End),
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();
/// The process that a fatal signal has reached. A flag would not do, because a child of `vfork` shares it.
static DYING_PID: AtomicI32 = AtomicI32::new(0);
static DYING_OF: AtomicI32 = AtomicI32::new(0);

/// From now on, a program that asks for the default action gets our handler.
pub fn arm(hooks: Hooks) {
    HOOKS.get_or_init(|| hooks);
}

pub(super) fn is_armed() -> bool {
    HOOKS.get().is_some()
}

pub(super) extern "C" fn on_fatal_signal(signal: c_int, details: *mut siginfo_t, context: *mut c_void) {
    preserving_errno(|| {
        let mut installed = real_action(signal);
        // A library that bypassed our `sigaction` saw our handler as the previous one, and is chaining to it. It would
        // not have chained to the default action, so we do nothing.
        if installed.sa_sigaction > libc::SIG_IGN && installed.sa_sigaction != our_handler() {
            return;
        }
        // SAFETY: with that flag the kernel passes both.
        let cause = (installed.sa_flags & libc::SA_SIGINFO != 0).then(|| unsafe { (&*details, &*context.cast()) });
        if cause.is_some_and(|(_, context)| is_on_small_signal_stack(context)) {
            // The signal is delivered again when this returns, on the thread's ordinary stack.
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

/// Mutes the other threads, which run on while we wait. They must not report a peer that the same signal has ended, or
/// abort because of it.
fn silence_others() {
    extern "C" fn on_fault(signal: c_int) {
        die_if_signalled();
        // Only a child that was forked meanwhile gets here.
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

/// A kernel timer sends the signal, so the process dies even if our threads are stuck.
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

pub(super) fn dying_of() -> Option<c_int> {
    let pid = DYING_PID.load(Ordering::SeqCst);
    (pid != 0 && pid as u32 == std::process::id()).then(|| DYING_OF.load(Ordering::SeqCst))
}

/// Call it before an exit or `exec`. Another thread may reach one while the handler waits, and without us the signal
/// would have ended the process first.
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
