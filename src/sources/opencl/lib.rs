//! OpenCL, as a layer of the ICD loader: that sees every call, however the program found the loader.

mod api;
mod attach;
mod devices;
mod doctor;
mod enqueue;
mod jit;
mod layer;
mod line_tables;
mod other_layers;
mod programs;
mod queues;
mod references;

use std::sync::OnceLock;

use self::attach::LAYERS_VARIABLE;
use eu_stall::Cards;
use guest::fork::PerProcess;
use probe::Probe;
use recorder::options::{Declaration, one_of};
use recorder::reports::Reports;
use recorder::{LEFT_OUT_AT_LOAD, RecorderHandle, Source};
use std::ffi::OsString;
use std::path::Path;

const USED_BEFORE_US: &str = "the program used it before aiflame was loaded, or its loader has no layers (ocl-icd has from \
    2.3 on). Link, preload or import aiflame first";

pub static SOURCE: OpenCl = OpenCl { recorder: OnceLock::new(), cards: PerProcess::new() };

pub struct OpenCl {
    recorder: OnceLock<RecorderHandle>,
    cards: PerProcess<Cards>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum KernelLines {
    /// Kernels get line tables only where those leave the code as fast as it was.
    #[default]
    Auto,
    On,
    Off,
}

#[inline]
fn recorder() -> RecorderHandle {
    *SOURCE.recorder.get().expect("a source is installed before its hooks are")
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
            attach::arm();
        }
    }

    fn missed(&self) -> Option<&'static str> {
        if recorder().was_selected_at_load() {
            attach::was_missed().then_some(USED_BEFORE_US)
        } else {
            Some(LEFT_OUT_AT_LOAD)
        }
    }

    fn set_recording(&'static self, on: bool) {
        self.cards.existing().inspect(|cards| cards.set_recording(on));
    }

    fn poll(&'static self, reports: &mut Reports, is_urgent: bool) {
        self.cards.existing().inspect(|cards| cards.poll(reports, is_urgent));
    }
}
