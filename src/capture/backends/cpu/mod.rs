//! The processor as a device: a framework's operators are its kernels.

mod generated;
mod onednn;

use std::path::Path;
use std::sync::OnceLock;

use crossbeam::atomic::AtomicCell;

pub use self::generated::watch_generated_kernel;
pub use self::onednn::watch_jit;
use crate::recorder::operators::Role;
use crate::recorder::options::{Backend, Options, PyTorch};
use crate::recorder::{Recorder, uses_device, window};
use format::records::{Device, Stream, StreamId};
use guest::fork::PerProcess;
use guest::loader::LoadedModule;

/// A driver's file, and where desktops have that too, the library by which PyTorch would use it.
const ACCELERATORS: [(&str, Option<&str>); 5] = [
    ("/dev/nvidiactl", None),
    ("/usr/lib/wsl/lib/libcuda.so.1", None),
    ("/dev/davinci_manager", None),
    ("/dev/kfd", Some("libtorch_hip")),
    ("/dev/dri", Some("libtorch_xpu")),
];

static HAS_ACCELERATOR: AtomicCell<bool> = AtomicCell::new(false);
static MODE: AtomicCell<Mode> = AtomicCell::new(Mode::Off);

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Off,
    UntilDeviceUse,
    Forced,
}

pub fn configure(options: &Options) {
    MODE.store(match options.backends.contains(&Backend::Cpu) && options.pytorch != PyTorch::Off {
        true if options.backends_were_named => Mode::Forced,
        true if !HAS_ACCELERATOR.load() => Mode::UntilDeviceUse,
        _ => Mode::Off,
    });
}

/// Once the framework's libraries are loaded, and on a thread of the program's, which may be changing its
/// environment at other times.
pub fn look_for_accelerator() {
    let is_hidden = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|list| list.is_empty() || list == "-1");
    let is_usable = |&(driver, library): &(&str, Option<&str>)| {
        Path::new(driver).exists()
            && library.is_none_or(|library| LoadedModule::with_file_name_prefix(library).is_some())
    };
    HAS_ACCELERATOR.store(!is_hidden && ACCELERATORS.iter().any(is_usable));
}

#[inline]
pub fn is_on() -> bool {
    match MODE.load() {
        Mode::Off => false,
        Mode::UntilDeviceUse => !uses_device(),
        Mode::Forced => true,
    }
}

/// For an operator that begins now. `None` while nothing is being recorded.
#[inline(always)]
pub fn role() -> Option<Role> {
    if is_on() {
        window::admits_call().then(|| Role::Kernel(stream()))
    } else {
        window::is_open().then(|| if Recorder::started().is_some() { Role::Host } else { Role::Unreported })
    }
}

#[inline]
fn stream() -> StreamId {
    static STREAM: PerProcess<OnceLock<StreamId>> = PerProcess::new();
    *STREAM.get().get_or_init(|| {
        let recorder = Recorder::get();
        recorder.define(Stream { device: recorder.define(Device { ordinal: 0, name: "cpu".into() }), ordinal: 0 })
    })
}
