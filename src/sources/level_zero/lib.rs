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

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use guest::fork::PerProcess;
use guest::loader::LoadedModule;
use probe::Probe;
use recorder::reports::Reports;
use recorder::{RecorderHandle, Source};

pub static SOURCE: LevelZero = LevelZero {
    recorder: OnceLock::new(),
    attachment: attach::Attachment::new(),
    capture: graphs::CaptureState::new(),
    last_unload_ns: AtomicU64::new(0),
    process: PerProcess::new(),
};

pub struct LevelZero {
    recorder: OnceLock<RecorderHandle>,
    attachment: attach::Attachment,
    capture: graphs::CaptureState,
    /// This is when the program last destroyed a module whose code we had fetched.
    last_unload_ns: AtomicU64,
    process: PerProcess<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    cards: eu_stall::Cards,
    devices: devices::Devices,
    event_pools: event_pool::EventPools,
    events: events::Events,
    graphs: graphs::Graphs,
    images: copies::Images,
    kernels: kernels::Kernels,
    lists: lists::Lists,
    program_pools: event_hooks::ProgramPools,
    queues: queues::Queues,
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
            self.attachment.arm();
        }
    }

    fn install_late(&'static self) {
        self.attachment.complain_if_missed();
    }

    fn on_library(&'static self, library: &LoadedModule) {
        self.attachment.on_library(library);
    }

    fn set_recording(&'static self, on: bool) {
        self.process.existing().inspect(|process| process.cards.set_recording(on));
    }

    fn poll(&'static self, reports: &mut Reports, is_urgent: bool) {
        self.process.existing().inspect(|process| process.cards.poll(reports, is_urgent));
    }
}
