//! When launches are recorded. Outside the window, hooks stay in place and keep track of queues, code and graphs. A
//! forked child inherits the window.
//!
//! A recording is *active* from the user's start to the stop. With a budget, the window is open for only parts of that time.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use format::records::Span;
use format::run::unix_ns;
use guest::clock::monotonic_ns;
use guest::fork;
use guest::panic_guard::{lock, lock_within};

use crate::Recorder;
use crate::bulletin::BULLETIN;

const NEVER: u64 = u64::MAX;
/// Sources call their runtimes while the window switches, and a runtime may be calling us at that moment.
const SWITCH_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Window {
    is_open: AtomicBool,
    /// A bit for each [`Listener`].
    listeners: AtomicU8,
    /// A bit for each source that was selected at the last opening.
    pub selected: AtomicU32,
    /// When it last opened, or 0.
    opened_ns: AtomicU64,
    /// When it last closed. It is [`NEVER`] while it is open.
    closed_ns: AtomicU64,
    /// It is 0 while the recording is not active.
    active_since_ns: AtomicU64,
    stopped_ns: AtomicU64,
    has_budget: AtomicBool,
    /// Since when no launch has been missed. It is 0 if the window opened before the first launch.
    unbroken_since_ns: AtomicU64,
    opens_unix_ns: AtomicU64,
    closes_unix_ns: AtomicU64,
}

impl Window {
    pub const fn new() -> Self {
        Self {
            is_open: AtomicBool::new(false),
            listeners: AtomicU8::new(0),
            selected: AtomicU32::new(0),
            opened_ns: AtomicU64::new(0),
            closed_ns: AtomicU64::new(0),
            active_since_ns: AtomicU64::new(0),
            stopped_ns: AtomicU64::new(0),
            has_budget: AtomicBool::new(false),
            unbroken_since_ns: AtomicU64::new(0),
            opens_unix_ns: AtomicU64::new(NEVER),
            closes_unix_ns: AtomicU64::new(NEVER),
        }
    }

    /// While anyone listens, a process's first call starts its collector, which opens the window when its time or a
    /// command comes.
    pub fn listen(&self, listener: Listener, on: bool) {
        let (listeners, bit) = (&self.listeners, listener as u8);
        _ = if on { listeners.fetch_or(bit, Ordering::Relaxed) } else { listeners.fetch_and(!bit, Ordering::Relaxed) };
    }

    pub fn has_listener(&self, listener: Listener) -> bool {
        self.listeners.load(Ordering::Relaxed) & listener as u8 != 0
    }
}

/// Who has asked for a recording.
#[derive(Clone, Copy)]
pub(crate) enum Listener {
    Environment = 1,
    Program = 2,
}

/// What a budget asks of an active recording.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Rest {
    #[default]
    Awake,
    Resting,
    /// The window is still closed, but operators and modules are followed.
    LeadingIn,
}

/// The times between the windows of one process.
#[derive(Default)]
pub(crate) struct Pauses {
    closed_ns: Option<u64>,
    pub unlogged: Vec<Span>,
}

impl Pauses {
    fn end(&mut self, now_ns: u64) {
        let pause = self.closed_ns.take().map(|start_ns| Span::Pause { start_ns, duration_ns: now_ns - start_ns });
        self.unlogged.extend(pause);
    }
}

impl Recorder {
    /// After a yes, the window's other fields are those of this opening, even on a processor that reorders loads.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.window.is_open.load(Ordering::Acquire)
    }

    pub fn is_open_or_due(&self) -> bool {
        let Window { opens_unix_ns, closes_unix_ns, .. } = &self.window;
        self.is_open()
            || (opens_unix_ns.load(Ordering::SeqCst) != NEVER && unix_ns() < closes_unix_ns.load(Ordering::SeqCst))
    }

    /// Whether anyone has asked for a recording, which may begin later.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.window.listeners.load(Ordering::Relaxed) != 0
    }

    pub(crate) fn opened_ns(&self) -> u64 {
        self.window.opened_ns.load(Ordering::Relaxed)
    }

    pub fn is_active(&self) -> bool {
        self.window.active_since_ns.load(Ordering::SeqCst) != 0
    }

    /// Returns since when the recording has been active, or 0, and when it was last stopped.
    pub(crate) fn activity_ns(&self) -> (u64, u64) {
        (self.window.active_since_ns.load(Ordering::SeqCst), self.window.stopped_ns.load(Ordering::SeqCst))
    }

    /// Whether the recording was last started with `--overhead`.
    #[inline]
    pub fn has_budget(&self) -> bool {
        self.window.has_budget.load(Ordering::Relaxed)
    }

    pub(crate) fn is_resting(&self) -> bool {
        self.process().rest.load() == Rest::Resting
    }

    #[inline]
    pub(crate) fn is_leading_in(&self) -> bool {
        self.has_budget() && self.process().rest.load() == Rest::LeadingIn
    }

    /// Returns the time in which operators count. With a budget they are cut to the window, so that each moment has the
    /// same chance to be counted, whatever the length of its operator.
    pub(crate) fn counted_ns(&self) -> Range<u64> {
        let Window { opened_ns, closed_ns, .. } = &self.window;
        if self.has_budget() { opened_ns.load(Ordering::SeqCst)..closed_ns.load(Ordering::SeqCst) } else { 0..NEVER }
    }

    /// It does nothing if the user has stopped the recording that began at `active_since_ns`.
    pub(crate) fn rest(&'static self, rest: Rest, active_since_ns: u64) {
        let Some(_switching) = lock_within(&self.process().switching, SWITCH_TIMEOUT) else { return };
        if self.activity_ns().0 == active_since_ns {
            // A child would find a framework's locks held, or the window open and its callbacks gone.
            fork::guarded(|| {
                self.process().rest.store(rest);
                if self.is_open() != (rest == Rest::Awake) {
                    self.switch(rest == Rest::Awake, monotonic_ns());
                }
                self.sources.iter().for_each(|source| source.on_following());
            });
        }
    }

    pub fn has_been_open(&self) -> bool {
        self.opened_ns() != 0
    }

    /// Whether there is a recording, and it has all that happened from `start_ns` until now.
    #[inline]
    pub(crate) fn has_covered(&'static self, start_ns: u64) -> bool {
        self.is_open() && start_ns >= self.window.unbroken_since_ns.load(Ordering::Relaxed) && self.started().is_some()
    }

    /// Whether a hook has nothing at all to do. It cannot panic, and leaves `errno` alone.
    #[inline]
    pub fn is_asleep(&'static self) -> bool {
        !self.is_open() && (!self.is_armed() || self.started().is_some())
    }

    /// Whether to record a call that is being made now.
    #[inline]
    pub fn admits_call(&'static self) -> bool {
        if self.is_armed() {
            self.ensure_started();
        }
        self.is_open()
    }

    /// Call it when a device is first used, so that `aiflame start` can reach a server before its first request.
    pub fn listen_for_start(&'static self) {
        _ = !self.is_open_or_due() && self.admits_call();
    }

    /// Plans a window from the options' delay and duration.
    pub(crate) fn schedule(&self, start_unix_ns: u64) {
        let options = &self.settings().options;
        let opens_unix_ns = start_unix_ns + options.delay.as_nanos() as u64;
        let closes_unix_ns = options.duration.map_or(NEVER, |duration| opens_unix_ns + duration.as_nanos() as u64);
        self.window.closes_unix_ns.store(closes_unix_ns, Ordering::SeqCst);
        self.window.opens_unix_ns.store(if options.delay.is_zero() { 0 } else { opens_unix_ns }, Ordering::SeqCst);
    }

    /// Opens the window after the options' delay. It does nothing to a recording that is active already.
    pub fn start_window(&'static self) {
        if !self.is_active() {
            self.schedule(unix_ns());
            self.follow_schedule();
        }
    }

    pub fn stop_window(&'static self) {
        self.window.opens_unix_ns.store(NEVER, Ordering::SeqCst);
        self.follow_schedule();
    }

    /// For a source whose runtime has only now come up. `join` learns whether the window is open, which does not change
    /// meanwhile. It must make the runtime known to [`crate::Source::set_recording`], and switch it on if so.
    pub fn join_window(&'static self, join: impl FnOnce(bool)) {
        self.follow_schedule();
        // The caller may hold the loader's lock, for which another source's runtime is waiting.
        let _switching = lock_within(&self.process().switching, SWITCH_TIMEOUT);
        join(self.is_open());
    }

    pub(crate) fn follow_schedule(&'static self) {
        let (window, process) = (&self.window, self.process());
        let Some(_switching) = lock_within(&process.switching, SWITCH_TIMEOUT) else { return };
        let planned = window.opens_unix_ns.load(Ordering::SeqCst)..window.closes_unix_ns.load(Ordering::SeqCst);
        let (is_wanted, now_ns) = (planned.contains(&unix_ns()), monotonic_ns());
        if is_wanted == self.is_active() {
            // A child that was forked between two windows has a budget of its own.
            if is_wanted && !self.is_open() && process.rest.load() == Rest::Awake {
                self.switch(true, now_ns);
            }
            return;
        }
        if is_wanted {
            let has_budget = self.settings().options.overhead.is_some();
            window.has_budget.store(has_budget, Ordering::Relaxed);
            BULLETIN.has_budget.store(has_budget.into(), Ordering::SeqCst);
        } else {
            window.stopped_ns.store(now_ns, Ordering::SeqCst);
        }
        process.rest.store(Rest::Awake);
        for word in [&window.active_since_ns, &BULLETIN.opened_ns] {
            word.store(if is_wanted { now_ns } else { 0 }, Ordering::SeqCst);
        }
        self.switch(is_wanted, now_ns);
    }

    /// The window opens before the sources do and closes after them, so that each of their reports has its call.
    fn switch(&'static self, on: bool, now_ns: u64) {
        let (window, process) = (&self.window, self.process());
        if on {
            let options = &self.settings().options;
            let selected = self.sources.iter().rfold(0, |bits, &source| bits << 1 | u32::from(options.selects(source)));
            window.selected.store(selected, Ordering::Relaxed);
            window.closed_ns.store(NEVER, Ordering::SeqCst);
            window.opened_ns.store(now_ns, Ordering::SeqCst);
            window.unbroken_since_ns.store(if self.started().is_some() { now_ns } else { 0 }, Ordering::Relaxed);
            lock(&process.pauses).end(now_ns);
            process.is_sealed.store(false, Ordering::SeqCst);
            window.is_open.store(true, Ordering::SeqCst);
        }
        self.sources.iter().for_each(|source| source.set_recording(on));
        if !on && window.is_open.swap(false, Ordering::SeqCst) {
            let closed_ns = monotonic_ns();
            window.closed_ns.store(closed_ns, Ordering::SeqCst);
            lock(&process.pauses).closed_ns = Some(closed_ns);
        }
    }
}
