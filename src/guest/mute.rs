//! Discards what the program prints in the time that we add to its exit, since without us it would be gone by then.

use std::ffi::{c_int, c_void};

use super::log;

/// This is above the numbers of the standard streams, which a program may have closed and mean to open again.
const FIRST_SPARE_DESCRIPTOR: c_int = 3;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
    fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
    fn funlockfile(stream: *mut libc::FILE);
    fn __fpurge(stream: *mut libc::FILE);
    fn __fpending(stream: *mut libc::FILE) -> usize;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_end() -> *mut c_void;
    fn _IO_iter_next(place: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(place: *mut c_void) -> *mut libc::FILE;
}

struct Muted {
    stream: *mut libc::FILE,
    descriptor: c_int,
    original: c_int,
}

/// Our own messages still get out during the work. It allocates nothing.
pub(super) fn muting_output<T>(work: impl FnOnce() -> T) -> T {
    flush_streams();
    // SAFETY: the C library's standard streams are always valid.
    let (output, errors) =
        unsafe { (Muted::new(stdout, libc::STDOUT_FILENO), Muted::new(stderr, libc::STDERR_FILENO)) };
    errors.as_ref().inspect(|errors| log::write_to(errors.original));
    let result = work();
    log::write_to(libc::STDERR_FILENO);
    drop((output, errors));
    result
}

/// Mutes a process that a signal should have ended by now, and so flushes nothing. A signal handler may call it.
pub(super) fn mute_for_good() {
    divert(libc::STDOUT_FILENO);
    divert(libc::STDERR_FILENO).into_iter().for_each(log::write_to);
}

/// Flushes in `exit`'s order, since streams may share a file. `fflush(NULL)` would wait for a thread that reads one.
fn flush_streams() {
    // SAFETY: the list's lock keeps its streams open.
    unsafe {
        _IO_list_lock();
        let mut place = _IO_iter_begin();
        while place != _IO_iter_end() {
            let stream = _IO_iter_file(place);
            if ftrylockfile(stream) == 0 {
                (__fpending(stream) > 0).then(|| libc::fflush(stream));
                funlockfile(stream);
            }
            place = _IO_iter_next(place);
        }
        _IO_list_unlock();
    }
}

/// Points the descriptor at `/dev/null`, and returns a new one for what it was.
fn divert(descriptor: c_int) -> Option<c_int> {
    // SAFETY: the path is a C string, and only descriptors that were made here are closed.
    unsafe {
        let original = libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, FIRST_SPARE_DESCRIPTOR);
        let sink = libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
        let is_muted = original >= 0 && libc::dup2(sink, descriptor) == descriptor;
        libc::close(sink);
        if !is_muted {
            libc::close(original);
        }
        is_muted.then_some(original)
    }
}

impl Muted {
    /// Returns `None` if another thread is in the middle of printing, or the stream is not on that descriptor any more.
    ///
    /// # Safety
    /// The stream must be valid.
    unsafe fn new(stream: *mut libc::FILE, descriptor: c_int) -> Option<Self> {
        // SAFETY: passed on to the caller.
        unsafe {
            (libc::fileno(stream) == descriptor && ftrylockfile(stream) == 0).then_some(())?;
            libc::fflush(stream);
            let original = divert(descriptor);
            funlockfile(stream);
            original.map(|original| Self { stream, descriptor, original })
        }
    }
}

impl Drop for Muted {
    fn drop(&mut self) {
        // SAFETY: the stream was valid in `new`, and the spare descriptor is ours.
        unsafe {
            __fpurge(self.stream);
            libc::dup2(self.original, self.descriptor);
            libc::close(self.original);
        }
    }
}
