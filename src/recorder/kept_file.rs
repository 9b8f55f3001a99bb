//! The file of a process's recording, which survives the program's closing its descriptor.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use format::folder::private_file;
use format::writer::Storage;
use guest::descriptor::PrivateDescriptor;

/// The process's recording, locked for as long as it is being written.
pub struct KeptFile {
    path: PathBuf,
    kept: PrivateDescriptor,
}

impl KeptFile {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        Ok(Self { kept: PrivateDescriptor::new(locked(private_file().read(true).create_new(true).open(&path)?)), path })
    }

    pub fn is_deleted(&self) -> bool {
        self.kept.file().is_some_and(|file| file.metadata().is_ok_and(|metadata| metadata.nlink() == 0))
    }

    /// Copies a deleted file back to its path. Later writes do not reach the copy.
    pub fn restore(&self) -> io::Result<()> {
        // Writes give their offsets, so the file's own is still 0.
        io::copy(
            &mut self.kept.file().ok_or(io::ErrorKind::NotFound)?,
            &mut private_file().create_new(true).open(&self.path)?,
        )
        .map(drop)
    }
}

impl Storage for KeptFile {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if self.kept.file().is_none() {
            self.kept.reopen(locked(private_file().read(true).open(&self.path)?))?;
        }
        self.kept.file().ok_or(io::ErrorKind::NotFound)?.write_all_at(bytes, offset)
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        // A child between fork and exec shares the lock, so closing alone may not drop it.
        self.kept.file().map(File::unlock);
    }
}

fn locked(file: File) -> File {
    // Without locks, readers take the recording for finished and draw what it has so far.
    let _ = file.lock();
    file
}
