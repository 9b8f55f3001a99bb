//! Finds the libcupti that goes with the process.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use guest::loader::LoadedModule;
use indexmap::IndexSet;

const OLDEST_MAJOR: u32 = 12;
const TOOLKIT_VARIABLES: [&str; 3] = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"];
/// These are relative to the folder of another CUDA library.
const BESIDE_LIBRARY: [&str; 4] = [".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64", "../../../extras/CUPTI/lib64"];
const IN_SITE_PACKAGES: [&str; 3] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib", "triton/backends/nvidia/lib/cupti"];
const IN_TOOLKIT: [&str; 3] = ["extras/CUPTI/lib64", "lib64", "lib"];

/// Returns the paths to try, best first. A bare name is left for the dynamic loader to find.
///
/// The program's own copy comes first even if it is not loaded yet, because a library that needs libcupti later gets
/// whichever one we loaded.
pub fn candidates(driver_major: u32) -> Vec<PathBuf> {
    let loaded: Vec<_> = LoadedModule::all().map(|module| module.name).collect();
    let named = |prefix: &'static str| {
        loaded
            .iter()
            .filter(move |path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes())))
    };
    let cuda_libraries = || ["libcudart", "libcublas", "libnvrtc"].into_iter().flat_map(named);

    let mut folders = IndexSet::new();
    for folder in cuda_libraries().filter_map(|path| path.parent()) {
        folders.extend(BESIDE_LIBRARY.map(|beside| folder.join(beside)));
    }
    let is_site_packages = |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    for packages in loaded.iter().filter_map(|path| path.ancestors().find(is_site_packages)) {
        folders.extend(IN_SITE_PACKAGES.map(|wheel| packages.join(wheel)));
    }
    let toolkits = TOOLKIT_VARIABLES.into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    for toolkit in toolkits.filter(|path| path.is_absolute()).chain(["/usr/local/cuda".into()]) {
        folders.extend(IN_TOOLKIT.map(|folder| toolkit.join(folder)));
    }

    // A CUPTI runs on newer drivers, but not on older ones.
    let runtime_major = cuda_libraries().find_map(|path| major_of(path));
    let majors: IndexSet<_> = runtime_major.into_iter().chain((OLDEST_MAJOR..=driver_major).rev()).collect();
    let mut candidates: Vec<_> = named("libcupti").cloned().collect();
    for name in majors.into_iter().map(|major| PathBuf::from(format!("libcupti.so.{major}"))) {
        candidates.extend(folders.iter().map(|folder| folder.join(&name)).filter(|path| path.is_file()));
        candidates.push(name);
    }
    candidates
}

fn major_of(library: &Path) -> Option<u32> {
    let (_, version) = library.file_name()?.to_str()?.split_once(".so.")?;
    version.split('.').next()?.parse().ok().filter(|&major| major >= OLDEST_MAJOR)
}
