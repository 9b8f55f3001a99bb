//! The memory that CUPTI writes its records to.
//!
//! CUPTI holds a buffer until all of its records have finished, and the launch that fills one pays for the next. Small
//! buffers thus cost time and large ones delay records, so their size follows the rate of records.

use std::ffi::c_void;

use guest::clock::monotonic_ns;
use guest::panic_guard::{contained, lock};
use rustc_hash::FxHashMap;

use crate::layout::Handle;
use crate::tracer::Tracer;

/// This holds the records of about 300 kernels.
const MIN_BUFFER_BYTES: usize = 64 << 10;
const MAX_BUFFER_BYTES: usize = 2 << 20;
/// A buffer should take at least this long to fill.
const FILL_TIME_NS: u64 = 50_000_000;
/// Each launching thread has a buffer of its own. Once CUPTI holds this much, new buffers have the smallest size.
const MAX_OUTSTANDING_BYTES: usize = 64 << 20;
const MAX_SPARE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Buffers {
    /// The buffers that CUPTI holds, by address. Another profiler's can come back to us too, and are not ours to free.
    outstanding: FxHashMap<usize, Vec<u64>>,
    outstanding_bytes: usize,
    /// Each of these has the size `buffer_bytes`.
    spare: Vec<Vec<u64>>,
    buffer_bytes: usize,
    filled_bytes: usize,
    filled_since_ns: u64,
}

impl Buffers {
    pub fn new() -> Self {
        Self { buffer_bytes: MIN_BUFFER_BYTES, filled_since_ns: monotonic_ns(), ..Self::default() }
    }

    pub fn are_all_returned(&self) -> bool {
        self.outstanding.is_empty()
    }

    /// Call it after unsubscribing: CUPTI then never returns the buffers, but may still write to them.
    pub fn leak_outstanding(&mut self) {
        self.outstanding.drain().for_each(|(_, words)| std::mem::forget(words));
        self.outstanding_bytes = 0;
    }

    fn acquire(&mut self) -> (*mut u64, usize) {
        let bytes = if self.outstanding_bytes < MAX_OUTSTANDING_BYTES { self.buffer_bytes } else { MIN_BUFFER_BYTES };
        let mut words = self.spare.pop().unwrap_or_else(|| zeroed(bytes));
        let (start, bytes) = (words.as_mut_ptr(), size_of_val(&*words));
        self.outstanding.insert(start.addr(), words);
        self.outstanding_bytes += bytes;
        (start, bytes)
    }

    fn release(&mut self, start: usize, valid_bytes: usize, now_ns: u64) {
        self.follow_rate(valid_bytes, now_ns);
        let Some(words) = self.outstanding.remove(&start) else { return };
        let bytes = size_of_val(&*words);
        self.outstanding_bytes -= bytes;
        if bytes == self.buffer_bytes && self.spare.len() * bytes < MAX_SPARE_BYTES {
            self.spare.push(words);
        }
    }

    fn follow_rate(&mut self, valid_bytes: usize, now_ns: u64) {
        self.filled_bytes += valid_bytes;
        let elapsed_ns = now_ns.saturating_sub(self.filled_since_ns);
        if elapsed_ns < FILL_TIME_NS {
            return;
        }
        let needed_bytes = (self.filled_bytes as f64 * FILL_TIME_NS as f64 / elapsed_ns as f64) as usize;
        (self.filled_bytes, self.filled_since_ns) = (0, now_ns);
        // Records come back in bursts, so one quiet interval only halves the size.
        let bytes =
            needed_bytes.next_power_of_two().max(self.buffer_bytes / 2).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES);
        if std::mem::replace(&mut self.buffer_bytes, bytes) != bytes {
            self.spare.clear();
        }
    }
}

fn zeroed(bytes: usize) -> Vec<u64> {
    vec![0; bytes / size_of::<u64>()]
}

/// It always gives a buffer, because a refusal crashes CUPTI before 12.9.
pub unsafe extern "C" fn on_request(buffer: *mut *mut u8, bytes: *mut usize, limit: *mut usize) {
    let ours = contained(|| Some(lock(&Tracer::get()?.buffers).acquire())).flatten();
    let (start, size_bytes) = ours.unwrap_or_else(|| (zeroed(MIN_BUFFER_BYTES).leak().as_mut_ptr(), MIN_BUFFER_BYTES));
    // SAFETY: CUPTI passes places for the three results. A limit of 0 allows as many records as fit.
    unsafe { (*buffer, *bytes, *limit) = (start.cast(), size_bytes, 0) };
}

pub unsafe extern "C" fn on_complete(_: Handle, _: u32, buffer: *mut u8, _: usize, valid_bytes: usize) {
    contained(|| {
        let tracer = Tracer::get()?;
        // SAFETY: this is that callback.
        unsafe { tracer.activities.read(buffer, valid_bytes, tracer) };
        lock(&tracer.buffers).release(buffer.addr(), valid_bytes, monotonic_ns());
        Some(())
    });
}

pub unsafe extern "C" fn on_shared_request(buffer: *mut *mut u8, bytes: *mut usize, limit: *mut usize, _: *mut c_void) {
    // SAFETY: the arguments mean the same.
    unsafe { on_request(buffer, bytes, limit) }
}

pub unsafe extern "C" fn on_shared_complete(buffer: *mut u8, bytes: usize, valid_bytes: usize, _: *mut c_void) {
    // SAFETY: the arguments mean the same.
    unsafe { on_complete(0, 0, buffer, bytes, valid_bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the size in KiB of the buffer for each of eight intervals in which records come at this rate.
    fn sizes_at(buffers: &mut Buffers, bytes_per_interval: usize) -> Vec<usize> {
        let interval = |_| {
            let (start, bytes) = buffers.acquire();
            buffers.release(start.addr(), bytes_per_interval, buffers.filled_since_ns + FILL_TIME_NS);
            bytes >> 10
        };
        (0..8).map(interval).collect()
    }

    #[test]
    fn buffers_grow_with_the_rate_and_shrink_again() {
        let mut buffers = Buffers::new();
        assert_eq!(sizes_at(&mut buffers, 200_000)[..3], [64, 256, 256]);
        assert_eq!(sizes_at(&mut buffers, 90 << 20)[..3], [256, 2048, 2048]);
        assert_eq!(sizes_at(&mut buffers, 1000), [2048, 1024, 512, 256, 128, 64, 64, 64]);
    }

    #[test]
    fn a_thousand_threads_do_not_each_get_a_large_buffer() {
        let mut buffers = Buffers::new();
        sizes_at(&mut buffers, 90 << 20);
        let outstanding_bytes: usize = (0..1000).map(|_| buffers.acquire().1).sum();
        assert_eq!(outstanding_bytes, MAX_OUTSTANDING_BYTES + (1000 - 32) * MIN_BUFFER_BYTES);
    }
}
