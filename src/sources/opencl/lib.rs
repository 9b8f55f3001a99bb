//! OpenCL. We are a layer of the ICD loader, and a layer sees every call, however the program found the loader.

mod api;
mod attach;
mod devices;
mod doctor;
mod enqueue_hooks;
mod jit;
mod kernels;
mod layer;
mod line_tables;
mod other_layers;
mod queues;
mod references;
mod submit;

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, OnceLock};

use guest::fork::PerProcess;
use hooks::handle_map::HandleMap;
use indexmap::IndexSet;
use probe::Probe;
use recorder::options::{Declaration, one_of};
use recorder::reports::Reports;
use recorder::{LEFT_OUT_AT_LOAD, RecorderHandle, Source};

use self::api::Handle;
use self::attach::LAYERS_VARIABLE;

const USED_BEFORE_US: &str = "the program used it before aiflame was loaded, or its loader has no layers (ocl-icd has from \
    2.3 on). Link, preload or import aiflame first";

pub static SOURCE: OpenCl = OpenCl {
    recorder: OnceLock::new(),
    layers: OnceLock::new(),
    has_joined: AtomicBool::new(false),
    has_released_queues: AtomicBool::new(false),
    process: PerProcess::new(),
};

pub struct OpenCl {
    recorder: OnceLock<RecorderHandle>,
    /// The value of `OPENCL_LAYERS` after we had put ourselves in it.
    layers: OnceLock<OsString>,
    has_joined: AtomicBool,
    /// It lets `clReleaseEvent` skip the lock on [`references::References`].
    has_released_queues: AtomicBool,
    process: PerProcess<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    cards: eu_stall::Cards,
    /// Maps each command buffer to the first of the queues that it was recorded for.
    command_buffer_queues: HandleMap<Handle>,
    devices: Mutex<IndexSet<Handle>>,
    intel_jit_list: OnceLock<Option<jit::JitList>>,
    kernels: kernels::Kernels,
    queues: HandleMap<queues::Queue>,
    /// The layers that we have redirected a call to since a loader last began to initialise its layers.
    redirected_layers: Mutex<Vec<u64>>,
    references: references::References,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum KernelLines {
    /// Kernels get line tables only where those leave the code as fast as it was.
    #[default]
    Auto,
    On,
    Off,
}

/// A loader can put our hooks in its chain before our constructor has installed the source, as when an earlier
/// constructor has started a thread. Each list of hooks that uses [`recorder`] only forwards calls while this holds.
#[inline]
fn is_uninstalled() -> bool {
    SOURCE.recorder.get().is_none()
}

#[inline]
fn recorder() -> RecorderHandle {
    *SOURCE.recorder.get().expect("hooks only forward calls until the source is installed")
}

#[inline]
fn process() -> &'static ProcessState {
    SOURCE.process.get()
}

impl Source for OpenCl {
    fn name(&self) -> &'static str {
        "opencl"
    }

    fn probe(&self) -> Option<Probe> {
        Some(doctor::PROBE)
    }

    fn options(&self) -> &'static [Declaration] {
        &[Declaration {
            flag: "kernel-lines",
            variable: "AIFLAME_KERNEL_LINES",
            value_name: "WHEN",
            help: "Build kernels with line tables: on, off, or auto for only where that costs no speed [default: auto]",
            set: |options, value| {
                let choices = [("auto", KernelLines::Auto), ("on", KernelLines::On), ("off", KernelLines::Off)];
                one_of(value, &choices).map(|choice| options.set(choice))
            },
        }]
    }

    fn variables(&self, library: &Path) -> Vec<(&'static str, OsString)> {
        vec![(LAYERS_VARIABLE, attach::with_layer_first(library, std::env::var_os(LAYERS_VARIABLE).as_deref()))]
    }

    fn libraries(&self) -> &'static [&'static str] {
        &["libOpenCL"]
    }

    fn install(&'static self, recorder: RecorderHandle) {
        self.recorder.get_or_init(|| recorder);
        if recorder.is_selected() {
            std::env::var_os(LAYERS_VARIABLE).map(|layers| self.layers.set(layers));
        }
    }

    fn missed(&self) -> Option<&'static str> {
        if self.recorder.get()?.was_selected_at_load() {
            attach::was_missed().then_some(USED_BEFORE_US)
        } else {
            Some(LEFT_OUT_AT_LOAD)
        }
    }

    fn set_recording(&'static self, on: bool) {
        self.process.existing().inspect(|process| process.cards.set_recording(on));
    }

    fn poll(&'static self, reports: &mut Reports, is_urgent: bool) {
        self.process.existing().inspect(|process| process.cards.poll(reports, is_urgent));
    }
}
