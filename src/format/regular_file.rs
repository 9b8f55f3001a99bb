//! Opens an untrusted path, which may lead to a pipe or a device.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Opens a file for reading. Anything but a regular file is an error.
pub fn open(path: &Path) -> io::Result<File> {
    // The first check avoids the side effects of opening a device. The second catches a path that changed meanwhile.
    check(path.metadata()?.is_file())?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    check(file.metadata()?.is_file())?;
    Ok(file)
}

fn check(is_regular: bool) -> io::Result<()> {
    if is_regular { Ok(()) } else { Err(io::Error::other("not a regular file")) }
}
