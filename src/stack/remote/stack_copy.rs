//! A thread's stack: a copy of its top, and the rest as it is by the time it is needed.

use super::ProcessMemory;
use super::instruction::Registers;
use crate::unwind::Memory;

const PART_BYTES: u64 = 16 << 10;
/// At most this many parts are read besides the copy. They reach 2 MB, or further past frames that are larger than a part.
const MAX_PARTS: usize = 128;
/// The stack beyond the copy is read only if this much of the copy's end is still as it was.
const COMPARED_BYTES: u64 = 256;
/// The variables in this much of the top of a stack may change at any time, while their callers stay.
const RESTLESS_BYTES: u64 = 4096;

/// A thread's registers and the top of its stack, at one moment.
pub struct StackCopy<'a> {
    pub ip: u64,
    pub sp: u64,
    /// Linux does not give them for a thread that is blocked.
    pub registers: Option<&'a Registers>,
    /// The copy begins at `sp`.
    pub bytes: &'a [u8],
}

impl StackCopy<'_> {
    pub fn end_avma(&self) -> u64 {
        self.sp.saturating_add(self.bytes.len() as u64)
    }
}

pub(super) struct Stack<'a> {
    pub copy: &'a StackCopy<'a>,
    memory: ProcessMemory,
    /// Whether words outside the copy may be read. A scan makes wild guesses, which must not fault in the program's pages.
    pub may_read_on: bool,
    /// The walk has read the copy up to this word.
    outermost_avma: u64,
    /// The part that was read last, after its address.
    part: (u64, Vec<u8>),
    parts_left: usize,
}

impl<'a> Stack<'a> {
    pub fn new(copy: &'a StackCopy, memory: ProcessMemory) -> Self {
        Self { copy, memory, may_read_on: true, outermost_avma: copy.sp, part: (0, Vec::new()), parts_left: MAX_PARTS }
    }

    /// A copy ends at the first page that was never touched, which may be close to the leaf. Of so short a copy, only
    /// the outermost call is compared.
    fn is_end_of_copy_unchanged(&self) -> bool {
        let steady_avma = self.outermost_avma.min(self.copy.sp.saturating_add(RESTLESS_BYTES));
        let start_avma = self.copy.end_avma().saturating_sub(COMPARED_BYTES).max(steady_avma);
        let end = &self.copy.bytes[(start_avma - self.copy.sp) as usize..];
        !end.is_empty() && self.memory.bytes(start_avma, end.len()).is_some_and(|now| now == end)
    }

    #[cold]
    fn read_on(&mut self, avma: u64) -> Option<u64> {
        // What lies just below the stack pointer has been overwritten by now.
        (self.may_read_on && self.copy.sp.wrapping_sub(avma) > 4096).then_some(())?;
        if let Some(word) = word_in(&self.part.1, self.part.0, avma) {
            return Some(word);
        }
        (self.parts_left < MAX_PARTS || self.is_end_of_copy_unchanged()).then_some(())?;
        self.parts_left = self.parts_left.checked_sub(1)?;
        let (start_avma, bytes) = &mut self.part;
        *start_avma = avma & !0xfff;
        bytes.resize(PART_BYTES as usize, 0);
        let length = self.memory.read_prefix(*start_avma, bytes).unwrap_or(0);
        bytes.truncate(length);
        word_in(bytes, *start_avma, avma)
    }
}

impl Memory for Stack<'_> {
    #[inline]
    fn word(&mut self, avma: u64) -> Option<u64> {
        let Some(word) = word_in(self.copy.bytes, self.copy.sp, avma) else { return self.read_on(avma) };
        if self.may_read_on {
            self.outermost_avma = self.outermost_avma.max(avma);
        }
        Some(word)
    }
}

fn word_in(bytes: &[u8], start_avma: u64, avma: u64) -> Option<u64> {
    bytes.get(avma.checked_sub(start_avma)? as usize..)?.first_chunk().copied().map(u64::from_ne_bytes)
}
