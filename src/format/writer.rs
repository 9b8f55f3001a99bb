//! Places blocks in the file so that it stops growing, and so that a torn write loses no earlier data.

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::blocks::{BlockName, HEADER_BYTES, Kind, encode_block, file_header};
use super::records::{Key, Process, Status, Sums, Unfinished, encode_all};

/// A timeline segment holds at most this much. With its header it fills 32 KiB.
pub const SEGMENT_BYTES: usize = (32 << 10) - HEADER_BYTES;
/// Any [`Status`] fits in this many bytes, so its blocks never move from the head of the file.
const MIN_REWRITABLE_BYTES: usize = 64;

pub trait Storage {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

/// A chunk of encoded timeline events. Segments are numbered from 0 in the order of the run.
#[derive(Clone, Default)]
pub struct Segment {
    pub number: u32,
    pub spans: Vec<u8>,
}

/// Encoded definitions, and the number of the first.
#[derive(Clone)]
pub struct DefinitionBlock {
    pub first: u32,
    pub bytes: Arc<[u8]>,
}

#[derive(Default)]
pub struct Changes {
    pub definitions: Vec<DefinitionBlock>,
    pub totals_pages: Vec<(u32, Vec<(Key, Sums)>)>,
    pub full_segments: Vec<Segment>,
    pub timeline_tail: Option<Segment>,
    /// If present, this list replaces the previous one.
    pub unfinished: Option<Vec<Unfinished>>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.definitions.is_empty()
            && self.totals_pages.is_empty()
            && self.full_segments.is_empty()
            && self.timeline_tail.is_none()
            && self.unfinished.is_none()
    }
}

#[derive(Clone, Copy, Default)]
struct Slot {
    offset: u64,
    capacity: usize,
}

/// A rewritten block alternates between two slots, so the previous version survives a torn write.
#[derive(Clone, Copy, Default)]
struct Rewritable {
    generation: u32,
    slots: [Slot; 2],
}

pub struct Writer<S> {
    pub storage: S,
    next_offset: u64,
    file_bytes: u64,
    appended_blocks: u64,
    rewritable: FxHashMap<BlockName, Rewritable>,
    ring: Vec<Slot>,
    ring_segments: usize,
}

impl<S: Storage> Writer<S> {
    pub fn new(mut storage: S, process: &Process, timeline_bytes: u64) -> io::Result<Self> {
        storage.write_at(&file_header(), 0)?;
        let mut writer = Self {
            storage,
            next_offset: HEADER_BYTES as u64,
            file_bytes: 0,
            appended_blocks: 0,
            rewritable: FxHashMap::default(),
            ring: Vec::new(),
            // The two slots of the tail count towards the timeline's size.
            ring_segments: (timeline_bytes as usize / (SEGMENT_BYTES + HEADER_BYTES)).saturating_sub(2),
        };
        writer.append(BlockName::only(Kind::PROCESS), &encode_all([process]))?;
        for _ in 0..2 {
            writer.write_status(process.start_unix_ns, false)?;
        }
        Ok(writer)
    }

    pub fn flush(&mut self, changes: &Changes, now_unix_ns: u64, finished: bool) -> io::Result<()> {
        // Definitions are written first, so that no record reaches the file before a definition that it refers to.
        for block in &changes.definitions {
            self.append(BlockName { kind: Kind::DEFINITIONS, index: block.first }, &block.bytes)?;
        }
        for (page, rows) in &changes.totals_pages {
            self.rewrite(BlockName { kind: Kind::TOTALS, index: *page }, &encode_all(rows))?;
        }
        for segment in &changes.full_segments {
            self.write_to_ring(segment)?;
        }
        if let Some(tail) = &changes.timeline_tail {
            let payload = [&tail.number.to_le_bytes()[..], &tail.spans].concat();
            self.rewrite(BlockName::only(Kind::TIMELINE_TAIL), &payload)?;
        }
        if let Some(unfinished) = &changes.unfinished {
            self.rewrite(BlockName::only(Kind::UNFINISHED), &encode_all(unfinished))?;
        }
        self.write_status(now_unix_ns, finished)
    }

    fn write_status(&mut self, written_unix_ns: u64, finished: bool) -> io::Result<()> {
        let blocks = self.appended_blocks + (self.rewritable.len() + self.ring.len()) as u64;
        let status = Status { written_unix_ns, finished, file_bytes: self.file_bytes, blocks };
        self.rewrite(BlockName::only(Kind::STATUS), &encode_all([status]))
    }

    fn append(&mut self, name: BlockName, payload: &[u8]) -> io::Result<()> {
        let slot = self.allocate(payload.len());
        self.appended_blocks += 1;
        self.write(name, 0, slot, payload)
    }

    fn rewrite(&mut self, name: BlockName, payload: &[u8]) -> io::Result<()> {
        let mut block = self.rewritable.get(&name).copied().unwrap_or_default();
        block.generation += 1;
        let slot = &mut block.slots[block.generation as usize % 2];
        if slot.capacity < payload.len().max(1) {
            *slot = self.allocate(payload.len().next_power_of_two().max(MIN_REWRITABLE_BYTES));
        }
        let slot = *slot;
        self.rewritable.insert(name, block);
        self.write(name, block.generation, slot, payload)
    }

    fn write_to_ring(&mut self, segment: &Segment) -> io::Result<()> {
        let Some(index) = (segment.number as usize).checked_rem(self.ring_segments) else { return Ok(()) };
        let index = index.min(self.ring.len());
        if index == self.ring.len() {
            let slot = self.allocate(SEGMENT_BYTES);
            self.ring.push(slot);
        }
        let name = BlockName { kind: Kind::TIMELINE, index: index as u32 };
        self.write(name, segment.number, self.ring[index], &segment.spans)
    }

    fn allocate(&mut self, bytes: usize) -> Slot {
        let slot = Slot { offset: self.next_offset, capacity: bytes.next_multiple_of(HEADER_BYTES) };
        self.next_offset += (HEADER_BYTES + slot.capacity) as u64;
        slot
    }

    fn write(&mut self, name: BlockName, generation: u32, slot: Slot, payload: &[u8]) -> io::Result<()> {
        let block = encode_block(name, generation, slot.capacity, payload);
        self.file_bytes = self.file_bytes.max(slot.offset + block.len() as u64);
        self.storage.write_at(&block, slot.offset)
    }
}
