//! Reads whatever is intact of a recording, be it finished, live, killed or damaged.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::blocks::{Blocks, Kind};
use super::records::{Definition, Entity, EntityId, Key, Process, Span, Status, Sums, Unfinished, decode};
use super::writer::DefinitionBlock;
use crate::regular_file;

pub const MAX_FILE_BYTES: u64 = 4 << 30;
/// Of all rows together. It keeps sums of counts far from overflowing.
const MAX_COUNT: u64 = 1_000_000_000_000_000;
/// The process and both status blocks lie within this many bytes of the start.
const HEAD_BYTES: u64 = 8 << 10;

pub struct Recording {
    pub process: Process,
    pub finished: bool,
    pub totals: Vec<(Key, Sums)>,
    pub unfinished: Vec<Unfinished>,
    pub damage: Option<Damage>,
    /// Whether the ring has dropped nothing yet.
    pub timeline_is_whole: bool,
    definitions: BTreeMap<u32, Definition>,
    timeline_segments: Vec<Vec<u8>>,
}

pub struct Damage {
    pub blocks: u64,
    pub cause: String,
}

impl Recording {
    pub fn read(file: impl Read, file_bytes: u64) -> Result<Self> {
        ensure!(
            file_bytes <= MAX_FILE_BYTES,
            "the file has {file_bytes} bytes, past the limit of 4 GiB for a recording"
        );
        let mut bytes = Vec::with_capacity(file_bytes as usize);
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Self::parse(&bytes)
    }

    pub fn parse(file: &[u8]) -> Result<Self> {
        let blocks = Blocks::scan(file)?;
        let (process, status) = head(&blocks)?;
        let mut undecodable = 0;
        let mut definitions = BTreeMap::new();
        for (first, block) in blocks.all(Kind::DEFINITIONS) {
            definitions.extend((first..=u32::MAX).zip(records(block.payload, &mut undecodable)));
        }
        let mut totals = Vec::new();
        for (_, block) in blocks.all(Kind::TOTALS) {
            totals.extend(records::<(Key, Sums)>(block.payload, &mut undecodable));
        }
        let unfinished = records(blocks.only(Kind::UNFINISHED).unwrap_or_default(), &mut undecodable).collect();
        let impossible = remove_impossible_counts(&mut totals);
        let damage = match &status {
            Some(status) => damage(&blocks, status, file.len() as u64, undecodable),
            None => {
                Some(Damage { blocks: blocks.broken.max(1), cause: "is truncated or corrupt near its start".into() })
            }
        };
        let damage = damage.or(impossible);
        let (timeline_segments, timeline_is_whole) = latest_segments(&blocks);
        Ok(Self {
            process,
            finished: status.is_some_and(|status| status.finished),
            totals,
            unfinished,
            damage,
            definitions,
            timeline_segments,
            timeline_is_whole,
        })
    }

    /// Without a timeline.
    pub fn in_memory(process: Process, blocks: &[DefinitionBlock], totals: Vec<(Key, Sums)>) -> Self {
        let definitions = blocks.iter().flat_map(|block| (block.first..).zip(decode(&block.bytes).flatten())).collect();
        let (timeline_segments, timeline_is_whole) = (Vec::new(), false);
        Self {
            process,
            finished: true,
            totals,
            unfinished: Vec::new(),
            damage: None,
            definitions,
            timeline_segments,
            timeline_is_whole,
        }
    }

    /// For a reader that needs only the totals.
    pub fn without_timeline(self) -> Self {
        Self { timeline_segments: Vec::new(), timeline_is_whole: false, ..self }
    }

    /// `None` if the definition was in a damaged part of the file.
    pub fn get<Id: EntityId>(&self, id: Id) -> Option<&Id::Entity> {
        Entity::from_definition(self.definitions.get(&id.number())?)
    }

    /// Each with its number, in order.
    pub fn definitions(&self) -> impl Iterator<Item = (u32, &Definition)> {
        self.definitions.iter().map(|(&number, definition)| (number, definition))
    }

    /// In the order in which they were defined.
    pub fn all<'a, E: Entity + 'a>(&'a self) -> impl Iterator<Item = (E::Id, &'a E)> {
        self.definitions
            .iter()
            .filter_map(|(&number, definition)| Some((E::Id::from_number(number), E::from_definition(definition)?)))
    }

    pub fn timeline(&self) -> impl Iterator<Item = Span> {
        self.timeline_segments.iter().flat_map(|segment| decode(segment)).flatten()
    }
}

/// Who wrote a recording and when last, without reading its body.
pub fn read_head(path: &Path) -> Result<(Process, Status)> {
    let mut bytes = Vec::new();
    regular_file::open(path)?.take(HEAD_BYTES).read_to_end(&mut bytes)?;
    let (process, status) = head(&Blocks::scan(&bytes)?)?;
    Ok((process, status.unwrap_or_default()))
}

fn head(blocks: &Blocks) -> Result<(Process, Option<Status>)> {
    let process = blocks
        .only(Kind::PROCESS)
        .and_then(|payload| postcard::from_bytes(payload).ok())
        .context("the start of the file is truncated or corrupt, so nothing says which process it describes")?;
    let status = blocks.only(Kind::STATUS).and_then(|payload| postcard::from_bytes(payload).ok());
    Ok((process, status))
}

fn records<'a, T: Deserialize<'a>>(payload: &'a [u8], undecodable: &mut u64) -> impl Iterator<Item = T> {
    decode(payload).filter_map(|record| {
        *undecodable += u64::from(record.is_none());
        record
    })
}

fn remove_impossible_counts(totals: &mut Vec<(Key, Sums)>) -> Option<Damage> {
    let (rows, mut room) = (totals.len(), MAX_COUNT);
    totals.retain(|(_, sums)| room.checked_sub(sums.count).map(|left| room = left).is_some());
    (totals.len() < rows).then(|| Damage { blocks: 1, cause: "has counts past the limit of 10^15 in all".into() })
}

fn damage(blocks: &Blocks, status: &Status, file_bytes: u64, undecodable: u64) -> Option<Damage> {
    let missing = status.blocks.saturating_sub(blocks.distinct());
    // Until its writer has finished, one broken block is just a write that was under way.
    let broken = if status.finished || blocks.broken > 1 { blocks.broken } else { 0 };
    let cause = if file_bytes < status.file_bytes {
        format!("is truncated: it has {file_bytes} of {} bytes", status.file_bytes)
    } else if missing + broken > 0 {
        "is corrupt: parts of it fail their checksum".to_owned()
    } else if undecodable > 0 {
        "holds records that need a newer aiflame".to_owned()
    } else {
        return None;
    };
    Some(Damage { blocks: (missing.max(broken) + undecodable).max(1), cause })
}

/// The newest segments that follow one another without a gap, oldest first, and whether they are all.
fn latest_segments(blocks: &Blocks) -> (Vec<Vec<u8>>, bool) {
    let mut segments = BTreeMap::new();
    if let Some((number, spans)) = blocks.only(Kind::TIMELINE_TAIL).and_then(<[u8]>::split_first_chunk) {
        segments.insert(u32::from_le_bytes(*number), spans);
    }
    segments.extend(blocks.all(Kind::TIMELINE).map(|(_, block)| (block.generation, block.payload)));
    let newest = segments.keys().next_back().copied().unwrap_or(0);
    let mut latest: Vec<_> = (0..=newest).rev().map_while(|number| Some(segments.get(&number)?.to_vec())).collect();
    latest.reverse();
    let is_whole = latest.len() > newest as usize;
    (latest, is_whole)
}
