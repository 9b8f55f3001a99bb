//! Our subscription to MSPTI. While it lasts, CANN's reports reach no other profiler, so it ends when one appears.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use super::super::api::{Handle, Pointer, Status};
use super::super::devices::chip_name;
use super::super::streams::Place;
use super::activity::Reader;
use super::api::{COMMUNICATION, EXTERNAL_ID, KERNEL, Mspti};
use super::buffers;
use super::silence::Silence;
use crate::recorder;
use format::remedies::{Remedy, with_remedy};
use guest::fork::PerProcess;
use guest::panic_guard::{contained, lock_within};
use guest::{exit, log};
use hooks::hooks;
use recorder::reports::Reports;

/// A thread of the program's may hold a lock of the runtime's that the collector is waiting for.
const TIMEOUT: Duration = Duration::from_secs(2);
const COLLECT_INTERVAL: Duration = Duration::from_millis(90);
/// It notes our id during each launch, so after this many without a word it is not working.
const SILENT_LAUNCHES: u64 = 100;
/// By which msprof, or the user, has switched on CANN's own profiler.
const RIVAL_VARIABLES: [&str; 2] = ["PROFILER_SAMPLECONFIG", "PROFILING_MODE"];
const BY_EVENTS: &str = "each Ascend call was timed as a whole, between two events, and its kernels are not told apart";
const HAS_RIVAL: &str = "the program has another profiler, and MSPTI would take its data";
const NEEDS_PRELOAD: &str = "this release of MSPTI works only if LD_PRELOAD names libmspti.so";
const SILENT: &str = "MSPTI reported nothing of the first kernels, which are counted but not timed";

static SUBSCRIPTION: PerProcess<Subscription> = PerProcess::new();
/// By another profiler, or by us in this process or its parent.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct Subscription {
    has_joined_window: AtomicBool,
    has_tried: AtomicBool,
    joining: Mutex<()>,
    mspti: OnceLock<&'static Mspti>,
    /// From before it is switched on until after it is switched off, so that no kernel goes without a tag.
    is_tagging: AtomicBool,
    /// Odd while it is tracing.
    stretch: AtomicU32,
    is_paused: AtomicBool,
    has_collectives: AtomicBool,
    launches: AtomicU64,
    silence: Silence,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Only while it is tracing: the runtime and the device report for as long as there is one.
    subscriber: Option<Handle>,
    has_left: bool,
    reader: Reader,
    ready: Reports,
    read_at: Option<Instant>,
}

pub fn subscription() -> Option<&'static Subscription> {
    SUBSCRIPTION.existing().filter(|ours| ours.has_joined_window.load(Ordering::SeqCst))
}

/// Numbers the present stretch of tracing, if there is one.
pub fn stretch() -> Option<u32> {
    Some(SUBSCRIPTION.existing()?.stretch.load(Ordering::SeqCst)).filter(|stretch| stretch % 2 == 1)
}

pub(super) fn tracing() -> Option<&'static Mspti> {
    SUBSCRIPTION.existing().filter(|ours| ours.is_tagging.load(Ordering::SeqCst))?.mspti.get().copied()
}

pub fn has_collectives() -> bool {
    SUBSCRIPTION.get().has_collectives.load(Ordering::Relaxed)
}

/// Opens MSPTI, the first time that anyone wants a recording, or goes on after a [`pause`]. Only on a thread that has a device.
#[inline]
pub fn join() {
    let is_wanted = || recorder().is_open_or_due() || recorder().is_armed();
    let ours = SUBSCRIPTION.get();
    if !ours.has_tried.load(Ordering::Acquire) && is_wanted() {
        ours.join();
    } else if ours.is_paused.load(Ordering::Relaxed) && ours.is_paused.swap(false, Ordering::SeqCst) {
        ours.set_tracing(recorder().is_open());
        // The window may have closed meanwhile.
        ours.set_tracing(recorder().is_open());
    }
}

/// Without a place, the call returned only when its work had run.
pub fn after_launch(place: Option<Place>) {
    let ours = SUBSCRIPTION.get();
    // Parts of the runtime are made at its first launch, and our handler has to run before they are destroyed.
    if ours.launches.fetch_add(1, Ordering::Relaxed) == 0 {
        exit::before_runtime_teardown(on_exit);
    }
    ours.silence.launched(place);
}

/// The result is for [`after_wait`], if the wait succeeds.
pub fn before_wait(covers: impl FnOnce(Place) -> bool) -> Option<u64> {
    stretch().and_then(|_| SUBSCRIPTION.get().silence.before_wait(covers))
}

pub fn after_wait(covered_launches: u64) {
    SUBSCRIPTION.get().silence.after_wait(covered_launches);
}

/// Takes the records that the driver holds, before a device is closed.
pub fn pause() {
    if let Some((ours, mspti, mut state)) = joined() {
        ours.switch_off(mspti, &mut state);
        ours.is_paused.store(true, Ordering::SeqCst);
    }
}

/// Events time what follows.
pub fn leave() -> Option<()> {
    joined().map(|(ours, mspti, mut state)| ours.leave(mspti, &mut state))
}

pub fn give_up(cause: &str) {
    leave().inspect(|()| recorder().note(&format!("from some point on, {BY_EVENTS}: {cause}")));
}

extern "C" fn on_exit() {
    // Its threads must end, even if nothing was recorded.
    contained(|| SUBSCRIPTION.existing().filter(|_| !recorder().shut_down_for_exit()).and_then(|_| leave()));
}

fn joined() -> Option<(&'static Subscription, &'static Mspti, MutexGuard<'static, State>)> {
    let ours = SUBSCRIPTION.existing()?;
    Some((ours, *ours.mspti.get()?, lock_within(&ours.state, TIMEOUT).filter(|state| !state.has_left)?))
}

fn note_events(cause: &str) {
    recorder().note(&format!("{BY_EVENTS}: {cause}"));
}

/// On any other, it accepts every call and reports nothing. `Ascend910B` without a number is an older chip.
fn knows_chip(name: &str) -> bool {
    name.strip_prefix("Ascend910B").is_some_and(|rest| !rest.is_empty())
        || ["Ascend910_9", "Ascend310B", "Ascend950"].iter().any(|family| name.starts_with(family))
}

impl Subscription {
    #[cold]
    fn join(&'static self) {
        let _joining = lock_within(&self.joining, TIMEOUT);
        let options = &recorder().settings().options;
        if self.has_tried.load(Ordering::Acquire) || !recorder().is_selected() {
            return;
        }
        match (options.get::<crate::MsptiUse>() == crate::MsptiUse::Auto).then(|| self.open()) {
            Some(Ok(())) => {
                exit::before_runtime_teardown(on_exit);
                recorder().join_window(|is_open| {
                    self.has_joined_window.store(true, Ordering::SeqCst);
                    if is_open {
                        self.set_tracing(true);
                    }
                });
            }
            Some(Err(cause)) => note_events(&cause),
            None => log::debug(BY_EVENTS),
        }
        self.has_tried.store(true, Ordering::Release);
    }

    fn open(&self) -> Result<(), String> {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "false");
        if IS_TAKEN.swap(true, Ordering::SeqCst) || RIVAL_VARIABLES.into_iter().any(is_set) {
            return Err(HAS_RIVAL.into());
        } else if !knows_chip(chip_name()) {
            return Err(format!("MSPTI does not support the {}", chip_name()));
        }
        let mspti =
            Mspti::open().map_err(|cause| format!("MSPTI, a part of CANN's toolkit, could not be opened ({cause})"))?;
        mspti.keep_past_exit();
        if !mspti.finds_devices() {
            return Err(NEEDS_PRELOAD.into());
        }
        self.mspti.get_or_init(|| mspti);
        Ok(())
    }

    fn switch_on(&self, mspti: &Mspti, state: &mut State) -> Result<(), Status> {
        state.subscriber = Some(mspti.subscribe(buffers::on_request, buffers::on_complete)?);
        self.silence.restart();
        self.is_tagging.store(true, Ordering::SeqCst);
        [EXTERNAL_ID, KERNEL].into_iter().try_for_each(|kind| mspti.switch(kind, true))?;
        self.has_collectives.store(mspti.switch(COMMUNICATION, true).is_ok(), Ordering::Relaxed);
        self.stretch.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    fn switch_off(&self, mspti: &Mspti, state: &mut State) {
        let Some(subscriber) = state.subscriber.take() else { return };
        self.stretch.fetch_add(stretch().is_some().into(), Ordering::SeqCst);
        mspti.stop(subscriber, has_collectives().then_some(COMMUNICATION).into_iter().chain([KERNEL, EXTERNAL_ID]));
        self.is_tagging.store(false, Ordering::SeqCst);
        state.reader.read(mspti, &mut state.ready);
        // Only now has the driver given up all that it held.
        if self.launches.load(Ordering::Relaxed) > 0 && !state.reader.has_seen_work_run {
            recorder().note(&with_remedy(SILENT, Remedy::TimeByEvents));
        }
    }

    fn resume(&self, mspti: &Mspti, state: &mut State) {
        if let Err(status) = self.switch_on(mspti, state) {
            note_events(&format!("MSPTI refused with error {status}"));
            self.leave(mspti, state);
        }
    }

    /// Makes the driver give up what it holds, and leaves the rest to events if that is nothing.
    fn probe(&self, mspti: &Mspti, state: &mut State) {
        self.switch_off(mspti, state);
        if state.reader.has_seen_work_run {
            self.resume(mspti, state);
        } else {
            recorder().note(&format!("from some point on, {BY_EVENTS}: MSPTI does not report from the device"));
            self.leave(mspti, state);
        }
    }

    fn leave(&self, mspti: &Mspti, state: &mut State) {
        self.switch_off(mspti, state);
        state.has_left = true;
    }

    pub fn set_tracing(&self, on: bool) {
        let Some((_, mspti, mut state)) = joined() else { return };
        if !on {
            self.switch_off(mspti, &mut state);
        } else if state.subscriber.is_none() && !self.is_paused.load(Ordering::SeqCst) && recorder().is_in_window() {
            self.resume(mspti, &mut state);
        }
    }

    pub fn collect(&self, reports: &mut Reports, is_urgent: bool) {
        let Some((mspti, mut state)) = self.mspti.get().zip(lock_within(&self.state, TIMEOUT)) else { return };
        let state = &mut *state;
        if stretch().is_some() && (is_urgent || state.read_at.is_none_or(|time| time.elapsed() > COLLECT_INTERVAL)) {
            let launches = self.launches.load(Ordering::Relaxed);
            state.reader.read(mspti, &mut state.ready);
            state.read_at = Some(Instant::now());
            if launches >= SILENT_LAUNCHES && !state.reader.has_seen_a_launch {
                note_events("MSPTI took no note of the first launches");
                self.leave(mspti, state);
            } else if state.reader.has_seen_work_run {
                self.silence.end();
            } else if !is_urgent && self.silence.is_suspect() {
                self.probe(mspti, state);
            }
        }
        reports.absorb(std::mem::take(&mut state.ready));
    }
}

fn give_way(next: impl FnOnce() -> Status) -> Status {
    IS_TAKEN.store(true, Ordering::SeqCst);
    contained(|| give_up(HAS_RIVAL));
    next()
}

hooks! {
    HOOKS, |next, forward, api|

    fn msptiSubscribe(subscriber: Pointer, callback: Pointer, argument: Pointer) {
        give_way(forward)
    }

    fn msptiActivityRegisterCallbacks(request: Pointer, complete: Pointer) {
        give_way(forward)
    }

    fn msptiActivityEnable(kind: u32) {
        give_way(forward)
    }

    fn aclprofInit(path: Pointer, bytes: usize) {
        give_way(forward)
    }

    fn aclprofModelSubscribe(model: u32, options: Pointer) {
        give_way(forward)
    }
}
