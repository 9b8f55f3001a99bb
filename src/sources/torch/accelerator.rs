//! Tells whether PyTorch has an accelerator to run its operators on.

use std::path::Path;

use guest::loader::LoadedModule;

/// Each entry is a driver's file. Where desktops have that file too, PyTorch's library for the device must be loaded.
const ACCELERATORS: [(&str, Option<&str>); 5] = [
    ("/dev/nvidiactl", None),
    ("/usr/lib/wsl/lib/libcuda.so.1", None),
    ("/dev/davinci_manager", None),
    ("/dev/kfd", Some("libtorch_hip")),
    ("/dev/dri", Some("libtorch_xpu")),
];

/// Call it once PyTorch's libraries are loaded, on a thread of the program's. Another thread could read the environment
/// while the program changes it.
pub fn is_present() -> bool {
    let is_hidden = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|list| list.is_empty() || list == "-1");
    let is_usable = |&(driver, library): &(&str, Option<&str>)| {
        Path::new(driver).exists()
            && library.is_none_or(|library| LoadedModule::with_file_name_prefix(library).is_some())
    };
    !is_hidden && ACCELERATORS.iter().any(is_usable)
}
