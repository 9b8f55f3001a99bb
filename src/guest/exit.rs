//! Orders our exit handlers among the program's, and holds its other threads while we work after the last of them.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::mute::muting_output;
use super::next::{self, ExitHandler};
use super::threads::{action_of, current_id};

pub(super) const FAULTS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
/// Threads that call `exit` during a hold each take a guard handler off the list before they can put it back, and one
/// that finds none ends the process. The C library has room for 32 handlers without allocating.
const WANTED_EXIT_GUARDS: usize = 24;

static EXIT_GUARDS: AtomicUsize = AtomicUsize::new(0);
/// The thread that is in [`holding_others`], or 0.
static HOLDER: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn at_quick_exit(handler: extern "C" fn()) -> c_int;
    fn __cxa_finalize(library: *mut c_void);
    fn fcloseall() -> c_int;
}

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Status(c_int),
    Signal(c_int),
}

impl End {
    /// Encodes it as `waitpid` does.
    pub(super) fn wait_status(self) -> c_int {
        match self {
            Self::Status(status) => libc::W_EXITCODE(status & 0xff, 0),
            Self::Signal(signal) => libc::W_EXITCODE(0, signal),
        }
    }

    pub fn from_wait_status(status: c_int) -> Self {
        match libc::WIFSIGNALED(status) {
            true => Self::Signal(libc::WTERMSIG(status)),
            false => Self::Status(libc::WEXITSTATUS(status)),
        }
    }
}

/// Runs `handler` before the destructors of everything that has been initialised so far.
pub fn before_runtime_teardown(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handler outlives the registration.
    unsafe { libc::atexit(handler) };
}

/// Called from the library's constructor, runs `handler` after every destructor. Unlike `atexit`,
/// `on_exit` does not tie a handler to the finalisation of the library that registered it.
pub fn after_all_destructors(handler: ExitHandler) {
    // SAFETY: the library is never unloaded, so the handler outlives the registration.
    unsafe { next::ON_EXIT.get()(handler, std::ptr::null_mut()) };
}

/// Called from the last handler of `on_exit`, does all that `exit` would do after it, short of ending the process.
pub(super) fn finish_exit_handlers() {
    // SAFETY: the process is exiting. The first runs the handlers that belong to no library, such as a sanitizer's. In
    // glibc the second is the very flush that `exit` makes, and closes nothing.
    unsafe {
        __cxa_finalize(std::ptr::null_mut());
        fcloseall();
    }
}

/// Called from the library's constructor, runs `handler` last in a `quick_exit`.
pub fn after_quick_handlers(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handler outlives the registration.
    unsafe { at_quick_exit(handler) };
}

/// Runs work after the destructors. Without us the process would be gone by now, so its other threads must not get to
/// use what has been destroyed. Meanwhile each stops at its next launch, fault or exit, and prints nothing.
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
            // A handler runs only once, so it registers itself again for the next thread.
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
    while EXIT_GUARDS.fetch_add(1, Ordering::SeqCst) < WANTED_EXIT_GUARDS {
        after_all_destructors(on_other_exit);
    }
    let result = muting_output(work);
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

/// It waits a little longer than the hold lasts, by when the process has normally ended.
#[cold]
fn await_release() {
    let pause = || super::panic_guard::without_cancellation(|| std::thread::sleep(Duration::from_millis(200)));
    while is_held() {
        pause();
    }
    pause();
}

/// A child that was forked during a hold has no holder.
pub(super) fn release_in_forked_child() {
    HOLDER.store(0, Ordering::SeqCst);
}
