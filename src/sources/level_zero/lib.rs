//! Level Zero, by standing in for its loader's functions: that sees programs that link them and those that look them up.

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

use eu_stall::Cards;
use guest::fork::PerProcess;
use guest::loader::LoadedModule;
use probe::Probe;
use recorder::reports::Reports;
use recorder::{RecorderHandle, Source};

pub static SOURCE: LevelZero = LevelZero { recorder: OnceLock::new(), cards: PerProcess::new() };

pub struct LevelZero {
    recorder: OnceLock<RecorderHandle>,
    cards: PerProcess<Cards>,
}

#[inline]
fn recorder() -> RecorderHandle {
    *SOURCE.recorder.get().expect("a source is installed before its hooks are")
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
        attach::complain_if_missed();
    }

    fn on_library(&'static self, library: &LoadedModule) {
        attach::on_library_init(library);
    }

    fn set_recording(&'static self, on: bool) {
        self.cards.existing().inspect(|cards| cards.set_recording(on));
    }

    fn poll(&'static self, reports: &mut Reports, is_urgent: bool) {
        self.cards.existing().inspect(|cards| cards.poll(reports, is_urgent));
    }
}
