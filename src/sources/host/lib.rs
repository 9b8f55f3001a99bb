//! The processor as a device. It samples the threads that run kernels, and as the `cpu` backend it counts a framework's
//! operators as kernels. A second source runs the host sampler inside the program.

mod code_map;
mod host_code;
mod kernel_sampler;
pub mod perf;
mod sampler_thread;
mod stride;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, OnceLock};

use guest::fork::PerProcess;
use guest::panic_guard::lock;
use guest::threads;
use recorder::{FileWork, Framework, GeneratedCode, OperatorsAsKernels, RecorderHandle, Source};

use self::kernel_sampler::{KernelSampler, Observation, Observations};
pub use self::sampler_thread::SAMPLER;

pub static SOURCE: Host = Host {
    recorder: OnceLock::new(),
    generated: Mutex::new(BTreeMap::new()),
    next_serial: AtomicU64::new(0),
    process: PerProcess::new(),
};

pub struct Host {
    recorder: OnceLock<RecorderHandle>,
    /// The functions that libraries have generated, by their start. A forked child has them too, and is not told again.
    generated: Mutex<BTreeMap<u64, host_code::Generated>>,
    next_serial: AtomicU64,
    process: PerProcess<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    /// Only the I/O thread uses it, because its events are among that thread's descriptors.
    sampler: Mutex<KernelSampler>,
    /// The sampler has yet to take these images of compiled code. The oldest is first.
    images: Mutex<Observations>,
}

impl Source for Host {
    fn name(&self) -> &'static str {
        "cpu"
    }

    fn install(&'static self, recorder: RecorderHandle) {
        self.recorder.get_or_init(|| recorder);
    }

    /// Unless `--backends` names it, the backend is on only where there is no accelerator.
    fn on_framework(&'static self, framework: Framework) {
        let Some(recorder) = self.recorder.get() else { return };
        recorder.count_operators_as_kernels(match framework {
            _ if framework == Framework::Off || !recorder.is_selected() => OperatorsAsKernels::Never,
            _ if recorder.settings().options.named_backends.is_some() => OperatorsAsKernels::Always,
            Framework::OnProcessor => OperatorsAsKernels::UntilDeviceUse,
            _ => OperatorsAsKernels::Never,
        });
    }

    fn on_generated_code(&'static self, code: &GeneratedCode) {
        match *code {
            GeneratedCode::Image { bytes, copied_ns } => {
                lock(&self.process.get().images).push((copied_ns, Observation::Compiled(bytes.into())))
            }
            GeneratedCode::Function { name, ref avma } => host_code::add_generated(name.into(), avma.clone()),
        }
    }

    /// It samples whatever `--backends` says, since other runtimes run kernels on these threads too.
    fn file_work(&'static self, is_asleep: bool) -> Option<FileWork> {
        let recorder = *self.recorder.get().filter(|recorder| recorder.has_host_kernels(is_asleep))?;
        let (ProcessState { sampler, images }, collector_tid) = (self.process.get(), threads::current_tid());
        Some(Box::new(move || {
            let (sampler, images) = (&mut *lock(sampler), std::mem::take(&mut *lock(images)));
            let reports = sampler.drain(images, collector_tid, &recorder);
            if is_asleep {
                sampler.pause();
            }
            recorder.set_sampling_host(!is_asleep, reports.is_steady);
            reports
        }))
    }
}
