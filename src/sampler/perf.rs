//! Takes the registers and the stack of a running thread, with a perf event that is armed for one sample.
//!
//! An event that sampled by itself would give stacks from moments at which nobody had read the Python frames.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use format::remedies::{Remedy, with_remedy};
use guest::clock::monotonic_ns;
use guest::memory::page_bytes;
use guest::seccomp;
use perf_event_open_sys::{bindings as perf, ioctls, perf_event_open};
use stack::remote::instruction::{ALL_REGISTERS, Registers};

/// The sample comes after this much of the thread's own time. Linux takes no shorter period.
const PERIOD_NS: u64 = 10_000;
/// The ring holds one record. A stack is cut at the size that leaves room for the rest of that.
const RING_BYTES: usize = 64 << 10;
const STACK_BYTES: u32 = 63 << 10;
const MAX_LINUX_FRAMES: u16 = 64;
/// Rings count against the user's limit on locked memory.
const MAX_EVENTS: usize = 32;
const CEILING_NS: u64 = 1_000_000_000;
/// No other thread can interrupt a poll, since ours takes no signal and shares no descriptor.
const WAKE_CHECK_INTERVAL_NS: u64 = 10_000_000;
/// These releases deadlock in the timer's interrupt when a clock event switches itself off, which freezes the machine.
const FREEZING_RELEASES: [&str; 2] = ["6.16", "6.17"];
const NO_LOCKED_MEMORY: &str = "the user's locked memory is used up";

pub struct Sample {
    /// They are those of user space.
    pub registers: Registers,
    /// They are leaf first, and there are none if the thread was in user space.
    pub linux_avmas: Vec<u64>,
}

/// Opens events, with Linux's own frames if the user may have them.
pub struct Perf {
    may_see_linux: bool,
    /// Each event holds a reference.
    events: Rc<()>,
    /// Locked memory ran out with this many events, and more are not tried until this time.
    ceiling: (usize, u64),
}

impl Perf {
    pub fn new() -> Self {
        Self { may_see_linux: true, events: Rc::new(()), ceiling: (MAX_EVENTS, 0) }
    }

    /// Whether half of the room is used. Threads then give their events back after each sample.
    pub fn is_crowded(&self) -> bool {
        Rc::strong_count(&self.events) > self.max_events() / 2
    }

    fn max_events(&self) -> usize {
        if monotonic_ns() < self.ceiling.1 { self.ceiling.0 } else { MAX_EVENTS }
    }

    /// Returns `None` if there is no room for another event just now.
    pub fn open(&mut self, tid: u32) -> io::Result<Option<Event>> {
        let open_events = Rc::strong_count(&self.events) - 1;
        if open_events >= MAX_EVENTS {
            return Ok(None);
        } else if open_events >= self.max_events() {
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, NO_LOCKED_MEMORY));
        }
        match Event::open(tid, self.may_see_linux, &self.events) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && self.may_see_linux => {
                let event = Event::open(tid, false, &self.events)?;
                self.may_see_linux = false;
                Ok(Some(event))
            }
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory && open_events > 0 => {
                self.ceiling = (open_events, monotonic_ns() + CEILING_NS);
                Err(error)
            }
            outcome => outcome.map(Some),
        }
    }
}

pub struct Event {
    file: File,
    control: *mut perf::perf_event_mmap_page,
    /// The event was disarmed before its sample came, and Linux still owes it that one.
    is_owed_a_sample: bool,
    counted_ns: u64,
    _counted: Rc<()>,
}

impl Event {
    fn open(tid: u32, with_linux: bool, events: &Rc<()>) -> io::Result<Self> {
        if would_freeze(&guest::process::linux_release()) {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "Linux 6.16 and 6.17 can freeze on the event that they need",
            ));
        } else if seccomp::PERF_EVENT_OPEN.is_fatal() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the call would kill the process"));
        }
        let mut attributes = perf::perf_event_attr {
            size: size_of::<perf::perf_event_attr>() as u32,
            type_: perf::PERF_TYPE_SOFTWARE,
            config: perf::PERF_COUNT_SW_CPU_CLOCK.into(),
            sample_type: (perf::PERF_SAMPLE_CALLCHAIN | perf::PERF_SAMPLE_REGS_USER | perf::PERF_SAMPLE_STACK_USER)
                .into(),
            sample_regs_user: ALL_REGISTERS,
            sample_stack_user: STACK_BYTES,
            sample_max_stack: MAX_LINUX_FRAMES,
            ..Default::default()
        };
        attributes.__bindgen_anon_1.sample_period = PERIOD_NS;
        attributes.__bindgen_anon_2.wakeup_events = 1;
        attributes.set_disabled(1);
        attributes.set_exclude_kernel((!with_linux).into());
        // Newer kernels refuse an ordinary user their call chains, even of an event that excludes them.
        attributes.set_exclude_callchain_kernel((!with_linux).into());
        attributes.set_exclude_hv(1);
        attributes.set_exclude_callchain_user(1);
        // SAFETY: the attributes are initialised and state their size, and the new descriptor has no other owner.
        let file = unsafe {
            match perf_event_open(&mut attributes, tid as i32, -1, -1, perf::PERF_FLAG_FD_CLOEXEC.into()) {
                ..0 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        let (bytes, access) = (page_bytes() + RING_BYTES, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let control = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if control == libc::MAP_FAILED {
            let error = io::Error::last_os_error();
            return Err(match error.raw_os_error() {
                Some(libc::EPERM) => io::Error::new(io::ErrorKind::OutOfMemory, NO_LOCKED_MEMORY),
                _ => io::Error::new(io::ErrorKind::OutOfMemory, error),
            });
        }
        Ok(Self { file, control: control.cast(), is_owed_a_sample: false, counted_ns: 0, _counted: Rc::clone(events) })
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub fn arm(&mut self) -> bool {
        // A sample may have come just as the event was disarmed.
        self.take(&mut Vec::new());
        // SAFETY: the descriptor is that of an event, and the arguments are plain values.
        unsafe {
            match std::mem::replace(&mut self.is_owed_a_sample, true) {
                true => ioctls::ENABLE(self.descriptor(), 0) == 0,
                false => ioctls::REFRESH(self.descriptor(), 1) == 0,
            }
        }
    }

    pub fn disarm(&mut self) {
        // SAFETY: as in `arm`.
        unsafe { ioctls::DISABLE(self.descriptor(), 0) };
    }

    /// Returns for how long the thread has run while the event was armed, since the last call.
    pub fn take_counted_ns(&mut self) -> u64 {
        let mut count = [0; 8];
        let all_ns = self.file.read_exact(&mut count).map_or(self.counted_ns, |()| u64::from_ne_bytes(count));
        all_ns.saturating_sub(std::mem::replace(&mut self.counted_ns, all_ns))
    }

    /// Empties the ring. If it had a sample, `stack` gets the bytes from its stack pointer on.
    pub fn take(&mut self, stack: &mut Vec<u8>) -> Option<Sample> {
        let [head, tail] = self.ends();
        let (mut start, end, mut sample) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire), None);
        while start < end {
            let header = self.word(start);
            if header as u32 == perf::PERF_RECORD_SAMPLE {
                (self.is_owed_a_sample, sample) = (false, self.parse(start + 8, stack));
            }
            start += (header >> 48).max(8);
        }
        self.ends()[1].store(end, Ordering::Release);
        sample
    }

    pub fn has_records(&self) -> bool {
        let [head, tail] = self.ends().map(|end| end.load(Ordering::Relaxed));
        head != tail
    }

    /// Returns the ring's head and tail.
    fn ends(&self) -> [&AtomicU64; 2] {
        // SAFETY: both words are in the control page, and the kernel too accesses them atomically.
        unsafe {
            [&raw mut (*self.control).data_head, &raw mut (*self.control).data_tail].map(|it| AtomicU64::from_ptr(it))
        }
    }

    fn parse(&self, start: u64, stack: &mut Vec<u8>) -> Option<Sample> {
        let mut words = (start..).step_by(8);
        let mut next = || words.next().map_or(0, |position| self.word(position));
        let mut linux_avmas = Vec::from_iter((0..next()).map(|_| next()));
        // The highest values only mark whose frames follow.
        linux_avmas.retain(|&avma| avma < perf::PERF_CONTEXT_MAX);
        (next() == u64::from(perf::PERF_SAMPLE_REGS_ABI_64)).then_some(())?;
        let registers = std::array::from_fn(|number| if ALL_REGISTERS & (1 << number) != 0 { next() } else { 0 });
        let room_bytes = next();
        let stack_start = words.next()?;
        let length = if room_bytes == 0 { 0 } else { self.word(stack_start + room_bytes).min(room_bytes) as usize };
        let before_wrap = self.bytes(stack_start, length);
        stack.clear();
        stack.extend_from_slice(before_wrap);
        stack.extend_from_slice(self.bytes(0, length - before_wrap.len()));
        Some(Sample { registers, linux_avmas })
    }

    fn word(&self, position: u64) -> u64 {
        self.bytes(position, 8).first_chunk().map_or(0, |&word| u64::from_ne_bytes(word))
    }

    /// Returns a part of a record, as far as the end of the ring.
    fn bytes(&self, position: u64, length: usize) -> &[u8] {
        let offset = position as usize % RING_BYTES;
        // SAFETY: the part lies in the data area. The kernel does not write to a record until the tail has passed it.
        unsafe {
            let data = self.control.cast::<u8>().add((*self.control).data_offset as usize);
            std::slice::from_raw_parts(data.add(offset), length.min(RING_BYTES - offset))
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows from it.
        unsafe { libc::munmap(self.control.cast(), page_bytes() + RING_BYTES) };
    }
}

fn would_freeze(release: &str) -> bool {
    let is_of =
        |series| release.strip_prefix(series).is_some_and(|rest| !rest.starts_with(|it: char| it.is_ascii_digit()));
    FREEZING_RELEASES.into_iter().any(is_of)
}

/// Like [`wait_for_any`], but it also ends soon after another thread has set `is_woken`.
pub fn wait_unless_woken(events: &[RawFd], due_ns: u64, is_woken: Option<&AtomicBool>) -> Vec<(RawFd, bool)> {
    while let Some(left_ns) = due_ns.checked_sub(monotonic_ns())
        && !is_woken.is_some_and(|it| it.load(Ordering::SeqCst))
    {
        let ready = wait_for_any(events, is_woken.map_or(left_ns, |_| left_ns.min(WAKE_CHECK_INTERVAL_NS)));
        if !ready.is_empty() {
            return ready;
        }
    }
    Vec::new()
}

/// Sleeps until an event has a sample or its thread has ended, and returns those events, each with whether it has ended.
pub fn wait_for_any(events: &[RawFd], timeout_ns: u64) -> Vec<(RawFd, bool)> {
    let mut polled = Vec::from_iter(events.iter().map(|&fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }));
    let timeout =
        libc::timespec { tv_sec: (timeout_ns / 1_000_000_000) as _, tv_nsec: (timeout_ns % 1_000_000_000) as _ };
    // SAFETY: the list has that length, and the mask may be null.
    unsafe { libc::ppoll(polled.as_mut_ptr(), polled.len() as _, &timeout, std::ptr::null()) };
    polled.iter().filter(|it| it.revents != 0).map(|it| (it.fd, it.revents != libc::POLLIN)).collect()
}

/// Says why an event could not be opened, and what to do about it.
pub fn explain_perf_error(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::OutOfMemory {
        with_remedy(format!("cannot map a sample buffer: {error}"), Remedy::RaiseLockedMemory)
    } else if error.kind() == io::ErrorKind::Unsupported && error.raw_os_error().is_none() {
        with_remedy(error, Remedy::AvoidFreezingLinux)
    } else if error.raw_os_error() == Some(libc::ENOSYS) {
        "perf_event_open does not exist here: an emulator or a sandbox hides it, or the kernel was built without it"
            .into()
    } else if error.raw_os_error() == Some(libc::ENODEV) {
        with_remedy("the kernel has no perf events (ENODEV), as under gVisor", Remedy::LeaveSandbox)
    } else if error.raw_os_error() == Some(libc::EMFILE) {
        with_remedy(format!("perf_event_open failed: {error}"), Remedy::RaiseDescriptors)
    } else if error.kind() == io::ErrorKind::PermissionDenied {
        with_remedy(format!("perf_event_open failed: {error}"), Remedy::AllowPerf)
    } else {
        format!("perf_event_open failed: {error}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_for_a_sample_that_never_comes_ends_when_the_sampler_is_woken() {
        let ((silent, _writer), is_woken) = (io::pipe().unwrap(), AtomicBool::new(false));
        let due_ns = monotonic_ns() + 60_000_000_000;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                // The flag must be set after the wait has begun.
                std::thread::sleep(std::time::Duration::from_millis(100));
                is_woken.store(true, Ordering::SeqCst);
            });
            assert_eq!(wait_unless_woken(&[silent.as_raw_fd()], due_ns, Some(&is_woken)), []);
        });
        assert!(monotonic_ns() < due_ns);
    }

    #[test]
    fn no_event_is_armed_on_a_linux_that_would_freeze() {
        let releases =
            ["6.15.9", "6.16.0-rc1", "6.17.6-300.fc43.x86_64", "6.17-generic", "6.18.44", "6.1.16", "6.170.0"];
        assert_eq!(releases.map(would_freeze), [false, true, true, true, false, false, false]);
    }
}
