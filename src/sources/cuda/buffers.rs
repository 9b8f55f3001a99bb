//! The memory that CUPTI writes its records to.
//!
//! CUPTI holds a buffer back until all of its records have finished, and a launch that fills one pays for the next.
//! So their size follows the rate of records.

use std::ffi::c_void;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::layout::Handle;
use super::tracer::Cuda;
use guest::panic_guard::{contained, lock};

/// About 300 kernels.
const MIN_BUFFER_BYTES: usize = 64 << 10;
const MAX_BUFFER_BYTES: usize = 2 << 20;
/// A buffer is to last at least this long.
const FILL_TIME: Duration = Duration::from_millis(50);
/// Each launching thread has a buffer of its own. Past this, they get the smallest.
const MAX_LENT_BYTES: usize = 64 << 20;
const MAX_SPARE_BYTES: usize = 8 << 20;

pub struct Buffers {
    /// By address. Another profiler's buffers can come back to us too, and are not ours to free.
    lent: FxHashMap<usize, Vec<u64>>,
    lent_bytes: usize,
    /// All of `buffer_bytes`.
    spare: Vec<Vec<u64>>,
    buffer_bytes: usize,
    filled_bytes: usize,
    filled_since: Instant,
}

impl Default for Buffers {
    fn default() -> Self {
        let (lent, spare) = Default::default();
        Self {
            lent,
            lent_bytes: 0,
            spare,
            buffer_bytes: MIN_BUFFER_BYTES,
            filled_bytes: 0,
            filled_since: Instant::now(),
        }
    }
}

impl Buffers {
    pub fn are_all_back(&self) -> bool {
        self.lent.is_empty()
    }

    /// For when we have unsubscribed. CUPTI gives them back no more, and may still write to them.
    pub fn write_off(&mut self) {
        self.lent.drain().for_each(|(_, words)| std::mem::forget(words));
        self.lent_bytes = 0;
    }

    fn lend(&mut self) -> (*mut u64, usize) {
        let bytes = if self.lent_bytes < MAX_LENT_BYTES { self.buffer_bytes } else { MIN_BUFFER_BYTES };
        let mut words = self.spare.pop().unwrap_or_else(|| zeroed(bytes));
        let (start, bytes) = (words.as_mut_ptr(), size_of_val(&*words));
        self.lent.insert(start.addr(), words);
        self.lent_bytes += bytes;
        (start, bytes)
    }

    fn take_back(&mut self, start: usize, valid_bytes: usize, now: Instant) {
        self.follow_rate(valid_bytes, now);
        let Some(words) = self.lent.remove(&start) else { return };
        let bytes = size_of_val(&*words);
        self.lent_bytes -= bytes;
        if bytes == self.buffer_bytes && self.spare.len() * bytes < MAX_SPARE_BYTES {
            self.spare.push(words);
        }
    }

    fn follow_rate(&mut self, valid_bytes: usize, now: Instant) {
        self.filled_bytes += valid_bytes;
        let elapsed = now - self.filled_since;
        if elapsed < FILL_TIME {
            return;
        }
        let needed_bytes = (self.filled_bytes as f64 / elapsed.div_duration_f64(FILL_TIME)) as usize;
        (self.filled_bytes, self.filled_since) = (0, now);
        // Records come back in bursts, so one quiet stretch only halves the size.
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

/// Never refuses, which crashes CUPTI before 12.9.
pub unsafe extern "C" fn on_request(buffer: *mut *mut u8, bytes: *mut usize, max_records: *mut usize) {
    let lent = contained(|| Some(lock(&Cuda::get()?.buffers).lend())).flatten();
    let (start, lent_bytes) = lent.unwrap_or_else(|| (zeroed(MIN_BUFFER_BYTES).leak().as_mut_ptr(), MIN_BUFFER_BYTES));
    // SAFETY: CUPTI passes places for the three results.
    unsafe { (*buffer, *bytes, *max_records) = (start.cast(), lent_bytes, 0) };
}

pub unsafe extern "C" fn on_complete(_: Handle, _: u32, buffer: *mut u8, _: usize, valid_bytes: usize) {
    contained(|| {
        let cuda = Cuda::get()?;
        // SAFETY: this is that callback.
        unsafe { cuda.activities.read(buffer, valid_bytes, cuda) };
        lock(&cuda.buffers).take_back(buffer.addr(), valid_bytes, Instant::now());
        Some(())
    });
}

pub unsafe extern "C" fn on_shared_request(
    buffer: *mut *mut u8,
    bytes: *mut usize,
    max_records: *mut usize,
    _: *mut c_void,
) {
    // SAFETY: the arguments mean the same.
    unsafe { on_request(buffer, bytes, max_records) }
}

pub unsafe extern "C" fn on_shared_complete(buffer: *mut u8, bytes: usize, valid_bytes: usize, _: *mut c_void) {
    // SAFETY: the arguments mean the same.
    unsafe { on_complete(0, 0, buffer, bytes, valid_bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size of the next buffer before each of eight stretches in which records come at this rate.
    fn sizes_at(buffers: &mut Buffers, bytes_a_stretch: usize) -> Vec<usize> {
        let stretch = |_| {
            let (start, bytes) = buffers.lend();
            buffers.take_back(start.addr(), bytes_a_stretch, buffers.filled_since + FILL_TIME);
            bytes >> 10
        };
        (0..8).map(stretch).collect()
    }

    #[test]
    fn buffers_grow_with_the_rate_and_shrink_again() {
        let mut buffers = Buffers::default();
        assert_eq!(sizes_at(&mut buffers, 200_000)[..3], [64, 256, 256]);
        assert_eq!(sizes_at(&mut buffers, 90 << 20)[..3], [256, 2048, 2048]);
        assert_eq!(sizes_at(&mut buffers, 1000), [2048, 1024, 512, 256, 128, 64, 64, 64]);
    }

    #[test]
    fn a_thousand_threads_do_not_each_get_a_large_buffer() {
        let mut buffers = Buffers::default();
        sizes_at(&mut buffers, 90 << 20);
        let lent_bytes: usize = (0..1000).map(|_| buffers.lend().1).sum();
        assert_eq!(lent_bytes, MAX_LENT_BYTES + (1000 - 32) * MIN_BUFFER_BYTES);
    }
}
