//! The memory that MSPTI writes its records to.

use std::sync::Mutex;

use guest::fork::PerProcess;
use guest::panic_guard::{contained, lock};

/// The least that MSPTI takes without a warning.
const BUFFER_BYTES: usize = 2 << 20;
/// Past this many that wait for a stuck collector, a buffer's records are dropped.
const MAX_FULL_BUFFERS: usize = 16;
/// A kernel's two records.
const BYTES_PER_KERNEL: usize = 80;
const KEPT_PER_READING: usize = 2;

static BUFFERS: PerProcess<Mutex<Buffers>> = PerProcess::new();

pub type Buffer = Box<[u8; BUFFER_BYTES]>;

#[derive(Default)]
struct Buffers {
    empty: Vec<Buffer>,
    full: Vec<(Buffer, usize)>,
    dropped_records: u64,
}

/// # Safety
/// For MSPTI only.
pub unsafe extern "C" fn on_request(buffer: *mut *mut u8, bytes: *mut usize, most_records: *mut usize) {
    let new = || vec![0; BUFFER_BYTES].into_boxed_slice().try_into().ok();
    let ours = contained(|| lock(BUFFERS.get()).empty.pop().or_else(new)).flatten();
    // SAFETY: MSPTI gives places for all three.
    unsafe {
        (*buffer, *bytes, *most_records) =
            ours.map_or((std::ptr::null_mut(), 0, 0), |ours| (Box::into_raw(ours).cast(), BUFFER_BYTES, 0))
    };
}

/// It may hold up every launch, so the records are read later.
///
/// # Safety
/// For MSPTI only.
pub unsafe extern "C" fn on_complete(buffer: *mut u8, _: usize, used_bytes: usize) {
    contained(|| {
        // SAFETY: it is one from `on_request`, and MSPTI is done with it.
        let buffer: Buffer = (!buffer.is_null()).then(|| unsafe { Box::from_raw(buffer.cast()) })?;
        let mut buffers = lock(BUFFERS.get());
        if buffers.full.len() < MAX_FULL_BUFFERS {
            buffers.full.push((buffer, used_bytes.min(BUFFER_BYTES)));
        } else {
            buffers.dropped_records += (used_bytes / BYTES_PER_KERNEL) as u64;
            buffers.empty.push(buffer);
        }
        Some(())
    });
}

/// Each with the bytes that it uses, and how many records were dropped since the last call.
pub fn take_full() -> (Vec<(Buffer, usize)>, u64) {
    let buffers = &mut *lock(BUFFERS.get());
    (std::mem::take(&mut buffers.full), std::mem::take(&mut buffers.dropped_records))
}

pub fn reuse(read: Vec<(Buffer, usize)>) {
    lock(BUFFERS.get()).empty.extend(read.into_iter().map(|(buffer, _)| buffer).take(KEPT_PER_READING));
}
