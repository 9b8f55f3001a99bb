//! Places in the order of exit handlers, and the time after the last of them.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::threads::{action_of, current_id};

const FAULTS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

/// The thread that is in [`holding_others`], or 0.
static HOLDER: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn at_quick_exit(handler: extern "C" fn()) -> c_int;
}

/// Runs `handler` before the destructors of everything that has been initialised so far.
pub fn before_runtime_teardown(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handler outlives the registration.
    unsafe { libc::atexit(handler) };
}

/// Called from the library's constructor, runs `handler` after every destructor. Unlike `atexit`,
/// `on_exit` does not tie a handler to the finalisation of the library that registered it.
pub fn after_all_destructors(handler: extern "C" fn(c_int, *mut c_void)) {
    // SAFETY: the library is never unloaded, so the handler outlives the registration.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}

/// Called from the library's constructor, runs `handler` last in a `quick_exit`.
pub fn after_quick_handlers(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handler outlives the registration.
    unsafe { at_quick_exit(handler) };
}

/// For work after the destructors. Without it the process would be gone, so its other threads would never get to use
/// what has been destroyed. Meanwhile a thread stops at its next launch, fault or exit.
pub fn holding_others<T>(work: impl FnOnce() -> T) -> T {
    extern "C" fn on_fault(signal: c_int) {
        if is_held() {
            return await_release();
        }
        // SAFETY: both may be called in a handler.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    extern "C" fn on_other_exit(_: c_int, _: *mut c_void) {
        if is_held() {
            // A handler runs only once.
            after_all_destructors(on_other_exit);
            await_release();
        }
    }
    let before = FAULTS.map(action_of);
    let holding = libc::sigaction { sa_sigaction: on_fault as *const () as usize, sa_flags: 0, ..before[0] };
    let set = |(signal, action): (c_int, libc::sigaction)| {
        // SAFETY: each action is the one above, or one that the signal had.
        unsafe { libc::sigaction(signal, &action, std::ptr::null_mut()) };
    };
    HOLDER.store(current_id(), Ordering::SeqCst);
    FAULTS.into_iter().zip([holding; FAULTS.len()]).for_each(set);
    after_all_destructors(on_other_exit);
    let result = work();
    FAULTS.into_iter().zip(before).for_each(set);
    HOLDER.store(0, Ordering::SeqCst);
    result
}

#[inline]
pub fn wait_if_held() {
    if is_held() {
        await_release();
    }
}

#[inline]
fn is_held() -> bool {
    let holder = HOLDER.load(Ordering::Relaxed);
    holder != 0 && holder != current_id()
}

/// It lasts a little longer than the hold, by when the process has normally ended.
#[cold]
fn await_release() {
    let pause = || super::shield::without_cancellation(|| std::thread::sleep(Duration::from_millis(200)));
    while is_held() {
        pause();
    }
    pause();
}

/// A child that was forked during a hold has no holder.
pub(super) fn release_in_forked_child() {
    HOLDER.store(0, Ordering::SeqCst);
}
