//! The calls by which a program describes launches on a runtime that aiflame does not know.

use std::ffi::{c_char, c_int};

use recorder::described::{self, Rejection};
use recorder::session::Refusal;
use recorder::tickets::{TicketError, UNRECORDED};

use crate::RECORDER;
use crate::boundary::{entry, invalid, optional_text, read_sized, required_text};

/// A launch on a runtime that aiflame does not know.
#[repr(C)]
#[derive(Default)]
pub struct Launch {
    pub size: usize,
    /// The kernel's name.
    pub kernel: *const c_char,
    /// Its source file, or NULL.
    pub file: *const c_char,
    /// The device's name, or NULL.
    pub device: *const c_char,
    /// Distinguishes devices that have the same name.
    pub device_ordinal: u32,
    pub stream: u32,
}

/// Samples of one instruction in one state.
#[repr(C)]
#[derive(Default)]
pub struct Samples {
    pub size: usize,
    pub count: u64,
    /// The instruction's offset from the start of the kernel.
    pub offset: u64,
    /// The instruction's source file, or NULL.
    pub file: *const c_char,
    /// Its line in that file, or 0.
    pub line: u64,
    /// The instruction's mnemonic, or NULL.
    pub mnemonic: *const c_char,
    /// Why it waited, "active" if it did not, or NULL if the hardware does not say.
    pub stall_reason: *const c_char,
}

/// Counts a launch under this thread's stack, and stores a ticket for what is learnt of it later. The
/// ticket needs no freeing. While nothing is recorded it is 0, and calls with 0 do nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aiflame_add_launch(launch: *const Launch, ticket: *mut u64) -> c_int {
    // SAFETY: the header says what each pointer is to.
    entry(|| unsafe {
        let ticket = ticket.as_mut().ok_or_else(|| invalid("ticket is NULL"))?;
        *ticket = UNRECORDED;
        let Launch { kernel, file, device, device_ordinal, stream, .. } = read_sized(launch, "launch")?;
        let (kernel, file) = (required_text(kernel, "kernel")?, optional_text(file));
        let device = optional_text(device).unwrap_or(b"device");
        *ticket = RECORDER.describe_launch(&described::Launch { kernel, file, device, device_ordinal, stream });
        Ok(())
    })
}

/// Says when a launch ran, on CLOCK_MONOTONIC. Call it once for each, from any thread. A second call is
/// refused, and so are times more than 5 seconds before the run or in the future: they are on another clock.
#[unsafe(no_mangle)]
pub extern "C" fn aiflame_add_times(ticket: u64, start_ns: u64, end_ns: u64) -> c_int {
    entry(|| {
        if end_ns < start_ns {
            return Err(invalid("end_ns is before start_ns"));
        }
        RECORDER.describe_times(ticket, start_ns, end_ns).map_err(refusal)
    })
}

/// Adds samples to a launch. Its time is divided among them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aiflame_add_samples(ticket: u64, samples: *const Samples) -> c_int {
    // SAFETY: the header says what each pointer is to.
    entry(|| unsafe {
        let Samples { count, offset, file, line, mnemonic, stall_reason, .. } = read_sized(samples, "samples")?;
        if count > u32::MAX.into() {
            return Err(invalid("count is past the limit of 4,294,967,295 for one call"));
        }
        let line = optional_text(file).zip(u32::try_from(line).ok().filter(|&line| line > 0));
        let stall = optional_text(stall_reason).map(|reason| Some(reason).filter(|&reason| reason != b"active"));
        let samples = described::Samples { line, mnemonic: optional_text(mnemonic), offset, stall, count };
        RECORDER.describe_samples(ticket, &samples).map_err(refusal)
    })
}

fn refusal(rejection: Rejection) -> Refusal {
    invalid(match rejection {
        Rejection::Ticket(TicketError::Unknown) => "aiflame_add_launch did not give that ticket in this process",
        Rejection::Ticket(TicketError::HasTimes) => "that ticket has its times already",
        Rejection::Ticket(TicketError::TooOld) => "more than 67,108,864 launches have followed that ticket's",
        Rejection::BeforeTheRun => "start_ns is from before the run, so it is not in nanoseconds of CLOCK_MONOTONIC",
        Rejection::InTheFuture => "end_ns is in the future, so it is not in nanoseconds of CLOCK_MONOTONIC",
    })
}
