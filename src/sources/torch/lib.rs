//! Records PyTorch's operators, ranges, steps and memory, without linking to it.

mod accelerator;
mod annotations;
mod api;
mod attach;
mod backward;
mod doctor;
mod dynamo_hooks;
pub mod inductor;
mod inductor_hooks;
mod input_lists;
mod inputs;
mod interfaces;
mod lookup;
mod memory;
mod modules;
mod observer;
mod onednn;
mod process_group_hooks;
mod process_groups;
mod self_test;
mod strings;
mod switch;
mod tensor_layout;
mod tensor_sizes;
mod value;

use std::ffi::CString;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use format::records::{GeneratedCall, NameId};
use guest::fork::PerProcess;
use guest::loader::{Library, LoadedModule};
use probe::Probe;
use recorder::options::{Declaration, one_of};
use recorder::{FileWork, RecorderHandle, Source};

use crate::interfaces::Interfaces;

pub static SOURCE: Torch = Torch {
    recorder: OnceLock::new(),
    core: OnceLock::new(),
    is_attaching: AtomicBool::new(false),
    redirected_libraries: AtomicUsize::new(0),
    interfaces: OnceLock::new(),
    is_enabled: AtomicBool::new(true),
    real_execute: OnceLock::new(),
    real_allocator: OnceLock::new(),
    real_report: OnceLock::new(),
    real_register: OnceLock::new(),
    group_api: OnceLock::new(),
    interpreter: OnceLock::new(),
    dynamo: dynamo_hooks::Dynamo::new(),
    own_path: OnceLock::new(),
    process: PerProcess::new(),
};

pub struct Torch {
    recorder: OnceLock<RecorderHandle>,
    core: OnceLock<Library>,
    is_attaching: AtomicBool,
    redirected_libraries: AtomicUsize,
    /// It holds `None` if PyTorch has failed the self-test.
    interfaces: OnceLock<Option<Interfaces>>,
    /// It is false in a recording that was started with `pytorch` off.
    is_enabled: AtomicBool,
    real_execute: OnceLock<backward::Execute>,
    real_allocator: OnceLock<memory::Allocator>,
    real_report: OnceLock<memory::Report>,
    real_register: OnceLock<process_group_hooks::Register>,
    group_api: OnceLock<Result<process_group_hooks::Api, lookup::Obstacle>>,
    interpreter: OnceLock<inductor_hooks::Interpreter>,
    dynamo: dynamo_hooks::Dynamo,
    /// oneDNN is told to load this library as its profiler.
    own_path: OnceLock<CString>,
    process: PerProcess<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    ranges: Mutex<annotations::Ranges>,
    passes: backward::Passes,
    host_blocks: memory::HostBlocks,
    groups: process_groups::Groups,
    python_files_seen: AtomicUsize,
    /// Its lock is held while the callbacks for operators change.
    is_exiting: Mutex<bool>,
}

/// The value of `--pytorch`.
#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    On,
    Off,
    Shapes,
}

fn mode() -> Mode {
    recorder().settings().options.get()
}

#[inline]
fn recorder() -> RecorderHandle {
    *SOURCE.recorder.get().expect("a source is installed before its hooks are")
}

#[inline]
fn interfaces() -> Option<&'static Interfaces> {
    SOURCE.interfaces.get()?.as_ref()
}

#[inline]
fn process() -> &'static ProcessState {
    SOURCE.process.get()
}

impl Source for Torch {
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
                let choices = [("on", Mode::On), ("off", Mode::Off), ("shapes", Mode::Shapes)];
                one_of(value, &choices).map(|choice| options.set(choice))
            },
        }]
    }

    fn install(&'static self, recorder: RecorderHandle) {
        self.recorder.get_or_init(|| recorder);
    }

    fn install_late(&'static self) {
        attach::attach();
        modules::watch();
    }

    fn on_library(&'static self, library: &LoadedModule) {
        attach::on_library(library);
    }

    fn has_kernels_in(&self, file_name: &str) -> bool {
        file_name.starts_with("libtorch_cpu") || text::is_inductor_output(file_name)
    }

    fn generated_calls(&self, file: NameId, path: &str) -> Vec<GeneratedCall> {
        let source = text::is_inductor_output(path).then(|| inductor::read(path).0);
        inductor::calls(file, &source.unwrap_or_default()).collect()
    }

    fn set_recording(&'static self, on: bool) {
        switch::set_recording(on);
    }

    fn on_following(&'static self) {
        switch::follow_recorder();
        // It may wait for the loader's lock, and only a thread that runs Python can put the hook in place.
        if !guest::threads::is_ours() {
            modules::watch();
        }
    }

    fn file_work(&'static self, _is_asleep: bool) -> Option<FileWork> {
        let (recorder, seen) = interfaces().map(|_| (recorder(), &process().python_files_seen))?;
        let mut files = recorder.python_files(seen.load(Ordering::Relaxed));
        seen.fetch_add(files.len(), Ordering::Relaxed);
        files.retain(|(_, path)| text::is_inductor_output(path));
        (!files.is_empty()).then_some(())?;
        Some(Box::new(move || {
            files.iter().for_each(|(file, path)| inductor::define_calls(*file, path, &recorder));
            Default::default()
        }))
    }
}
