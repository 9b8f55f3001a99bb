//! The memory of a process, which may be this one. A read may fail, but never faults.

use std::io;

use guest::memory::read_process;
use guest::memory_file;
use guest::seccomp::PROCESS_VM_READV;

#[derive(Clone, Copy)]
pub struct ProcessMemory {
    /// Any thread of the process will do. The main thread does not once it has ended.
    pub tid: u32,
}

impl ProcessMemory {
    /// Fills `buffer` as far as memory is readable, and returns how many bytes that is.
    pub fn read_prefix(self, avma: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.try_read_parts(&mut [(avma, buffer)])
    }

    /// Fills the buffers in turn, with as little time between them as possible. Returns the bytes read.
    pub fn read_parts(self, parts: &mut [(u64, &mut [u8])]) -> usize {
        self.try_read_parts(parts).unwrap_or(0)
    }

    pub(super) fn try_read_parts(self, parts: &mut [(u64, &mut [u8])]) -> io::Result<usize> {
        match PROCESS_VM_READV.was_fatal() {
            true => Err(io::Error::from_raw_os_error(libc::EPERM)),
            false => memory_file::read(self.tid, parts).unwrap_or_else(|| read_process(self.tid, parts)),
        }
    }

    pub fn bytes(self, avma: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        (self.read_prefix(avma, &mut bytes).ok()? == length).then_some(bytes)
    }

    pub fn words<const N: usize>(self, avma: u64) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        (self.read_prefix(avma, words.as_flattened_mut()).ok()? == 8 * N).then(|| words.map(u64::from_ne_bytes))
    }
}
