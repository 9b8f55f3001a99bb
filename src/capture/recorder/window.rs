//! When launches are recorded. Outside the window, hooks stay in place and keep track of queues,
//! code and graphs. A forked child inherits the window.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use super::Recorder;
use super::options::Backend;
use crate::settings::settings;
use format::records::Span;
use format::run::unix_ns;
use guest::clock::monotonic_ns;
use guest::panic_guard::{lock, lock_within};

const NEVER: u64 = u64::MAX;
/// Tracers call their runtimes while the window switches, and a runtime may be calling us.
pub(super) const SWITCH_TIMEOUT: Duration = Duration::from_secs(5);

static IS_OPEN: AtomicBool = AtomicBool::new(false);
/// A bit for each backend, as of the last opening.
static BACKENDS: AtomicU64 = AtomicU64::new(0);
/// When it last opened, or 0.
static OPENED_NS: AtomicU64 = AtomicU64::new(0);
/// Since when no launch has been missed. It is 0 if the window opened before the first.
static UNBROKEN_SINCE_NS: AtomicU64 = AtomicU64::new(0);
/// A bit for each [`Listener`].
static LISTENERS: AtomicU64 = AtomicU64::new(0);
static OPENS_UNIX_NS: AtomicU64 = AtomicU64::new(NEVER);
static CLOSES_UNIX_NS: AtomicU64 = AtomicU64::new(NEVER);

/// After a yes, the backends and times above are those of this opening, on a processor that reorders loads too.
#[inline]
pub fn is_open() -> bool {
    IS_OPEN.load(Ordering::Acquire)
}

#[inline]
pub fn records(backend: Backend) -> bool {
    BACKENDS.load(Ordering::Relaxed) & (1 << backend as u32) != 0
}

pub fn is_open_or_due() -> bool {
    is_open() || (OPENS_UNIX_NS.load(Ordering::SeqCst) != NEVER && unix_ns() < CLOSES_UNIX_NS.load(Ordering::SeqCst))
}

pub(super) fn opened_ns() -> u64 {
    OPENED_NS.load(Ordering::Relaxed)
}

pub fn has_been_open() -> bool {
    opened_ns() != 0
}

/// Whether there is a recording, and it has all that happened from then until now.
#[inline]
pub(super) fn has_covered(start_ns: u64) -> bool {
    is_open() && start_ns >= UNBROKEN_SINCE_NS.load(Ordering::Relaxed) && Recorder::started().is_some()
}

/// The times between the windows of one process.
#[derive(Default)]
pub(super) struct Pauses {
    closed_ns: Option<u64>,
    pub unlogged: Vec<Span>,
}

impl Pauses {
    fn end(&mut self, now_ns: u64) {
        let pause = self.closed_ns.take().map(|start_ns| Span::Pause { start_ns, duration_ns: now_ns - start_ns });
        self.unlogged.extend(pause);
    }
}

/// Who has asked for a recording.
#[derive(Clone, Copy)]
pub enum Listener {
    Environment = 1,
    Program = 2,
}

/// While anyone has, a process's first call starts its collector, which opens the window when its
/// time or a command comes.
pub fn listen(listener: Listener, on: bool) {
    let bit = listener as u64;
    _ = if on { LISTENERS.fetch_or(bit, Ordering::Relaxed) } else { LISTENERS.fetch_and(!bit, Ordering::Relaxed) };
}

pub fn has_listener(listener: Listener) -> bool {
    LISTENERS.load(Ordering::Relaxed) & listener as u64 != 0
}

/// Whether a hook has nothing at all to do. It cannot panic, and leaves `errno` alone.
#[inline]
pub fn is_asleep() -> bool {
    !is_open() && (LISTENERS.load(Ordering::Relaxed) == 0 || Recorder::started().is_some())
}

/// Whether to record a call that is being made now.
#[inline]
pub fn admits_call() -> bool {
    if LISTENERS.load(Ordering::Relaxed) != 0 {
        Recorder::get().ensure_started();
    }
    is_open()
}

/// Plans a window from the options' delay and duration.
pub fn schedule(start_unix_ns: u64) {
    let options = &settings().options;
    let opens_unix_ns = start_unix_ns + options.delay.as_nanos() as u64;
    let closes_unix_ns = options.duration.map_or(NEVER, |duration| opens_unix_ns + duration.as_nanos() as u64);
    CLOSES_UNIX_NS.store(closes_unix_ns, Ordering::SeqCst);
    OPENS_UNIX_NS.store(if options.delay.is_zero() { 0 } else { opens_unix_ns }, Ordering::SeqCst);
}

/// Does nothing to a window that is open already.
pub fn start() {
    if !is_open() {
        schedule(unix_ns());
        follow_schedule(Recorder::get());
    }
}

pub fn stop() {
    OPENS_UNIX_NS.store(NEVER, Ordering::SeqCst);
    follow_schedule(Recorder::get());
}

pub fn follow_schedule(recorder: &Recorder) {
    let Some(_switching) = lock_within(&recorder.switching, SWITCH_TIMEOUT) else { return };
    let wanted = (OPENS_UNIX_NS.load(Ordering::SeqCst)..CLOSES_UNIX_NS.load(Ordering::SeqCst)).contains(&unix_ns());
    if wanted == is_open() {
        return;
    }
    // Tracers trace only inside the window, so that each of their reports has its call.
    if wanted {
        BACKENDS.store(
            settings().options.backends.iter().fold(0, |bits, &backend| bits | 1 << backend as u32),
            Ordering::Relaxed,
        );
        let now_ns = monotonic_ns();
        OPENED_NS.store(now_ns, Ordering::Relaxed);
        UNBROKEN_SINCE_NS.store(if Recorder::started().is_some() { now_ns } else { 0 }, Ordering::Relaxed);
        lock(&recorder.pauses).end(now_ns);
        IS_OPEN.store(true, Ordering::SeqCst);
    }
    recorder.tracers().iter().for_each(|tracer| tracer.set_tracing(wanted));
    IS_OPEN.store(wanted, Ordering::SeqCst);
    if !wanted {
        lock(&recorder.pauses).closed_ns = Some(monotonic_ns());
    }
}
