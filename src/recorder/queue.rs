//! A queue from one thread of the program's to whoever holds the aggregator.

use guest::prefetch::prefetch_for_writing_after;
use guest::unshared::Unshared;

/// A queue is read in chunks of this many items, so that its thread gets room back early.
const CHUNK_ITEMS: usize = 256;
/// Looking at how full a queue is takes a cache line from the collector, so its thread looks this often in one round of it.
pub const LOOKS_IN_A_ROUND: usize = 512;

pub struct Outbox<T, const CAPACITY: usize>(Unshared<(rtrb::Producer<T>, usize)>);

pub struct Inbox<T>(rtrb::Consumer<T>);

impl<T, const CAPACITY: usize> Outbox<T, CAPACITY> {
    /// # Safety
    /// As for [`Unshared::new`].
    pub unsafe fn new() -> (Self, Inbox<T>) {
        let (queue, inbox) = rtrb::RingBuffer::new(CAPACITY);
        // SAFETY: passed on to the caller.
        (Self(unsafe { Unshared::new((queue, 0)) }), Inbox(inbox))
    }

    pub fn queued(&self) -> usize {
        self.0.with(|(queue, _)| CAPACITY - queue.slots()).unwrap_or(0)
    }

    /// Pushes an item, or returns `None` if the queue is full. If it has looked, it returns how full the queue is, where
    /// [`LOOKS_IN_A_ROUND`] is full, and else 0.
    ///
    /// The item is made in its slot. A copy would read it in other widths than it was written in, and so wait for every
    /// earlier write.
    #[inline(always)]
    pub fn push(&self, item: impl FnOnce() -> T) -> Option<usize> {
        let look_every = CAPACITY / LOOKS_IN_A_ROUND;
        self.0.with(|(queue, sent)| {
            let mut chunk = queue.write_chunk_uninit(1).ok()?;
            let slot = chunk.as_mut_slices().0.first_mut()?;
            prefetch_for_writing_after(slot);
            slot.write(item());
            // SAFETY: its one slot has been written.
            unsafe { chunk.commit_all() };
            *sent = sent.wrapping_add(1);
            Some(if sent.is_multiple_of(look_every) { (CAPACITY - queue.slots()) / look_every } else { 0 })
        })?
    }
}

impl<T> Inbox<T> {
    /// Reads only the present items, or a thread that keeps pushing would keep the reader here.
    #[inline]
    pub fn read(&mut self, mut enter: impl FnMut(&T)) {
        let mut remaining = self.0.slots();
        while let Some(chunk) = self.0.read_chunk(remaining.min(CHUNK_ITEMS)).ok().filter(|_| remaining > 0) {
            remaining -= chunk.len();
            for items in <[_; 2]>::from(chunk.as_slices()) {
                items.iter().for_each(&mut enter);
            }
            chunk.commit_all();
        }
    }
}
