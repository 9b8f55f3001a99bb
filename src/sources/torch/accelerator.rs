//! Tells whether PyTorch has an accelerator to run its operators on.

use std::path::Path;

use guest::loader::LoadedModule;

/// A driver's file, and where desktops have that too, the library by which PyTorch would use it.
const ACCELERATORS: [(&str, Option<&str>); 5] = [
    ("/dev/nvidiactl", None),
    ("/usr/lib/wsl/lib/libcuda.so.1", None),
    ("/dev/davinci_manager", None),
    ("/dev/kfd", Some("libtorch_hip")),
    ("/dev/dri", Some("libtorch_xpu")),
];

/// Once the framework's libraries are loaded, and on a thread of the program's, which may be changing its
/// environment at other times.
pub fn is_present() -> bool {
    let is_hidden = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|list| list.is_empty() || list == "-1");
    let is_usable = |&(driver, library): &(&str, Option<&str>)| {
        Path::new(driver).exists()
            && library.is_none_or(|library| LoadedModule::with_file_name_prefix(library).is_some())
    };
    !is_hidden && ACCELERATORS.iter().any(is_usable)
}
