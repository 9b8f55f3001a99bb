//! The end of the process, on the thread that ends it.
//!
//! That thread may be in a signal handler, with `malloc` or a runtime locked, or be short of stack. So it neither
//! allocates nor calls a runtime: it only wakes the collector, and waits for so long.

use std::ffi::c_int;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crossbeam::atomic::AtomicCell;

use super::{Recorder, Tracer};
use crate::capture::guest::imports::{self, Redirection};
use crate::capture::guest::loader::{self, LoadedModule};
use crate::capture::guest::shield::{await_until, contained};
use crate::capture::guest::{exit, threads};
use crate::capture::stack::python;

/// The longest that we hold up an exit, over all its stages.
pub const EXIT_PATIENCE: Duration = Duration::from_secs(5);
/// For `_exit` in a signal handler, which is often one for a crash.
const HASTY_EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// Draws the graph of a run folder.
pub type Draw = fn(&Path);

#[derive(Default)]
pub(super) struct Ending {
    /// The thread that is about to tear down the runtimes, or 0.
    closing_thread: AtomicUsize,
    /// They may be gone.
    pub is_closed: AtomicBool,
    wants_tracers_closed: AtomicBool,
    pub is_finishing: AtomicBool,
    /// For the collector to call once it has finished.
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

    pub fn close_tracers_if_asked(&self, recorder: &Recorder) {
        if self.wants_tracers_closed.load(Ordering::SeqCst) {
            recorder.tracers().iter().for_each(|tracer| tracer.close());
            self.wants_tracers_closed.store(false, Ordering::SeqCst);
        }
    }
}

impl Recorder {
    /// Has the rest of the recording written, and the graph drawn. False if that takes too long.
    pub fn finish(&self, draw: Option<Draw>) -> bool {
        self.finish_within(EXIT_PATIENCE, draw)
    }

    fn finish_within(&self, patience: Duration, draw: Option<Draw>) -> bool {
        let ask = |ending: &Ending| {
            ending.draw.store(draw);
            ending.is_finishing.store(true, Ordering::SeqCst);
        };
        self.await_collector(patience, ask, |_| false)
    }

    /// Until `is_done`, or the collector has ended. False if the patience, less what the exit has used, ran out.
    fn await_collector(&self, patience: Duration, ask: impl FnOnce(&Ending), is_done: fn(&Ending) -> bool) -> bool {
        let Some(collector) = self.own_collector() else { return true };
        let (ending, start) = (&self.ending, Instant::now());
        ask(ending);
        collector.wake();
        let deadline = start + patience.saturating_sub(Duration::from_nanos(ending.waited_ns.load(Ordering::Relaxed)));
        let in_time = await_until(deadline, || is_done(ending) || collector.has_ended());
        ending.waited_ns.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        in_time
    }
}

/// The last moment at which every runtime is sure to answer.
pub(super) extern "C" fn close_runtimes() {
    contained(|| {
        let recorder = Recorder::started()?;
        let ask = |ending: &Ending| ending.closing_thread.store(threads::current_id(), Ordering::SeqCst);
        recorder.await_collector(EXIT_PATIENCE, ask, |ending| ending.is_closed.load(Ordering::SeqCst));
        recorder.own_collector().map(|_| recorder.ending.is_closed.store(true, Ordering::SeqCst))
    });
}

/// For a tracer's exit handler. Outside a signal handler that closes it at once, on the thread that its runtime
/// expects. Inside one, the collector does. False if there is no collector for that.
pub fn close_tracer(tracer: &dyn Tracer) -> bool {
    if !threads::may_be_in_signal_handler() {
        tracer.close();
        return true;
    }
    let Some(recorder) = Recorder::started() else { return false };
    let ask = |ending: &Ending| ending.wants_tracers_closed.store(true, Ordering::SeqCst);
    recorder.await_collector(EXIT_PATIENCE, ask, |ending| !ending.wants_tracers_closed.load(Ordering::SeqCst));
    true
}

/// For an exit that runs no exit handlers.
pub extern "C" fn finish_hastily() {
    contained(|| {
        exit::wait_if_held();
        let recorder = Recorder::started()?;
        let patience = if threads::may_be_in_signal_handler() { HASTY_EXIT_PATIENCE } else { EXIT_PATIENCE };
        Some(recorder.finish_within(patience, None))
    });
}

/// Lets a worker that ends with `_exit`, as those of `multiprocessing` do, finish its recording.
pub fn exit_redirection() -> Redirection<'static> {
    extern "C" fn exit_at_once(status: c_int) -> ! {
        finish_hastily();
        // SAFETY: it is what the program asked for.
        unsafe { libc::_exit(status) }
    }
    (c"_exit", exit_at_once as *const () as usize)
}

/// In the program and in Python. It reads all their imports, so it waits until there is a recording to finish.
pub fn redirect_exits() {
    let (name, replacement) = exit_redirection();
    let interpreter = python::interpreter_module().filter(|module| !module.is_program());
    for module in LoadedModule::containing(loader::program_entry_avma()).into_iter().chain(interpreter) {
        // Unless we are the program, whose own call would come back to us.
        if !module.extent_avma().contains(&(replacement as u64)) {
            // SAFETY: both are running, and are never unloaded.
            unsafe { imports::redirect_in(&module, &[(name, replacement), (c"_Exit", replacement)]) };
        }
    }
}
