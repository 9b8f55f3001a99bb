//! Records Huawei's Ascend NPUs, by interposing the functions of CANN's libraries.

mod aclnn;
mod activity;
mod api;
mod attach;
mod buffers;
mod client_hooks;
mod clock;
mod collective_hooks;
mod copy_hooks;
mod devices;
mod doctor;
mod events;
mod kernels;
mod launch_hooks;
mod memory_hooks;
mod model_hooks;
mod models;
mod mspti;
mod runs;
mod stream_hooks;
mod streams;
mod submit;
mod task_queue;
mod tracer;

use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};

use arc_swap::ArcSwapOption;
use format::records::OperatorId;
use guest::fork::PerProcess;
use guest::loader::LoadedModule;
use hooks::interposer::Interposer;
use probe::Probe;
use recorder::options::{Declaration, one_of};
use recorder::reports::Reports;
use recorder::{RecorderHandle, Source};
use rustc_hash::FxHashSet;

pub static SOURCE: Ascend = Ascend {
    recorder: OnceLock::new(),
    interposer: Interposer::new("Ascend", attach::LIBRARY_NAME),
    attached_biases: Mutex::new(Vec::new()),
    operators_by_stub: [const { OnceLock::new() }; _],
    stubs_taken: Mutex::new(0),
    hooked_tasks: ArcSwapOption::const_empty(),
    chip_name: OnceLock::new(),
    has_captured: AtomicBool::new(false),
    mspti: OnceLock::new(),
    is_mspti_taken: AtomicBool::new(false),
    next_correlation: AtomicU32::new(0),
    process: PerProcess::new(),
};

pub struct Ascend {
    recorder: OnceLock<RecorderHandle>,
    interposer: Interposer,
    /// Our constructor can run before a library's, and we then hear of that library twice.
    attached_biases: Mutex<Vec<u64>>,
    operators_by_stub: [OnceLock<&'static aclnn::Operator>; aclnn::STUBS],
    stubs_taken: Mutex<usize>,
    /// The task names of the aclnn operators. It has no lock, which a data loader's forked worker could inherit held.
    hooked_tasks: ArcSwapOption<FxHashSet<task_queue::TaskName>>,
    chip_name: OnceLock<String>,
    /// A graph capture has begun at some time, and any stream may have joined it.
    has_captured: AtomicBool,
    mspti: OnceLock<mspti::Mspti>,
    /// Another profiler has taken MSPTI, or we have in this process or its parent.
    is_mspti_taken: AtomicBool,
    next_correlation: AtomicU32,
    process: PerProcess<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    streams: streams::Streams,
    kernels: kernels::Kernels,
    models: Mutex<models::Models>,
    event_pools: Mutex<Vec<Arc<events::Pool>>>,
    memory: Mutex<memory_hooks::Blocks>,
    task_queue: task_queue::TaskQueue,
    tracer: tracer::Tracer,
    tags: mspti::Tags<activity::Owner>,
    buffers: Mutex<buffers::Buffers>,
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

#[inline]
fn process() -> &'static ProcessState {
    SOURCE.process.get()
}

#[inline]
fn tracer() -> &'static tracer::Tracer {
    &process().tracer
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
        self.interposer.complain_if_missed(api::runtime_avma().is_some());
    }

    fn on_library(&'static self, library: &LoadedModule) {
        attach::on_library_init(library);
    }

    fn on_operator(&'static self, name: &[u8], operator: OperatorId, parent: Option<OperatorId>) {
        task_queue::on_operator(name, operator, parent);
    }

    fn set_recording(&'static self, on: bool) {
        self.process.existing().inspect(|process| process.tracer.set_tracing(on));
    }

    fn poll(&'static self, reports: &mut Reports, is_urgent: bool) {
        self.process.existing().inspect(|process| process.tracer.poll(reports, is_urgent));
    }

    fn shut_down(&'static self) {
        self.process.existing().and_then(|process| process.tracer.leave());
    }
}
