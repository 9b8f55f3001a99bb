//! Finds libaiflame.so, and gets it into a command.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use recorder::Sources;
use recorder::options::Options;

const LIBRARY_NAME: &str = "libaiflame.so";
/// These are relative to the command's folder, in a build, an installed prefix, and after `pip install --target`.
const LIBRARY_FOLDERS: [&str; 3] = [".", "../lib", "../aiflame"];
/// These are relative to a `../lib/python3.x`.
const WHEEL_FOLDERS: [&str; 2] = ["site-packages/aiflame", "dist-packages/aiflame"];

pub fn find_library() -> Result<PathBuf> {
    let executable = env::current_exe().context("cannot tell where aiflame is installed")?;
    let folder = executable.parent().unwrap_or(&executable);
    let pythons =
        ["../lib", "../lib64"].into_iter().filter_map(|lib| folder.join(lib).read_dir().ok()).flatten().flatten();
    let wheels = pythons.flat_map(|python| WHEEL_FOLDERS.map(|wheel| python.path().join(wheel)));
    let mut folders = LIBRARY_FOLDERS.map(|relative| folder.join(relative)).into_iter().chain(wheels);
    folders.find_map(|folder| folder.join(LIBRARY_NAME).canonicalize().ok()).with_context(|| {
        format!(
            "{LIBRARY_NAME} is neither in {} nor in ../lib from there. `cargo install` installs only the command, which \
             can report but not record. For both, use the wheel or the tarball, or in aiflame's source run \
             `make install PREFIX=...` or `pip install .`",
            folder.display()
        )
    })
}

pub fn preload(command: &mut Command, library: &Path, options: &Options, sources: Sources) -> Result<()> {
    let has = |byte| library.as_os_str().as_bytes().contains(&byte);
    ensure!(!has(b':'), "the dynamic loader cannot preload from a path with a colon: {}", library.display());
    let mut append = |variable: &str, item: &Path| {
        let before = env::var_os(variable).filter(|list| !list.is_empty());
        command.env(variable, Vec::from_iter(before.into_iter().chain([item.into()])).join(OsStr::new(":")));
    };
    // We go last, because a sanitizer's runtime insists on being first. A space would split the path in `LD_PRELOAD`.
    match (library.parent(), library.file_name()) {
        (Some(folder), Some(name)) if has(b' ') => {
            append("LD_LIBRARY_PATH", folder);
            append("LD_PRELOAD", name.as_ref());
        }
        _ => append("LD_PRELOAD", library),
    }
    // A program's own `__asan_default_options` hides the library's, and the sanitizer starts before any constructor.
    append("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
    // The library sets these too, but another library's constructor may call a runtime before ours runs.
    command.envs(sources.iter().filter(|&&it| options.selects(it)).flat_map(|source| source.variables(library)));
    Ok(())
}
