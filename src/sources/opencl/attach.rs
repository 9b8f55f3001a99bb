//! Gets the loader to load us as a layer.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use guest::loader::LoadedModule;
use guest::{environment, exports};

pub const LAYERS_VARIABLE: &str = "OPENCL_LAYERS";

/// The value that the variable had once we had put ourselves in it.
static LAYERS: OnceLock<OsString> = OnceLock::new();

static HAS_JOINED: AtomicBool = AtomicBool::new(false);

/// The first layer is the one nearest the runtime, so the user's own never see our extra calls.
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

pub fn arm() {
    std::env::var_os(LAYERS_VARIABLE).map(|layers| LAYERS.set(layers));
}

/// Whether a loader has loaded its drivers and not us.
pub fn was_missed() -> bool {
    let is_driver = |module: LoadedModule| {
        let name = module.name.file_name().map_or(&[][..], OsStr::as_bytes);
        !name.is_empty()
            && !name.starts_with(b"libOpenCL")
            && exports::function_avma(&module, c"clGetExtensionFunctionAddress").is_some()
    };
    let has_joined = || HAS_JOINED.load(Ordering::Relaxed);
    // Another thread may be in the loader now, between its drivers and its layers.
    !has_joined() && LoadedModule::all().any(is_driver) && {
        std::thread::sleep(std::time::Duration::from_secs(1));
        !has_joined()
    }
}

/// A loader has put us in its chain.
pub(super) fn joined() {
    HAS_JOINED.store(true, Ordering::Relaxed);
    restore_layers_variable();
}

/// ocl-icd cuts the variable up in place, which would leave a second loader, and every child
/// process, with our layer and none of the user's.
fn restore_layers_variable() {
    if let (Some(layers), Some(now)) = (LAYERS.get(), std::env::var_os(LAYERS_VARIABLE))
        && now != *layers
        && split(layers).next() == Some(now.as_ref())
    {
        environment::set_variable(LAYERS_VARIABLE, layers);
    }
}
