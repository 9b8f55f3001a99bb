//! The container: a file header, then checksummed blocks that can be rewritten in place.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

pub const FORMAT_VERSION: u32 = 1;
pub const MAGIC: &[u8; 8] = b"AIFLAME\0";
/// The size of the file's header and of a block's, and the alignment of blocks.
pub const HEADER_BYTES: usize = 32;
const BLOCK_MARKER: u32 = u32::from_le_bytes(*b"\xffBLK");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind(u32);

impl Kind {
    pub const PROCESS: Self = Self(1);
    pub const STATUS: Self = Self(2);
    /// Indexed by the number of its first definition.
    pub const DEFINITIONS: Self = Self(3);
    /// Indexed by page.
    pub const TOTALS: Self = Self(4);
    /// Indexed by place in the ring; the generation is the segment's number.
    pub const TIMELINE: Self = Self(5);
    /// The timeline segment that is still filling, after its number.
    pub const TIMELINE_TAIL: Self = Self(6);
    /// In the symbols file beside a recording.
    pub const SYMBOLS: Self = Self(7);
    /// The work that had begun and not ended at the last flush.
    pub const UNFINISHED: Self = Self(8);
}

/// Of the intact blocks with one name, the one with the highest generation counts.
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

/// A block's header and payload. The next block starts `capacity` bytes after the header.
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

#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub generation: u32,
    pub payload: &'a [u8],
}

#[derive(Default)]
pub struct Blocks<'a> {
    newest: BTreeMap<BlockName, Block<'a>>,
    /// Places where a block should be and no intact one is.
    pub broken: u64,
}

impl<'a> Blocks<'a> {
    pub fn scan(file: &'a [u8]) -> Result<Self> {
        ensure!(!file.is_empty(), "the file is empty");
        ensure!(MAGIC.starts_with(&file[..file.len().min(8)]), "this is not an aiflame recording");
        let Some([_, _, version, ..]) = header_words(file) else {
            bail!("the file is truncated inside its header");
        };
        ensure!(
            version == FORMAT_VERSION,
            "the file has format version {version} and this aiflame reads version {FORMAT_VERSION}: \
             it is damaged, or needs a newer aiflame"
        );

        let mut blocks = Self::default();
        let mut offset = HEADER_BYTES;
        let mut searching = false;
        while let Some(words) = file.get(offset..).and_then(header_words) {
            let [marker, kind, index, generation, capacity, length, payload_crc, header_crc] = words;
            let (header, rest) = file[offset..].split_at(HEADER_BYTES);
            offset += HEADER_BYTES;
            if marker != BLOCK_MARKER || length > capacity || header_crc != crc32fast::hash(&header[..HEADER_BYTES - 4])
            {
                blocks.broken += u64::from(!searching);
                searching = true;
                continue;
            }
            searching = false;
            offset += capacity as usize;
            match rest.get(..length as usize).filter(|payload| crc32fast::hash(payload) == payload_crc) {
                Some(payload) => blocks.offer(BlockName { kind: Kind(kind), index }, Block { generation, payload }),
                None => blocks.broken += 1,
            }
        }
        Ok(blocks)
    }

    fn offer(&mut self, name: BlockName, block: Block<'a>) {
        let newest = self.newest.entry(name).or_insert(block);
        if block.generation > newest.generation {
            *newest = block;
        }
    }

    pub fn distinct(&self) -> u64 {
        self.newest.len() as u64
    }

    pub fn only(&self, kind: Kind) -> Option<&'a [u8]> {
        Some(self.newest.get(&BlockName::only(kind))?.payload)
    }

    /// The blocks of one kind, with their indexes, in order of index.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (u32, Block<'a>)> {
        let names = BlockName::only(kind)..=BlockName { kind, index: u32::MAX };
        self.newest.range(names).map(|(name, &block)| (name.index, block))
    }
}

fn header_words(bytes: &[u8]) -> Option<[u32; 8]> {
    let (words, _) = bytes.get(..HEADER_BYTES)?.as_chunks();
    Some(std::array::from_fn(|index| u32::from_le_bytes(words[index])))
}
