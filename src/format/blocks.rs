//! The file's container format: a header, then checksummed blocks that can be rewritten in place.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use anyhow::{Result, bail, ensure};

const FORMAT_VERSION: u32 = 1;
pub const MAGIC: &[u8; 8] = b"AIFLAME\0";
/// The file's header and each block's header have this size, and blocks are aligned to it.
pub const HEADER_BYTES: usize = 32;
const BLOCK_MARKER: u32 = u32::from_le_bytes(*b"\xffBLK");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind(u32);

impl Kind {
    pub const PROCESS: Self = Self(1);
    pub const STATUS: Self = Self(2);
    /// The block's index is the number of its first definition.
    pub const DEFINITIONS: Self = Self(3);
    /// The block's index is the number of its page.
    pub const TOTALS: Self = Self(4);
    /// The block's index is its slot in the ring, and its generation is the segment's number.
    pub const TIMELINE: Self = Self(5);
    /// The payload is the number of the segment that is still filling, then that segment's events.
    pub const TIMELINE_TAIL: Self = Self(6);
    pub const SYMBOLS: Self = Self(7);
    /// The payload lists the work that had begun and not ended at the last flush.
    pub const UNFINISHED: Self = Self(8);
    /// This block marks a recording that was made smaller after its process had ended.
    pub const CONDENSED: Self = Self(9);
}

/// Identifies a block. Of the intact blocks with one name, a reader takes the one with the highest generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BlockName {
    pub kind: Kind,
    pub index: u32,
}

impl BlockName {
    pub fn only(kind: Kind) -> Self {
        Self { kind, index: 0 }
    }
}

pub fn file_header() -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    header[..8].copy_from_slice(MAGIC);
    header[8..12].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    header
}

/// Returns a block's header and payload. The next block starts `capacity` bytes after the header.
pub fn encode_block(name: BlockName, generation: u32, capacity: usize, payload: &[u8]) -> Vec<u8> {
    let words = [
        BLOCK_MARKER,
        name.kind.0,
        name.index,
        generation,
        capacity as u32,
        payload.len() as u32,
        crc32fast::hash(payload),
    ];
    let mut block = Vec::with_capacity(HEADER_BYTES + payload.len());
    block.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    block.extend(crc32fast::hash(&block).to_le_bytes());
    block.extend(payload);
    block
}

pub struct Block {
    pub generation: u32,
    /// The payload is empty if the scan skipped it.
    pub payload: Vec<u8>,
    offset: u64,
    length: u32,
    checksum: u32,
}

impl Block {
    /// Reads a skipped payload. Returns `None` if the writer has overwritten it since the scan.
    pub(crate) fn read_again(&self, file: &File) -> Option<Vec<u8>> {
        let mut payload = vec![0; self.length as usize];
        file.read_exact_at(&mut payload, self.offset).ok()?;
        (crc32fast::hash(&payload) == self.checksum).then_some(payload)
    }
}

#[derive(Default)]
pub struct Blocks {
    newest: BTreeMap<BlockName, Block>,
    /// Counts the offsets at which the scan expected a block and found no intact one.
    pub broken: u64,
    pub file_bytes: u64,
}

impl Blocks {
    pub fn scan(file: impl Read) -> Result<Self> {
        Self::scan_skipping(file, None)
    }

    /// Scans the file. It verifies the blocks of the kind `skipped`, but does not keep their payloads in memory.
    pub(crate) fn scan_skipping(mut file: impl Read, skipped: Option<Kind>) -> Result<Self> {
        let (mut blocks, mut header, mut payload) = (Self::default(), Vec::new(), Vec::new());
        blocks.read(&mut file, HEADER_BYTES as u32, &mut header)?;
        ensure!(!header.is_empty(), "the file is empty");
        ensure!(MAGIC.starts_with(&header[..header.len().min(8)]), "this is not an aiflame recording");
        let Some([_, _, version, ..]) = header_words(&header) else {
            bail!("the file is truncated inside its header");
        };
        ensure!(
            version == FORMAT_VERSION,
            "the file has format version {version} and this aiflame reads version {FORMAT_VERSION}: \
             it is damaged, or needs a newer aiflame"
        );

        let mut searching = false;
        loop {
            blocks.read(&mut file, HEADER_BYTES as u32, &mut header)?;
            let Some(words) = header_words(&header) else { return Ok(blocks) };
            let [marker, kind, index, generation, capacity, length, checksum, header_crc] = words;
            if marker != BLOCK_MARKER || length > capacity || header_crc != crc32fast::hash(&header[..HEADER_BYTES - 4])
            {
                blocks.broken += u64::from(!searching);
                searching = true;
                continue;
            }
            searching = false;
            let (name, offset) = (BlockName { kind: Kind(kind), index }, blocks.file_bytes);
            blocks.read(&mut file, length, &mut payload)?;
            blocks.file_bytes += io::copy(&mut (&mut file).take((capacity - length).into()), &mut io::sink())?;
            if payload.len() != length as usize || crc32fast::hash(&payload) != checksum {
                blocks.broken += 1;
            } else if blocks.newest.get(&name).is_none_or(|newest| generation > newest.generation) {
                let payload = if Some(name.kind) == skipped { Vec::new() } else { payload.clone() };
                blocks.newest.insert(name, Block { generation, payload, offset, length, checksum });
            }
        }
    }

    /// Replaces the buffer's contents with the next `bytes` bytes, or with fewer at the end of the file.
    fn read(&mut self, file: &mut impl Read, bytes: u32, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.clear();
        self.file_bytes += file.take(bytes.into()).read_to_end(buffer)? as u64;
        Ok(())
    }

    pub fn distinct(&self) -> u64 {
        self.newest.len() as u64
    }

    pub fn only(&self, kind: Kind) -> Option<&[u8]> {
        Some(&self.newest.get(&BlockName::only(kind))?.payload)
    }

    /// Removes and returns the blocks of one kind, each with its index, in order of index.
    pub fn take(&mut self, kind: Kind) -> impl Iterator<Item = (u32, Block)> {
        let names = BlockName::only(kind)..=BlockName { kind, index: u32::MAX };
        self.newest.extract_if(names, |_, _| true).map(|(name, block)| (name.index, block))
    }

    pub(crate) fn into_payloads(self) -> impl Iterator<Item = (BlockName, Vec<u8>)> {
        self.newest.into_iter().map(|(name, block)| (name, block.payload))
    }
}

fn header_words(bytes: &[u8]) -> Option<[u32; 8]> {
    let (words, _) = bytes.get(..HEADER_BYTES)?.as_chunks();
    Some(std::array::from_fn(|index| u32::from_le_bytes(words[index])))
}
