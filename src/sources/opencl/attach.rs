//! Gets the loader to load us as a layer.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering;

use guest::loader::LoadedModule;
use guest::{environment, exports};

use crate::SOURCE;

pub const LAYERS_VARIABLE: &str = "OPENCL_LAYERS";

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

/// Whether a loader has loaded its drivers without loading us.
pub fn was_missed() -> bool {
    let is_driver = |module: LoadedModule| {
        !module.is_program()
            && !module.file_name().starts_with("libOpenCL")
            && exports::function_avma(&module, c"clGetExtensionFunctionAddress").is_some()
    };
    let has_joined = || SOURCE.has_joined.load(Ordering::Relaxed);
    // Another thread may be in the loader now, between loading its drivers and loading its layers.
    !has_joined() && LoadedModule::all().any(is_driver) && {
        std::thread::sleep(std::time::Duration::from_secs(1));
        !has_joined()
    }
}

/// Notes that a loader has put us in its chain, and repairs the variable. ocl-icd splits that in place, which would
/// leave a second loader, and every child process, with our layer and none of the user's.
pub fn joined() {
    SOURCE.has_joined.store(true, Ordering::Relaxed);
    if let (Some(layers), Some(now)) = (SOURCE.layers.get(), std::env::var_os(LAYERS_VARIABLE))
        && now != *layers
        && split(layers).next() == Some(now.as_ref())
    {
        environment::set_variable(LAYERS_VARIABLE, layers);
    }
}
