//! Finds where a runtime's instruction heap begins. Stall records count from there, and no API gives the address.
//!
//! Usually it is at 2^47, above all of the process's addresses. On a host with five levels of page tables, the runtime
//! reserves addresses of the process's for its heaps, and they begin at the next multiple of 64 KiB. Level Zero and
//! OpenCL each make such a reservation, so in a SYCL program one of them is not aligned to 4 GiB.

use std::ops::Range;
use std::sync::Mutex;

use guest::mappings;
use guest::panic_guard::lock;

/// A runtime has several heaps of this size, one after another.
const HEAP_BYTES: u64 = 4 << 30;
const HEAP_ALIGNMENT: u64 = 64 << 10;
/// A reservation has this much for each card, and room to be aligned.
const BYTES_PER_CARD: u64 = 1 << 40;
/// A runtime whose reservation fails retries with smaller ones, down to this size.
const MIN_RESERVED_BYTES: u64 = 32 << 30;
/// The driver sign-extends some addresses from this many bits.
const ADDRESS_BITS: u32 = 48;

/// Each runtime has its own heap in its own address space, and a record does not say which heap it counts from.
#[derive(Clone, Copy)]
pub enum Heap {
    LevelZero,
    OpenCl,
}

/// The heaps found so far. A large program has thousands of mappings, so they are read only once for each heap.
#[derive(Default)]
pub struct HeapStarts(Mutex<Vec<u64>>);

impl HeapStarts {
    /// Returns the address that an instruction has in stall records.
    pub fn offset_of(&self, gpu_address: u64) -> u64 {
        let gpu_address = gpu_address & ((1 << ADDRESS_BITS) - 1);
        let mut starts = lock(&self.0);
        let known =
            starts.iter().find_map(|&start| gpu_address.checked_sub(start).filter(|&offset| offset < HEAP_BYTES));
        known.unwrap_or_else(|| {
            let mut anonymous =
                mappings::read().into_iter().filter(|mapping| mapping.path.is_none()).map(|its| its.avma);
            let reserved =
                anonymous.find(|avma| avma.contains(&gpu_address) && avma.end - avma.start >= MIN_RESERVED_BYTES);
            let offset =
                gpu_address.wrapping_sub(reserved.map_or(0, |avma| first_heap(avma, gpu_address))) % HEAP_BYTES;
            starts.push(gpu_address.saturating_sub(offset));
            offset
        })
    }
}

/// Linux shows neighbouring reservations as one mapping, whose length tells how many they are.
fn first_heap(mapping_avma: Range<u64>, gpu_address: u64) -> u64 {
    let bytes = mapping_avma.end - mapping_avma.start;
    let (cards, runtimes) = (bytes / BYTES_PER_CARD, bytes % BYTES_PER_CARD / HEAP_ALIGNMENT);
    let each_bytes = if cards > 0 && cards.checked_rem(runtimes) == Some(0) { bytes / runtimes } else { bytes };
    (gpu_address - (gpu_address - mapping_avma.start) % each_bytes).next_multiple_of(HEAP_ALIGNMENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heaps_begin_in_their_own_reservation() {
        let two_runtimes = 0x8000_0000_0000..0x8200_0002_0000;
        assert_eq!(first_heap(two_runtimes.clone(), 0x8000_fff0_0000), 0x8000_0000_0000);
        assert_eq!(first_heap(two_runtimes, 0x8101_fff0_0000), 0x8100_0001_0000);
        // After a failed reservation, the runtime got nine tenths of the size at a page that Linux chose.
        assert_eq!(first_heap(0x7e12_3456_7000..0x7ef8_9abd_7000, 0x7e13_3000_0000), 0x7e12_3457_0000);
    }

    #[test]
    fn without_a_reservation_the_heap_is_aligned_whether_or_not_the_address_is_extended() {
        let starts = HeapStarts::default();
        assert_eq!([0x8001_0010_07c0, 0xffff_8001_0010_07c0].map(|address| starts.offset_of(address)), [0x10_07c0; 2]);
    }
}
