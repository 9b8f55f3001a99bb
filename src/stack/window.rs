//! The stack memory that an unwind reads.

use std::marker::PhantomData;
use std::ops::Range;

use guest::memory;

use crate::unwind::Memory;

/// A word of the stack, counted from the stack pointer towards the root.
pub type Slot = u32;

/// A slot that an unwind read, and what it held.
#[derive(Clone, Copy)]
pub struct Check {
    pub slot: Slot,
    pub value: u64,
}

pub struct StackWindow<'a> {
    start_avma: u64,
    words: *const u64,
    slots: Slot,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> StackWindow<'a> {
    /// # Safety
    /// The range must stay mapped while the window lives.
    #[inline]
    pub unsafe fn live(avma: Range<u64>) -> Self {
        Self::new(avma.start, avma.start as *const u64, avma.end - avma.start)
    }

    /// Copies as much of the stack as is readable and fits the room.
    pub fn copy(start_avma: u64, room: &'a mut [u8]) -> Self {
        let bytes = memory::read_prefix(start_avma, room);
        Self::new(start_avma, room.as_ptr().cast(), bytes as u64)
    }

    #[inline]
    fn new(start_avma: u64, words: *const u64, bytes: u64) -> Self {
        Self { start_avma, words, slots: (bytes / 8).min(Slot::MAX.into()) as Slot, borrow: PhantomData }
    }

    /// Returns `None` outside the window.
    #[inline]
    pub fn read(&self, slot: Slot) -> Option<u64> {
        // SAFETY: the slot is inside the window, which its constructor's caller keeps readable.
        (slot < self.slots).then(|| unsafe { self.words.add(slot as usize).read_unaligned() })
    }

    /// Whether each slot holds its value. The loop has no early exit, as the caller expects a match.
    ///
    /// # Safety
    /// No slot may be past `last`.
    #[inline]
    pub unsafe fn holds(&self, slots: &[Slot], last: Slot, values: &[u64]) -> bool {
        // SAFETY: as in `read`, once `last` is known to be inside the window.
        let difference =
            |(&slot, &value): (&Slot, &u64)| unsafe { self.words.add(slot as usize).read_unaligned() } ^ value;
        last < self.slots && slots.iter().zip(values).map(difference).fold(0, |all, next| all | next) == 0
    }
}

/// A window that notes every slot that is read through it.
pub struct Tracked<'a> {
    window: &'a StackWindow<'a>,
    pub checks: Vec<Check>,
}

impl<'a> Tracked<'a> {
    pub fn new(window: &'a StackWindow) -> Self {
        Self { window, checks: Vec::with_capacity(128) }
    }
}

impl Memory for Tracked<'_> {
    #[inline]
    fn word(&mut self, avma: u64) -> Option<u64> {
        let offset = avma.checked_sub(self.window.start_avma).filter(|offset| offset % 8 == 0)?;
        let slot = Slot::try_from(offset / 8).ok()?;
        self.window.read(slot).inspect(|&value| self.checks.push(Check { slot, value }))
    }
}
