//! Keeps descriptors of ours open in the program's table, where it may close them and reuse their numbers at any time.

use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxBuildHasher;

/// This is far above the numbers that a program expects its next `open` to return.
const FIRST_PRIVATE_FD: RawFd = 700;

/// A GPU's stream has the same inode as every eventfd, so the inode cannot tell ours from the program's. Ours are also
/// marked with this as their I/O signal, which no program would choose.
const MARK: libc::c_int = libc::SIGSTKFLT;
const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;

/// Each entry is from [`entry_of`], or is 0.
static CLOSED_ON_FORK: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileIdentity {
    device: u64,
    inode: u64,
}

pub(super) fn identify(fd: RawFd) -> Option<FileIdentity> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: fstat accepts any number, and fills `status` when it returns 0.
    let status = unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    Some(FileIdentity { device: status.st_dev, inode: status.st_ino })
}

/// A descriptor that is out of the program's way, and that no child inherits.
pub struct PrivateDescriptor {
    /// It is checked before it is closed, because its number may be the program's by then.
    file: ManuallyDrop<File>,
    identity: Option<FileIdentity>,
    entry: u64,
    slot: Option<&'static AtomicU64>,
}

impl PrivateDescriptor {
    pub fn new(file: File) -> Self {
        // SAFETY: duplicating an open descriptor touches no memory, and the new one has no other owner.
        let file = unsafe {
            match libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, FIRST_PRIVATE_FD) {
                -1 => {
                    libc::fcntl(file.as_raw_fd(), libc::F_SETFD, libc::FD_CLOEXEC);
                    file
                }
                moved => File::from_raw_fd(moved),
            }
        };
        // SAFETY: it touches no memory, and no signal is sent without O_ASYNC.
        unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, MARK) };
        let entry = entry_of(file.as_raw_fd());
        let slot = CLOSED_ON_FORK
            .iter()
            .find(|slot| slot.compare_exchange(0, entry, Ordering::SeqCst, Ordering::SeqCst).is_ok());
        Self { identity: identify(file.as_raw_fd()), file: ManuallyDrop::new(file), entry, slot }
    }

    /// `None` once the program has closed it.
    pub fn file(&self) -> Option<&File> {
        (entry_of(self.file.as_raw_fd()) == self.entry).then_some(&self.file)
    }

    /// Takes a new descriptor of the same file, after the program has closed ours.
    pub fn reopen(&mut self, file: File) -> io::Result<()> {
        if identify(file.as_raw_fd()) != self.identity {
            return Err(io::Error::other("the file was replaced"));
        }
        // The new descriptor may get the old one's number, and must not be closed for it.
        self.entry = u64::MAX;
        *self = Self::new(file);
        Ok(())
    }
}

impl Drop for PrivateDescriptor {
    fn drop(&mut self) {
        self.slot.inspect(|slot| slot.store(0, Ordering::SeqCst));
        if self.file().is_some() {
            // SAFETY: the descriptor is still ours, and `self.file` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}

/// Returns the descriptor's number in the lower half, and a hash of what it refers to in the upper.
fn entry_of(fd: RawFd) -> u64 {
    // SAFETY: fcntl accepts any number.
    let mark = unsafe { libc::fcntl(fd, F_GETSIG) };
    identify(fd).map_or(0, |FileIdentity { device, inode }| {
        u64::from(FxBuildHasher.hash_one((device, inode, mark)) as u32) << 32 | fd as u64
    })
}

/// If a child kept them, a dead parent's recording would look live, and its GPU's counters would stay busy.
pub(super) fn close_in_forked_child() {
    for entry in CLOSED_ON_FORK.iter().map(|slot| slot.swap(0, Ordering::SeqCst)) {
        if entry != 0 && entry_of(entry as RawFd) == entry {
            // SAFETY: the descriptor is ours, and the thread that used it is gone.
            unsafe { libc::close(entry as RawFd) };
        }
    }
}
