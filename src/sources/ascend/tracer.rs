//! Our subscription to MSPTI. While it lasts, CANN's reports reach no other profiler, so we leave when one appears.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use format::remedies::{Remedy, with_remedy};
use guest::panic_guard::{contained, lock_within};
use guest::{exit, log};
use recorder::reports::Reports;

use crate::activity::{Owner, Reader};
use crate::api::{Handle, Status};
use crate::devices::chip_name;
use crate::mspti::{COMMUNICATION, EXTERNAL_ID, KERNEL, Liveness, Mspti, Place, Tag};
use crate::{MsptiUse, SOURCE, attach, buffers, process, recorder};

/// Waits are bounded, because a thread of the program's may hold a runtime lock that the collector is waiting for.
const TIMEOUT: Duration = Duration::from_secs(2);
const COLLECT_INTERVAL: Duration = Duration::from_millis(90);
/// MSPTI notes our id during each launch, so after this many without a record it is not working.
const SILENT_LAUNCHES: u64 = 100;
/// With these, msprof or the user switches on CANN's own profiler.
const RIVAL_VARIABLES: [&str; 2] = ["PROFILER_SAMPLECONFIG", "PROFILING_MODE"];
const BY_EVENTS: &str = "each Ascend call was timed as a whole, between two events, and its kernels are not told apart";
pub const HAS_RIVAL: &str = "the program has another profiler, and MSPTI would take its data";
const NEEDS_PRELOAD: &str = "this release of MSPTI works only if LD_PRELOAD names libmspti.so";
const SILENT: &str = "MSPTI reported nothing of the first kernels, which are counted but not timed";

#[derive(Default)]
pub struct Tracer {
    has_tried: AtomicBool,
    joining: Mutex<()>,
    mspti: OnceLock<&'static Mspti>,
    /// This is set from before tracing is on until after it is off, so that no kernel goes without a tag.
    is_tagging: AtomicBool,
    /// This counts each start and stop of tracing, so it is odd during a session.
    session: AtomicU32,
    is_paused: AtomicBool,
    pub has_collectives: AtomicBool,
    launches: AtomicU64,
    pub liveness: Liveness,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// We subscribe only while tracing, since the runtime and the device report for as long as there is a subscriber.
    subscriber: Option<Handle>,
    has_left: bool,
    reader: Reader,
    ready: Reports,
    read_at: Option<Instant>,
}

impl Tracer {
    /// Returns the number of the tracing session, if one is under way.
    pub fn session(&self) -> Option<u32> {
        Some(self.session.load(Ordering::SeqCst)).filter(|session| session % 2 == 1)
    }

    /// Tags the kernels that this call submits. Returns `None` while MSPTI is not tracing.
    pub fn tag(&self, place: Option<Place>, owner: Owner) -> Option<Tag<Owner>> {
        let mspti = self.mspti.get().filter(|_| self.is_tagging.load(Ordering::SeqCst))?;
        Some(process().tags.begin(mspti, place, owner))
    }

    /// Opens MSPTI when a recording is first wanted, or resumes after [`Self::pause`]. The thread must have a device.
    #[inline]
    pub fn join(&self) {
        if !self.has_tried.load(Ordering::Acquire) && (recorder().is_open_or_due() || recorder().is_armed()) {
            self.join_first();
        } else if self.is_paused.load(Ordering::Relaxed) && self.is_paused.swap(false, Ordering::SeqCst) {
            self.set_tracing(recorder().is_open());
            // The window may have closed meanwhile.
            self.set_tracing(recorder().is_open());
        }
    }

    #[cold]
    fn join_first(&self) {
        let _joining = lock_within(&self.joining, TIMEOUT);
        if self.has_tried.load(Ordering::Acquire) || !recorder().is_selected() {
            return;
        }
        // MSPTI gives no times for the kernels that are queued as it stops, which may be most of a short window's.
        let options = &recorder().settings().options;
        match (options.get::<MsptiUse>() == MsptiUse::Auto && options.overhead.is_none()).then(open) {
            Some(Ok(mspti)) => {
                // The window may switch tracing on as soon as `mspti` is set, so the exit handler comes first.
                exit::before_runtime_teardown(on_exit);
                self.mspti.get_or_init(|| mspti);
                recorder().join_window(|is_open| self.set_tracing(is_open));
            }
            Some(Err(cause)) => note_events(&cause),
            None => log::debug(BY_EVENTS),
        }
        self.has_tried.store(true, Ordering::Release);
    }

    /// Counts a traced launch. It has no place if the call returned only when its work had run.
    pub fn after_launch(&self, place: Option<Place>) {
        // Parts of the runtime are made at its first launch, and our handler has to run before they are destroyed.
        if self.launches.fetch_add(1, Ordering::Relaxed) == 0 {
            exit::before_runtime_teardown(on_exit);
        }
        self.liveness.launched(place);
    }

    /// Takes the records that the driver holds, before a device is closed.
    pub fn pause(&self) {
        if let Some((mspti, mut state)) = self.lock_if_joined() {
            self.switch_off(mspti, &mut state);
            self.is_paused.store(true, Ordering::SeqCst);
        }
    }

    /// Stops using MSPTI for good, so that events time what follows. Returns `None` if we were not using it.
    pub fn leave(&self) -> Option<()> {
        self.lock_if_joined().map(|(mspti, mut state)| self.leave_locked(mspti, &mut state))
    }

    pub fn give_up(&self, cause: &str) {
        self.leave().inspect(|()| recorder().note(&format!("from some point on, {BY_EVENTS}: {cause}")));
    }

    fn lock_if_joined(&self) -> Option<(&'static Mspti, MutexGuard<'_, State>)> {
        Some((*self.mspti.get()?, lock_within(&self.state, TIMEOUT).filter(|state| !state.has_left)?))
    }

    fn switch_on(&self, mspti: &Mspti, state: &mut State) -> Result<(), Status> {
        state.subscriber = Some(mspti.subscribe(buffers::on_request, buffers::on_complete)?);
        self.liveness.restart();
        self.is_tagging.store(true, Ordering::SeqCst);
        [EXTERNAL_ID, KERNEL].into_iter().try_for_each(|kind| mspti.switch(kind, true))?;
        self.has_collectives.store(mspti.switch(COMMUNICATION, true).is_ok(), Ordering::Relaxed);
        self.session.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    fn switch_off(&self, mspti: &Mspti, state: &mut State) {
        let Some(subscriber) = state.subscriber.take() else { return };
        self.session.fetch_add(self.session().is_some().into(), Ordering::SeqCst);
        let collectives = self.has_collectives.load(Ordering::Relaxed).then_some(COMMUNICATION);
        mspti.stop(subscriber, collectives.into_iter().chain([KERNEL, EXTERNAL_ID]));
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
            self.leave_locked(mspti, state);
        }
    }

    /// Makes the driver release the records that it holds, and falls back to events if there are none.
    fn probe(&self, mspti: &Mspti, state: &mut State) {
        self.switch_off(mspti, state);
        if state.reader.has_seen_work_run {
            self.resume(mspti, state);
        } else {
            recorder().note(&format!("from some point on, {BY_EVENTS}: MSPTI does not report from the device"));
            self.leave_locked(mspti, state);
        }
    }

    fn leave_locked(&self, mspti: &Mspti, state: &mut State) {
        self.switch_off(mspti, state);
        state.has_left = true;
    }

    pub fn set_tracing(&self, on: bool) {
        let Some((mspti, mut state)) = self.lock_if_joined() else { return };
        if !on {
            self.switch_off(mspti, &mut state);
        } else if state.subscriber.is_none() && !self.is_paused.load(Ordering::SeqCst) && recorder().is_in_window() {
            self.resume(mspti, &mut state);
        }
    }

    pub fn poll(&self, reports: &mut Reports, is_urgent: bool) {
        let Some((mspti, mut state)) = self.mspti.get().zip(lock_within(&self.state, TIMEOUT)) else { return };
        let state = &mut *state;
        if self.session().is_some() && (is_urgent || state.read_at.is_none_or(|time| time.elapsed() > COLLECT_INTERVAL))
        {
            let launches = self.launches.load(Ordering::Relaxed);
            state.reader.read(mspti, &mut state.ready);
            state.read_at = Some(Instant::now());
            if launches >= SILENT_LAUNCHES && !state.reader.has_seen_a_launch {
                note_events("MSPTI took no note of the first launches");
                self.leave_locked(mspti, state);
            } else if state.reader.has_seen_work_run {
                self.liveness.work_reported();
            } else if !is_urgent && self.liveness.is_suspect() {
                self.probe(mspti, state);
            }
        }
        reports.absorb(std::mem::take(&mut state.ready));
    }
}

fn open() -> Result<&'static Mspti, String> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "false");
    if SOURCE.is_mspti_taken.swap(true, Ordering::SeqCst) || RIVAL_VARIABLES.into_iter().any(is_set) {
        return Err(HAS_RIVAL.into());
    } else if !supports_chip(chip_name()) {
        return Err(format!("MSPTI does not support the {}", chip_name()));
    }
    let mspti = attach::open_mspti()
        .map_err(|cause| format!("MSPTI, a part of CANN's toolkit, could not be opened ({cause})"))?;
    mspti.keep_past_exit();
    mspti.finds_devices().then_some(mspti).ok_or_else(|| NEEDS_PRELOAD.into())
}

/// On any other chip, MSPTI accepts every call and reports nothing. `Ascend910B` without a number is an older chip.
fn supports_chip(name: &str) -> bool {
    name.strip_prefix("Ascend910B").is_some_and(|rest| !rest.is_empty())
        || ["Ascend910_9", "Ascend310B", "Ascend950"].iter().any(|family| name.starts_with(family))
}

fn note_events(cause: &str) {
    recorder().note(&format!("{BY_EVENTS}: {cause}"));
}

/// A forked child inherits this handler, but has not joined MSPTI and does nothing here.
extern "C" fn on_exit() {
    let joined = SOURCE.process.existing().map(|process| &process.tracer).filter(|tracer| tracer.mspti.get().is_some());
    // MSPTI's threads must end even if there is no collector to end them.
    contained(|| joined.filter(|_| !recorder().shut_down_for_exit()).and_then(Tracer::leave));
}
