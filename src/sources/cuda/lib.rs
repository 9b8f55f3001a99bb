//! CUDA, through CUPTI: the driver loads us during `cuInit`, however the program reaches the driver.

mod activity;
mod api;
mod attach;
mod buffers;
mod callbacks;
mod calls;
mod client_hooks;
mod devices;
mod doctor;
mod graphs;
mod handover;
mod kernels;
pub mod layout;
mod locate;
mod nvtx;
mod permission;
mod replays;
mod sample_buffer;
mod sampling;
mod sampling_session;
mod subscription;
mod tracer;

use std::sync::OnceLock;

use self::tracer::Cuda;
use guest::loader::LoadedModule;
use probe::Probe;
use recorder::options::Declaration;
use recorder::reports::Reports;
use recorder::{LEFT_OUT_AT_LOAD, RecorderHandle, Source};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub static SOURCE: CudaSource = CudaSource { recorder: OnceLock::new() };

pub struct CudaSource {
    recorder: OnceLock<RecorderHandle>,
}

#[derive(Clone, Default, PartialEq)]
struct CuptiPath(Option<PathBuf>);

#[inline]
fn recorder() -> RecorderHandle {
    *SOURCE.recorder.get().expect("a source is installed before its hooks are")
}

impl Source for CudaSource {
    fn name(&self) -> &'static str {
        "cuda"
    }

    fn probe(&self) -> Option<Probe> {
        Some(doctor::PROBE)
    }

    fn options(&self) -> &'static [Declaration] {
        &[Declaration {
            flag: "cupti",
            variable: "AIFLAME_CUPTI",
            value_name: "FILE",
            help: "The libcupti to use [default: the program's own, else one from its wheels or the CUDA toolkit]",
            set: |options, value| {
                let path = std::path::absolute(value).map_err(|_| "expected a file")?;
                options.set(CuptiPath(Some(path)));
                Ok(())
            },
        }]
    }

    fn variables(&self, library: &Path) -> Vec<(&'static str, OsString)> {
        attach::free_injection_variables().map(|variable| (variable, library.into())).collect()
    }

    fn libraries(&self) -> &'static [&'static str] {
        &["libcuda.so"]
    }

    fn obstacle(&self) -> Option<String> {
        attach::rival_injection()
    }

    fn install(&'static self, recorder: RecorderHandle) {
        self.recorder.get_or_init(|| recorder);
        if recorder.is_selected() {
            client_hooks::arm();
        }
    }

    fn install_late(&'static self) {
        attach::join_late();
    }

    fn missed(&self) -> Option<&'static str> {
        (!recorder().was_selected_at_load()).then_some(LEFT_OUT_AT_LOAD)
    }

    fn on_library(&'static self, library: &LoadedModule) {
        client_hooks::on_library_init(library);
    }

    fn set_recording(&'static self, on: bool) {
        Cuda::joined().inspect(|cuda| cuda.set_tracing(on));
    }

    fn poll(&'static self, reports: &mut Reports, is_urgent: bool) {
        Cuda::joined().inspect(|cuda| cuda.collect(reports, is_urgent));
    }

    fn shut_down(&'static self) {
        Cuda::get().inspect(|cuda| cuda.close());
    }
}
