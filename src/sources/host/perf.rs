//! One `perf_event_open` sampling event on one thread, and the ring that the kernel fills for it.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use guest::mappings::{Mapping, file_path};
use guest::{memory, seccomp};
use perf_event_open_sys::bindings as perf;
use perf_event_open_sys::perf_event_open;

const HEADER_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Event {
    kind: u32,
    config: u32,
}

impl Event {
    /// This event counts nanoseconds. The others count cycles.
    pub const CPU_CLOCK: Self = Self { kind: perf::PERF_TYPE_SOFTWARE, config: perf::PERF_COUNT_SW_CPU_CLOCK };
    pub const CYCLES: Self = Self { kind: perf::PERF_TYPE_HARDWARE, config: perf::PERF_COUNT_HW_CPU_CYCLES };
    pub const FRONTEND_STALLS: Self =
        Self { kind: perf::PERF_TYPE_HARDWARE, config: perf::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND };
    pub const BACKEND_STALLS: Self =
        Self { kind: perf::PERF_TYPE_HARDWARE, config: perf::PERF_COUNT_HW_STALLED_CYCLES_BACKEND };
}

/// Times are on `CLOCK_MONOTONIC`.
#[derive(Debug, PartialEq)]
pub enum Record {
    Sample {
        avma: u64,
        time_ns: u64,
    },
    /// The thread mapped executable memory.
    Mapped {
        mapping: Mapping,
        time_ns: u64,
    },
    /// The thread started another, or ended.
    ThreadsChanged,
    Lost(u64),
}

pub struct Ring {
    control: *mut perf::perf_event_mmap_page,
    page_bytes: usize,
    data_bytes: usize,
}

// SAFETY: the mapping belongs to the ring alone, and to no thread.
unsafe impl Send for Ring {}

impl Ring {
    /// `data_bytes` is a power of two. With `follow_thread`, the ring also tells what the thread maps and starts.
    pub fn open(tid: u32, event: Event, period: u64, data_bytes: usize, follow_thread: bool) -> io::Result<Self> {
        if seccomp::PERF_EVENT_OPEN.is_fatal() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the call would kill the process"));
        }
        let mut attributes = perf::perf_event_attr {
            size: size_of::<perf::perf_event_attr>() as u32,
            type_: event.kind,
            config: event.config.into(),
            sample_type: u64::from(perf::PERF_SAMPLE_IP) | u64::from(perf::PERF_SAMPLE_TIME),
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attributes.__bindgen_anon_1.sample_period = period;
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        // An unprivileged process may sample only user code.
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        attributes.set_mmap(follow_thread.into());
        attributes.set_task(follow_thread.into());

        // SAFETY: the attributes are initialised and state their size, and the new descriptor has no other owner.
        let descriptor = unsafe {
            match perf_event_open(&mut attributes, tid as i32, -1, -1, perf::PERF_FLAG_FD_CLOEXEC.into()) {
                ..0 => return Err(io::Error::last_os_error()),
                descriptor => OwnedFd::from_raw_fd(descriptor),
            }
        };
        let page_bytes = memory::page_bytes();
        let data_bytes = data_bytes.max(page_bytes);
        let (bytes, access) = (page_bytes + data_bytes, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let control =
            unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, descriptor.as_raw_fd(), 0) };
        if control == libc::MAP_FAILED {
            let cause = io::Error::last_os_error();
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, cause));
        }
        // The mapping keeps the event alive, so there is no descriptor for the program to close.
        Ok(Self { control: control.cast(), page_bytes, data_bytes })
    }

    pub fn drain(&mut self) -> Vec<Record> {
        // SAFETY: both words are in the control page, and the kernel too accesses them atomically.
        let [head, tail] = unsafe {
            [&raw mut (*self.control).data_head, &raw mut (*self.control).data_tail].map(|it| AtomicU64::from_ptr(it))
        };
        let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let (offset, length) = (start as usize % self.data_bytes, (end - start) as usize);
        let before_wrap = length.min(self.data_bytes - offset);
        // SAFETY: both parts lie in the data area, between tail and head, where the kernel does not write.
        let bytes = unsafe {
            let data = self.control.cast::<u8>().add(self.page_bytes);
            let part = |start, length| std::slice::from_raw_parts(data.add(start), length);
            [part(offset, before_wrap), part(0, length - before_wrap)].concat()
        };
        tail.store(end, Ordering::Release);
        parse_records(&bytes)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows from it.
        unsafe { libc::munmap(self.control.cast(), self.page_bytes + self.data_bytes) };
    }
}

pub fn parse_records(mut bytes: &[u8]) -> Vec<Record> {
    let mut records = Vec::new();
    while let Some(&[k0, k1, k2, k3, _, _, s0, s1]) = bytes.first_chunk::<HEADER_BYTES>() {
        let size = usize::from(u16::from_ne_bytes([s0, s1]));
        let Some(body) = bytes.get(HEADER_BYTES..size) else { break };
        records.extend(parse_record(u32::from_ne_bytes([k0, k1, k2, k3]), body));
        bytes = &bytes[size..];
    }
    records
}

fn parse_record(kind: u32, body: &[u8]) -> Option<Record> {
    let (words, _) = body.as_chunks();
    let word = |index: usize| words.get(index).map(|&word| u64::from_ne_bytes(word));
    Some(match kind {
        perf::PERF_RECORD_SAMPLE => Record::Sample { avma: word(0)?, time_ns: word(1)? },
        // The fields are the pid and tid, address, length, file offset, padded name and time.
        perf::PERF_RECORD_MMAP => {
            let name = body.get(32..)?.split(|&byte| byte == 0).next()?;
            let avma = word(1)?..word(1)?.checked_add(word(2)?)?;
            let mapping = Mapping { avma, file_offset: word(3)?, executable: true, path: file_path(name) };
            Record::Mapped { mapping, time_ns: word(words.len() - 1)? }
        }
        perf::PERF_RECORD_FORK | perf::PERF_RECORD_EXIT => Record::ThreadsChanged,
        perf::PERF_RECORD_LOST => Record::Lost(word(1)?),
        _ => return None,
    })
}
