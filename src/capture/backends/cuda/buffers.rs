//! The memory that CUPTI writes its records to.

use rustc_hash::FxHashMap;

use super::layout::Handle;
use super::tracer::Cuda;
use crate::capture::guest::shield::{contained, lock};

/// About 300 kernels. CUPTI holds a buffer back until all of them have finished.
const BUFFER_WORDS: usize = (64 << 10) / size_of::<u64>();
const MAX_SPARE_BUFFERS: usize = 64;

#[derive(Default)]
pub struct Buffers {
    /// By address. Another profiler's buffers can come back to us too, and are not ours to free.
    lent: FxHashMap<usize, Vec<u64>>,
    spare: Vec<Vec<u64>>,
}

/// Never refuses, which crashes CUPTI before 12.9.
pub unsafe extern "C" fn on_request(buffer: *mut *mut u8, bytes: *mut usize, max_records: *mut usize) {
    let lend = || {
        let mut buffers = lock(&Cuda::get()?.buffers);
        let mut words = buffers.spare.pop().unwrap_or_else(|| vec![0; BUFFER_WORDS]);
        let start = words.as_mut_ptr();
        buffers.lent.insert(start.addr(), words);
        Some(start)
    };
    let start = contained(lend).flatten().unwrap_or_else(|| vec![0; BUFFER_WORDS].leak().as_mut_ptr());
    // SAFETY: CUPTI passes places for the three results.
    unsafe { (*buffer, *bytes, *max_records) = (start.cast(), BUFFER_WORDS * size_of::<u64>(), 0) };
}

pub unsafe extern "C" fn on_complete(_: Handle, _: u32, buffer: *mut u8, _: usize, valid_bytes: usize) {
    contained(|| {
        let cuda = Cuda::get()?;
        // SAFETY: this is that callback.
        unsafe { cuda.activities.read(buffer, valid_bytes, cuda) };
        let mut buffers = lock(&cuda.buffers);
        let words = buffers.lent.remove(&buffer.addr()).filter(|_| buffers.spare.len() < MAX_SPARE_BUFFERS);
        buffers.spare.extend(words);
        Some(())
    });
}
