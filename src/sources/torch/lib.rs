//! What PyTorch knows of a launch: its operators, ranges, steps and memory. Nothing is linked.

mod accelerator;
mod annotations;
mod api;
mod attach;
mod backward;
mod doctor;
mod generated;
pub mod inductor;
mod inputs;
mod interfaces;
mod lookup;
mod memory;
mod observer;
mod onednn;
mod process_group_hooks;
mod process_groups;
mod self_test;
mod strings;
mod switch;
mod tensor_sizes;

use std::sync::OnceLock;

use self::interfaces::{TORCH, Torch, torch};
use guest::loader::LoadedModule;
use probe::Probe;
use recorder::options::{Declaration, one_of};
use recorder::{FileWork, RecorderHandle, Source};

pub static SOURCE: TorchSource = TorchSource { recorder: OnceLock::new() };

pub struct TorchSource {
    recorder: OnceLock<RecorderHandle>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum PyTorch {
    #[default]
    On,
    Off,
    Shapes,
}

fn option() -> PyTorch {
    recorder().settings().options.get()
}

#[inline]
fn recorder() -> RecorderHandle {
    *SOURCE.recorder.get().expect("a source is installed before its hooks are")
}

impl Source for TorchSource {
    fn name(&self) -> &'static str {
        "torch"
    }

    fn probe(&self) -> Option<Probe> {
        Some(doctor::PROBE)
    }

    fn is_backend(&self) -> bool {
        false
    }

    fn options(&self) -> &'static [Declaration] {
        &[Declaration {
            flag: "pytorch",
            variable: "AIFLAME_PYTORCH",
            value_name: "WHAT",
            help: "PyTorch's operators, ranges, steps and memory: on, off, or shapes to add operators' inputs [default: on]",
            set: |options, value| {
                let choices = [("on", PyTorch::On), ("off", PyTorch::Off), ("shapes", PyTorch::Shapes)];
                one_of(value, &choices).map(|choice| options.set(choice))
            },
        }]
    }

    fn install(&'static self, recorder: RecorderHandle) {
        self.recorder.get_or_init(|| recorder);
    }

    fn install_late(&'static self) {
        attach::attach();
    }

    fn on_library(&'static self, library: &LoadedModule) {
        attach::on_library_init(library);
    }

    fn set_recording(&'static self, on: bool) {
        switch::set_recording(on);
    }

    fn file_work(&'static self, _is_asleep: bool) -> Option<FileWork> {
        torch().and_then(|_| switch::read_generated_python())
    }
}
