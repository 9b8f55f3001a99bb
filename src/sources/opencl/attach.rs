//! Gets the loader to load us as a layer.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use guest::loader::LoadedModule;
use guest::{environment, exports};

pub const LAYERS_VARIABLE: &str = "OPENCL_LAYERS";

pub struct Attachment {
    /// This is the variable's value after we had put ourselves in it.
    layers: OnceLock<OsString>,
    has_joined: AtomicBool,
}

/// Puts our library first in a list of layers. The first is nearest the runtime, so the user's layers never see our
/// extra calls.
pub fn with_layer_first(library: &Path, layers: Option<&OsStr>) -> OsString {
    let mut list = library.as_os_str().to_owned();
    for other in split(layers.unwrap_or_default()).filter(|&other| other != library) {
        list.push(":");
        list.push(other);
    }
    list
}

fn split(layers: &OsStr) -> impl Iterator<Item = &Path> {
    layers
        .as_bytes()
        .split(|&byte| byte == b':')
        .filter(|name| !name.is_empty())
        .map(|name| OsStr::from_bytes(name).as_ref())
}

impl Attachment {
    pub const fn new() -> Self {
        Self { layers: OnceLock::new(), has_joined: AtomicBool::new(false) }
    }

    pub fn arm(&self) {
        std::env::var_os(LAYERS_VARIABLE).map(|layers| self.layers.set(layers));
    }

    /// Whether a loader has loaded its drivers without loading us.
    pub fn was_missed(&self) -> bool {
        let is_driver = |module: LoadedModule| {
            let name = module.name.file_name().map_or(&[][..], OsStr::as_bytes);
            !name.is_empty()
                && !name.starts_with(b"libOpenCL")
                && exports::function_avma(&module, c"clGetExtensionFunctionAddress").is_some()
        };
        let has_joined = || self.has_joined.load(Ordering::Relaxed);
        // Another thread may be in the loader now, between loading its drivers and loading its layers.
        !has_joined() && LoadedModule::all().any(is_driver) && {
            std::thread::sleep(std::time::Duration::from_secs(1));
            !has_joined()
        }
    }

    /// Notes that a loader has put us in its chain, and repairs the variable. ocl-icd splits that in place, which would
    /// leave a second loader, and every child process, with our layer and none of the user's.
    pub fn joined(&self) {
        self.has_joined.store(true, Ordering::Relaxed);
        if let (Some(layers), Some(now)) = (self.layers.get(), std::env::var_os(LAYERS_VARIABLE))
            && now != *layers
            && split(layers).next() == Some(now.as_ref())
        {
            environment::set_variable(LAYERS_VARIABLE, layers);
        }
    }
}
