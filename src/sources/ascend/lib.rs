//! Huawei's Ascend, by standing in for the functions of CANN's libraries, as for Level Zero.

mod aclnn;
mod api;
mod attach;
mod clock;
mod collective_hooks;
mod copy_hooks;
mod devices;
mod doctor;
mod events;
mod kernels;
mod launch_hooks;
mod memory;
mod model_hooks;
mod models;
mod mspti;
mod runs;
mod stream_hooks;
mod streams;
mod submit;
mod task_queue;

use std::sync::OnceLock;

use format::records::OperatorId;
use guest::loader::LoadedModule;
use probe::Probe;
use recorder::options::{Declaration, one_of};
use recorder::reports::Reports;
use recorder::{RecorderHandle, Source};

pub static SOURCE: Ascend = Ascend { recorder: OnceLock::new() };

pub struct Ascend {
    recorder: OnceLock<RecorderHandle>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum MsptiUse {
    #[default]
    Auto,
    Off,
}

#[inline]
fn recorder() -> RecorderHandle {
    *SOURCE.recorder.get().expect("a source is installed before its hooks are")
}

impl Source for Ascend {
    fn name(&self) -> &'static str {
        "ascend"
    }

    fn probe(&self) -> Option<Probe> {
        Some(doctor::PROBE)
    }

    fn options(&self) -> &'static [Declaration] {
        &[Declaration {
            flag: "mspti",
            variable: "AIFLAME_MSPTI",
            value_name: "WHEN",
            help: "Time Ascend's kernels with MSPTI: auto for wherever it works, or off to time each call with events [default: auto]",
            set: |options, value| {
                one_of(value, &[("auto", MsptiUse::Auto), ("off", MsptiUse::Off)]).map(|choice| options.set(choice))
            },
        }]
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

    fn on_operator(&'static self, name: &[u8], operator: OperatorId, parent: Option<OperatorId>) {
        task_queue::on_operator(name, operator, parent);
    }

    fn set_recording(&'static self, on: bool) {
        mspti::subscription().inspect(|ours| ours.set_tracing(on));
    }

    fn poll(&'static self, reports: &mut Reports, is_urgent: bool) {
        mspti::subscription().inspect(|ours| ours.collect(reports, is_urgent));
    }

    fn shut_down(&'static self) {
        mspti::leave();
    }
}
