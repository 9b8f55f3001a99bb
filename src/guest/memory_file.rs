//! Reads of a process's memory through `/proc`, for a thread of ours that reads all the time.
//!
//! The program may put a seccomp filter on all threads at any moment, also between a check and `process_vm_readv`. Filters
//! that kill for that call let files be read.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::io_thread::has_own_descriptors;

thread_local! {
    static OPEN: RefCell<Option<(u32, File)>> = const { RefCell::new(None) };
}

/// Does what [`super::memory::read_process`] does. Returns `None` on any other thread, or if the file cannot be opened.
pub fn read(tid: u32, parts: &mut [(u64, &mut [u8])]) -> Option<io::Result<usize>> {
    has_own_descriptors().then_some(())?;
    OPEN.with_borrow_mut(|open| {
        if open.as_ref().is_none_or(|&(opened, _)| opened != tid) {
            *open = File::open(format!("/proc/{tid}/mem")).ok().map(|file| (tid, file));
        }
        let ((_, file), mut all_copied) = (open.as_ref()?, 0);
        for (avma, buffer) in parts {
            match file.read_at(buffer, *avma) {
                Ok(copied) if copied == buffer.len() => all_copied += copied,
                // The file has other errors than the call for an address that cannot be read.
                Err(_) if all_copied == 0 => return Some(Err(io::Error::from_raw_os_error(libc::EFAULT))),
                copied => return Some(Ok(all_copied + copied.unwrap_or(0))),
            }
        }
        Some(Ok(all_copied))
    })
}

/// An open file stays with the memory that its process had before an `exec`.
pub fn close() {
    OPEN.take();
}
