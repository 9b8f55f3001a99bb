//! Lists and names the files in a folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// Returns a folder's entries, sorted. Hidden ones are left out, since macOS adds `._NAME` beside each archived file.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| !file_name(path).starts_with('.'));
    paths.sort();
    Ok(paths)
}

/// Rules out a pipe or a device, since reading one might never end. A dangling symlink passes, and fails when opened.
pub fn may_be_file(path: &Path) -> bool {
    path.metadata().ok().is_none_or(|entry| entry.is_file())
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
