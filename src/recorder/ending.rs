//! Finishes the recording on the thread that ends the process.
//!
//! That thread may be in a signal handler, with `malloc` or a runtime locked, or be short of stack. So it neither
//! allocates nor calls a runtime: it only wakes the collector, and waits with a timeout.

use std::ffi::c_int;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crossbeam::atomic::AtomicCell;

use super::requests::Request;
use super::{Recorder, Source, aggregator_lock};
use format::run::Run;
use guest::clock::monotonic_ns;
use guest::exit::End;
use guest::imports::{self, Redirection};
use guest::loader::{self, LoadedModule};
use guest::panic_guard::{await_until, contained, without_cancellation};
use guest::{dying, exit, handoff, next, signals, threads};
use stack::python;

/// The longest that we hold up an exit, over all its stages.
pub const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit for `_exit` in a signal handler, which is often the handler of a crash.
const HASTY_EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Draws the graph of a run folder.
pub type Draw = fn(&Path, &Run);

/// Exit, fork and signal handlers get no argument, so they find the recorder here.
static SERVED: OnceLock<&Recorder> = OnceLock::new();

#[derive(Default)]
pub(super) struct Ending {
    /// The thread that is about to tear down the runtimes, or 0.
    closing_thread: AtomicUsize,
    /// The runtimes may have been torn down, and must not be polled.
    pub is_closed: AtomicBool,
    wants_shutdown: AtomicBool,
    pub is_finishing: AtomicBool,
    /// The recording is whole, and at most the drawing is left.
    pub is_written: AtomicBool,
    /// When a fatal signal came, or 0.
    signalled_ns: AtomicU64,
    /// The collector calls it once the recording is finished.
    pub draw: AtomicCell<Option<Draw>>,
    waited_ns: AtomicU64,
}

impl Ending {
    pub fn is_closing(&self) -> bool {
        self.closing_thread.load(Ordering::SeqCst) != 0
    }

    #[inline]
    pub fn is_by_current_thread(&self) -> bool {
        let thread = self.closing_thread.load(Ordering::Relaxed);
        thread != 0 && thread == threads::current_id()
    }

    pub fn shut_down_sources_if_asked(&self, recorder: &Recorder) {
        if self.wants_shutdown.load(Ordering::SeqCst) {
            recorder.sources.iter().for_each(|source| source.shut_down());
            self.wants_shutdown.store(false, Ordering::SeqCst);
        }
    }
}

pub(crate) fn serve(recorder: &'static Recorder) {
    SERVED.get_or_init(|| recorder);
}

pub(crate) fn started() -> Option<&'static Recorder> {
    SERVED.get()?.started()
}

impl Recorder {
    /// Registers the exit and fork handlers. That waits for a launch, so that they run ahead of the runtime's own.
    #[cold]
    pub(crate) fn prepare_to_poll(&self) {
        if !self.process().polls_runtimes.swap(true, Ordering::Relaxed) {
            exit::before_runtime_teardown(close_runtimes);
            aggregator_lock::hold_over_forks();
        }
    }

    pub(crate) fn shut_down_for_exit(&'static self, source: &'static dyn Source) -> bool {
        if !threads::may_be_in_signal_handler() {
            source.shut_down();
            return true;
        }
        let ask = |ending: &Ending| ending.wants_shutdown.store(true, Ordering::SeqCst);
        let is_done = |ending: &Ending| !ending.wants_shutdown.load(Ordering::SeqCst);
        self.started().map(|_| self.await_collector(EXIT_TIMEOUT, ask, is_done)).is_some()
    }

    /// Has the rest of the recording written, and the graph drawn. False if that takes too long.
    pub(crate) fn finish(&self, draw: Option<Draw>) -> bool {
        self.finish_within(EXIT_TIMEOUT, draw)
    }

    fn finish_within(&self, timeout: Duration, draw: Option<Draw>) -> bool {
        let ask = |ending: &Ending| {
            ending.draw.store(draw);
            ending.is_finishing.store(true, Ordering::SeqCst);
        };
        self.await_collector(timeout, ask, |_| false)
    }

    /// Waits until `is_done` or the collector has ended. False if the timeout, less what the exit has used, ran out.
    fn await_collector(&self, timeout: Duration, ask: impl FnOnce(&Ending), is_done: fn(&Ending) -> bool) -> bool {
        let Some(collector) = self.own_collector() else { return true };
        let (ending, start) = (&self.process().ending, Instant::now());
        ask(ending);
        collector.wake();
        let deadline = start + timeout.saturating_sub(Duration::from_nanos(ending.waited_ns.load(Ordering::Relaxed)));
        let in_time = await_until(deadline, || is_done(ending) || collector.has_ended());
        ending.waited_ns.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        in_time
    }
}

/// Has the collector poll for the last time, while every runtime is still sure to answer.
extern "C" fn close_runtimes() {
    contained(|| {
        let recorder = started()?;
        let ask = |ending: &Ending| ending.closing_thread.store(threads::current_id(), Ordering::SeqCst);
        recorder.await_collector(EXIT_TIMEOUT, ask, |ending| ending.is_closed.load(Ordering::SeqCst));
        recorder.own_collector().map(|_| recorder.process().ending.is_closed.store(true, Ordering::SeqCst))
    });
}

/// Finishes the recording for an exit that runs no exit handlers.
pub extern "C" fn finish_hastily() {
    contained(|| {
        exit::wait_if_held();
        let recorder = started()?;
        let timeout = if threads::may_be_in_signal_handler() { HASTY_EXIT_TIMEOUT } else { EXIT_TIMEOUT };
        Some(recorder.finish_within(timeout, None))
    });
    dying::die_if_signalled();
}

/// Stands in for `_exit`, with which the workers of `multiprocessing` and some shells end.
pub extern "C" fn exit_at_once(status: c_int) -> ! {
    finish_hastily();
    without_cancellation(|| handoff::at_end(End::Status(status)));
    // SAFETY: it is what the program asked for.
    unsafe { next::EXIT_AT_ONCE.get()(status) }
}

/// Lets a fatal signal wait for the recording, and for the drawing of `aiflame record`.
pub fn arm_signals() {
    fn finish() -> bool {
        let Some((recorder, collector)) = started().and_then(|it| Some((it, it.own_collector()?))) else {
            return true;
        };
        let (ending, now_ns) = (&recorder.process().ending, monotonic_ns());
        let since_ns = ending.signalled_ns.compare_exchange(0, now_ns, Ordering::SeqCst, Ordering::SeqCst).err();
        ending.is_finishing.store(true, Ordering::SeqCst);
        collector.wake();
        let waited_ns = now_ns.saturating_sub(since_ns.unwrap_or(now_ns)) + ending.waited_ns.load(Ordering::Relaxed);
        // An exit that was under way may have come to the drawing, which is not worth a delay.
        collector.has_ended() || ending.is_written.load(Ordering::SeqCst) || waited_ns > EXIT_TIMEOUT.as_nanos() as u64
    }
    dying::arm(dying::Hooks { finish, at_end: |end| without_cancellation(|| handoff::at_end(end)) });
}

/// Writes all that is known, since an `exec` that succeeds ends our threads. One that fails leaves the recording
/// running.
pub fn flush_before_exec() {
    contained(|| {
        let collector = started()?.own_collector().filter(|_| !threads::may_be_in_signal_handler())?;
        collector.ask(Request::Settle).ok()
    });
    dying::die_if_signalled();
}

/// Returns what to redirect in a module's imports, where we were loaded too late to interpose, as by `import aiflame`.
pub fn late_interposers() -> [Redirection<'static>; 8] {
    let exit_avma = exit_at_once as *const () as usize;
    [
        (c"_exit", exit_avma),
        (c"_Exit", exit_avma),
        (c"sigaction", signals::sigaction as *const () as usize),
        (c"signal", signals::signal as *const () as usize),
        (c"__sysv_signal", signals::sysv_signal as *const () as usize),
        (c"sigset", signals::sigset as *const () as usize),
        (c"kill", signals::kill as *const () as usize),
        (c"killpg", signals::killpg as *const () as usize),
    ]
}

/// Makes `_exit` and fatal signals wait for the recording. It reads all the imports of the program and of Python, so it
/// is left until there is a recording.
pub fn catch_abrupt_ends() {
    let interpreter = python::interpreter_module().filter(|module| !module.is_program());
    for module in LoadedModule::containing(loader::program_entry_avma()).into_iter().chain(interpreter) {
        // If we are a part of the program, our own call of the real function would come back to us.
        if !next::are_interposed() && !module.extent_avma().contains(&(exit_at_once as *const () as u64)) {
            // SAFETY: both are running, and are never unloaded.
            unsafe { imports::redirect_in(&module, &late_interposers()) };
        }
    }
    arm_signals();
    signals::catch_fatal();
}
