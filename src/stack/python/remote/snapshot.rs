//! Copies of a process's memory. What a reader used last time is copied at once, so that all of it is of nearly one moment.

use std::cell::RefCell;
use std::ops::Range;

use super::super::objects::Memory;
use crate::remote::ProcessMemory;

/// Copying a gap of this size costs about as much as one more part. It is less than a page, so the gap is mapped.
const MAX_GAP_BYTES: u64 = 2048;
pub const PAGE_BYTES: u64 = 4096;
/// What was not foreseen is copied from the start of its page, and this far beyond its end.
const TRAILING_BYTES: u64 = 512;
/// Nothing more is copied after this much, nor any larger piece.
const MAX_BYTES: u64 = 4 << 20;
const MAX_C_STRING_BYTES: u64 = 1024;
/// A plan forgets what has gone unused for this many parts, counted over all its uses.
const PARTS_BETWEEN_TRIMS: usize = 200;
const MAX_USES_BETWEEN_TRIMS: usize = 32;

/// Returns `None` for what cannot be an object's memory.
pub fn span(avma: u64, length: u64) -> Option<Range<u64>> {
    ((PAGE_BYTES..1 << 62).contains(&avma) && length <= MAX_BYTES).then(|| avma..avma + length)
}

fn merge(spans: &mut Vec<Range<u64>>) {
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, last| {
        let is_near = next.start <= last.end + MAX_GAP_BYTES;
        last.end = if is_near { last.end.max(next.end) } else { last.end };
        is_near
    });
}

/// The memory that a reader has needed lately.
#[derive(Default)]
pub struct Plan {
    spans: Vec<Range<u64>>,
    recent: Vec<Range<u64>>,
    uses: usize,
}

impl Plan {
    pub fn learn(&mut self, snapshot: &mut Snapshot) {
        self.recent.append(&mut snapshot.used);
        merge(&mut self.recent);
        self.uses += 1;
        let is_due = self.uses >= MAX_USES_BETWEEN_TRIMS || self.uses * self.spans.len() >= PARTS_BETWEEN_TRIMS;
        if is_due {
            (self.spans, self.uses) = (std::mem::take(&mut self.recent), 0);
        } else if snapshot.lacked_any {
            self.spans.extend_from_slice(&self.recent);
            merge(&mut self.spans);
        }
    }
}

struct Part {
    avma: Range<u64>,
    /// Where it begins in the buffer.
    offset: usize,
}

pub struct Snapshot {
    memory: ProcessMemory,
    /// Only the first `filled` bytes are in use, so that the rest need not be cleared again.
    buffer: Vec<u8>,
    filled: usize,
    /// The first `sorted` are in order of their addresses, and were copied together.
    parts: Vec<Part>,
    sorted: usize,
    used: Vec<Range<u64>>,
    lacked_any: bool,
    /// Counts the copies made since the first.
    pub late_copies: usize,
    /// A read through [`Memory`] has failed, and has given zeros.
    pub has_failed: bool,
}

impl Default for Snapshot {
    fn default() -> Self {
        Self {
            memory: ProcessMemory { tid: 0 },
            buffer: Vec::new(),
            filled: 0,
            parts: Vec::new(),
            sorted: 0,
            used: Vec::new(),
            lacked_any: false,
            late_copies: 0,
            has_failed: false,
        }
    }
}

impl Snapshot {
    /// Fills the snapshots anew, one after the other, with one system call.
    pub fn take<const N: usize>(memory: ProcessMemory, planned: [(&mut Self, &Plan); N]) {
        let snapshots = planned.map(|(snapshot, plan)| {
            snapshot.reset(memory);
            snapshot.add(&plan.spans);
            (snapshot, 0)
        });
        Self::fill(memory, snapshots);
    }

    pub fn reset(&mut self, memory: ProcessMemory) {
        self.forget_copies();
        self.used.clear();
        (self.memory, self.lacked_any, self.late_copies, self.has_failed) = (memory, false, 0, false);
    }

    pub fn forget_copies(&mut self) {
        self.parts.clear();
        (self.filled, self.sorted) = (0, 0);
    }

    /// Takes spans that are in order, and makes room for them.
    fn add(&mut self, spans: &[Range<u64>]) {
        let is_first = self.parts.is_empty();
        for avma in spans {
            let length = avma.end - avma.start;
            if self.filled as u64 + length <= MAX_BYTES {
                self.parts.push(Part { avma: avma.clone(), offset: self.filled });
                self.filled += length as usize;
            }
        }
        self.sorted = if is_first { self.parts.len() } else { self.sorted };
        self.buffer.resize(self.buffer.len().max(self.filled), 0);
    }

    /// Copies each snapshot's parts from the given one on. A part is cut short where its memory is unreadable.
    fn fill<const N: usize>(memory: ProcessMemory, snapshots: [(&mut Self, usize); N]) {
        let count = snapshots.iter().map(|(snapshot, first)| snapshot.parts.len() - first).sum();
        let (mut buffers, mut extents) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for (snapshot, first) in snapshots {
            let offset = snapshot.parts.get(first).map_or(0, |part| part.offset);
            let mut rest = &mut snapshot.buffer[offset..];
            for Part { avma, .. } in &mut snapshot.parts[first..] {
                let (buffer, after) = rest.split_at_mut((avma.end - avma.start) as usize);
                rest = after;
                buffers.push((avma.start, buffer));
                extents.push(avma);
            }
        }
        let mut next = 0;
        while next < count {
            let mut copied = memory.read_parts(&mut buffers[next..]) as u64;
            for extent in &mut extents[next..] {
                next += 1;
                let Some(left) = copied.checked_sub(extent.end - extent.start) else {
                    extent.end = extent.start + copied;
                    break;
                };
                copied = left;
            }
        }
    }

    /// Copies all that it lacks of these spans with one system call.
    pub fn fetch(&mut self, spans: impl IntoIterator<Item = Range<u64>>) {
        let mut lacking = Vec::from_iter(spans.into_iter().filter(|span| self.part_of(span).is_none()));
        if !lacking.is_empty() {
            merge(&mut lacking);
            let first = self.parts.len();
            self.add(&lacking);
            (self.lacked_any, self.late_copies) = (true, self.late_copies + 1);
            Self::fill(self.memory, [(self, first)]);
        }
    }

    /// Two spans in the same part were copied at nearly one moment.
    pub fn part_of(&self, span: &Range<u64>) -> Option<usize> {
        let holds =
            |&index: &usize| self.parts[index].avma.start <= span.start && span.end <= self.parts[index].avma.end;
        let sorted = self.parts[..self.sorted].partition_point(|part| part.avma.start <= span.start).checked_sub(1);
        sorted.filter(holds).or_else(|| (self.sorted..self.parts.len()).rfind(holds))
    }

    /// Has the next snapshot hold the span.
    pub fn want(&mut self, span: Range<u64>) {
        self.lacked_any |= self.part_of(&span).is_none();
        self.note_use(span);
    }

    fn note_use(&mut self, span: Range<u64>) {
        // A chain of frames goes back and forth between the data stack and the C stack.
        let is_near =
            |it: &&mut Range<u64>| span.start <= it.end + MAX_GAP_BYTES && it.start <= span.end + MAX_GAP_BYTES;
        match self.used.iter_mut().rev().take(2).find(is_near) {
            Some(near) => *near = near.start.min(span.start)..near.end.max(span.end),
            None => self.used.push(span),
        }
    }

    /// Returns the bytes if they have been copied.
    pub fn peek(&self, avma: u64, length: u64) -> Option<Window<'_>> {
        Some(self.window(self.part_of(&span(avma, length)?)?, avma, length))
    }

    /// Returns the bytes, and copies them now if need be.
    pub fn get(&mut self, avma: u64, length: u64) -> Option<Window<'_>> {
        let wanted = span(avma, length)?;
        let part = self.part_of(&wanted).or_else(|| {
            let end = (wanted.end + TRAILING_BYTES).min(wanted.end.next_multiple_of(PAGE_BYTES));
            self.fetch(Some(avma - avma % PAGE_BYTES..end));
            self.part_of(&wanted)
        })?;
        self.note_use(wanted);
        Some(self.window(part, avma, length))
    }

    pub fn word(&mut self, object: u64, offset: u64) -> Option<u64> {
        let avma = object.checked_add(offset)?;
        Some(self.get(avma, 8)?.word(avma, 0))
    }

    fn window(&self, part: usize, avma: u64, length: u64) -> Window<'_> {
        let offset = self.parts[part].offset + (avma - self.parts[part].avma.start) as usize;
        Window { avma, bytes: &self.buffer[offset..][..length as usize], part }
    }
}

/// The copy of one structure. Whatever lies outside it reads as zeros.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub avma: u64,
    pub bytes: &'a [u8],
    pub part: usize,
}

impl<'a> Window<'a> {
    fn from(self, avma: u64) -> &'a [u8] {
        self.bytes.get(avma.wrapping_sub(self.avma) as usize..).unwrap_or_default()
    }
}

impl<'a> Memory for Window<'a> {
    type Bytes = &'a [u8];

    fn array<const N: usize>(self, avma: u64) -> [u8; N] {
        self.from(avma).first_chunk().copied().unwrap_or([0; N])
    }

    fn bytes(self, avma: u64, length: u64) -> Self::Bytes {
        self.from(avma).get(..length as usize).unwrap_or_default()
    }

    fn c_string(self, avma: u64) -> Self::Bytes {
        self.from(avma).split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl Memory for &RefCell<Snapshot> {
    type Bytes = Vec<u8>;

    fn array<const N: usize>(self, avma: u64) -> [u8; N] {
        let mut snapshot = self.borrow_mut();
        let array = snapshot.get(avma, N as u64).map(|window| window.array(avma));
        snapshot.has_failed |= array.is_none();
        array.unwrap_or([0; N])
    }

    fn bytes(self, avma: u64, length: u64) -> Self::Bytes {
        let mut snapshot = self.borrow_mut();
        let bytes = snapshot.get(avma, length).map(|window| window.bytes.to_vec());
        snapshot.has_failed |= bytes.is_none();
        bytes.unwrap_or_default()
    }

    fn c_string(self, avma: u64) -> Self::Bytes {
        let bytes = (0..MAX_C_STRING_BYTES).map(|offset| self.byte(avma, offset));
        bytes.take_while(|&byte| byte != 0).collect()
    }
}
