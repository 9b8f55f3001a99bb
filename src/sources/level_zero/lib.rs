//! Level Zero. We replace its loader's exports, so we see programs that link them and programs that look them up.

mod api;
mod append_hooks;
mod attach;
mod clock;
mod copies;
mod devices;
pub mod doctor;
mod event_hooks;
mod event_pool;
mod events;
mod graphs;
mod kernels;
mod list_hooks;
mod lists;
mod modules;
mod queues;
mod submit;
mod timing;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use guest::fork::PerProcess;
use guest::loader::LoadedModule;
use hooks::handle_map::{HandleMap, Slots};
use hooks::interposer::Interposer;
use probe::Probe;
use recorder::reports::Reports;
use recorder::{RecorderHandle, Source};
use rustc_hash::FxHashMap;

use self::api::Handle;

pub static SOURCE: LevelZero = LevelZero {
    recorder: OnceLock::new(),
    interposer: Interposer::new("Level Zero", attach::LOADER_PREFIX),
    is_attached: AtomicBool::new(false),
    is_any_capture_active: AtomicBool::new(false),
    capture_query_avma: OnceLock::new(),
    last_unload_ns: AtomicU64::new(0),
    process: PerProcess::new(),
};

pub struct LevelZero {
    recorder: OnceLock<RecorderHandle>,
    interposer: Interposer,
    is_attached: AtomicBool,
    is_any_capture_active: AtomicBool,
    /// Drivers had graphs as an extension before the loader knew of them. This function of it says if a list captures.
    capture_query_avma: OnceLock<Option<u64>>,
    /// This is when the program last destroyed a module whose code we had fetched.
    last_unload_ns: AtomicU64,
    process: PerProcess<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    cards: eu_stall::Cards,
    devices: Mutex<FxHashMap<Handle, &'static devices::Device>>,
    /// The key is a context and a device.
    event_pools: Mutex<FxHashMap<(Handle, Handle), &'static event_pool::EventPool>>,
    events: Slots<Mutex<events::State>>,
    graphs: Mutex<graphs::Graphs>,
    images: HandleMap<copies::ImageSize>,
    kernels: kernels::Kernels,
    lists: Slots<Mutex<Option<lists::List>>>,
    program_pools: Mutex<FxHashMap<Handle, event_hooks::Pool>>,
    queues: HandleMap<queues::Queue>,
}

#[inline]
fn process() -> &'static ProcessState {
    SOURCE.process.get()
}

#[inline]
fn recorder() -> RecorderHandle {
    *SOURCE.recorder.get().expect("`install` stores the recorder before it puts any hook in place")
}

impl Source for LevelZero {
    fn name(&self) -> &'static str {
        "level-zero"
    }

    fn probe(&self) -> Option<Probe> {
        Some(doctor::PROBE)
    }

    fn install(&'static self, recorder: RecorderHandle) {
        self.recorder.get_or_init(|| recorder);
        if recorder.is_selected() {
            attach::arm();
        }
    }

    fn install_late(&'static self) {
        self.interposer.complain_if_missed(self.is_attached.load(Ordering::Relaxed));
    }

    fn on_library(&'static self, library: &LoadedModule) {
        attach::on_library(library);
    }

    fn set_recording(&'static self, on: bool) {
        self.process.existing().inspect(|process| process.cards.set_recording(on));
    }

    fn poll(&'static self, reports: &mut Reports, is_urgent: bool) {
        self.process.existing().inspect(|process| process.cards.poll(reports, is_urgent));
    }
}
