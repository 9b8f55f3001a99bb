//! The memory that MSPTI writes its records to.

use guest::panic_guard::{contained, lock};

use crate::process;

/// MSPTI warns about any smaller buffer.
const BUFFER_BYTES: usize = 2 << 20;
/// Past this many that wait for a stuck collector, a buffer's records are dropped.
const MAX_FULL_BUFFERS: usize = 16;
/// This is the size of a kernel's two records, from which the dropped ones are estimated.
const BYTES_PER_KERNEL: usize = 80;
const KEPT_PER_READING: usize = 2;

pub type Buffer = Box<[u8; BUFFER_BYTES]>;

#[derive(Default)]
pub struct Buffers {
    empty: Vec<Buffer>,
    full: Vec<(Buffer, usize)>,
    dropped_records: u64,
}

/// # Safety
/// Only MSPTI may call it.
pub unsafe extern "C" fn on_request(buffer: *mut *mut u8, bytes: *mut usize, most_records: *mut usize) {
    let new = || vec![0; BUFFER_BYTES].into_boxed_slice().try_into().ok();
    let ours = contained(|| lock(&process().buffers).empty.pop().or_else(new)).flatten();
    // SAFETY: MSPTI gives places for all three.
    unsafe {
        (*buffer, *bytes, *most_records) =
            ours.map_or((std::ptr::null_mut(), 0, 0), |ours| (Box::into_raw(ours).cast(), BUFFER_BYTES, 0))
    };
}

/// This callback may hold up every launch, so it only queues the buffer.
///
/// # Safety
/// Only MSPTI may call it.
pub unsafe extern "C" fn on_complete(buffer: *mut u8, _: usize, used_bytes: usize) {
    contained(|| {
        // SAFETY: it is one from `on_request`, and MSPTI is done with it.
        let buffer: Buffer = (!buffer.is_null()).then(|| unsafe { Box::from_raw(buffer.cast()) })?;
        let mut buffers = lock(&process().buffers);
        if buffers.full.len() < MAX_FULL_BUFFERS {
            buffers.full.push((buffer, used_bytes.min(BUFFER_BYTES)));
        } else {
            buffers.dropped_records += (used_bytes / BYTES_PER_KERNEL) as u64;
            buffers.empty.push(buffer);
        }
        Some(())
    });
}

/// Returns the full buffers with their used bytes, and how many records were dropped since the last call.
pub fn take_full() -> (Vec<(Buffer, usize)>, u64) {
    let buffers = &mut *lock(&process().buffers);
    (std::mem::take(&mut buffers.full), std::mem::take(&mut buffers.dropped_records))
}

pub fn reuse(read: Vec<(Buffer, usize)>) {
    lock(&process().buffers).empty.extend(read.into_iter().map(|(buffer, _)| buffer).take(KEPT_PER_READING));
}
