//! Reads whatever is intact of a recording, whether it is finished, live, killed or damaged.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::de::{Deserialize, DeserializeOwned};

use super::blocks::{Block, Blocks, Kind};
use super::records::*;
use super::writer::DefinitionBlock;
use crate::regular_file;

pub(crate) const MAX_FILE_BYTES: u64 = 4 << 30;
/// The counts of all rows together may not pass this, which keeps their sums far from overflowing.
const MAX_COUNT: u64 = 1_000_000_000_000_000;
/// The process, status and condensed blocks lie within this many bytes of the file's start.
const HEAD_BYTES: u64 = 8 << 10;

#[derive(Default)]
pub struct Recording {
    pub process: Process,
    pub finished: bool,
    pub totals: Vec<(Key, Sums)>,
    pub unfinished: Vec<Unfinished>,
    pub damage: Option<Damage>,
    /// True if the timeline's ring has dropped nothing yet.
    pub timeline_is_whole: bool,
    pub condensed: Option<Condensed>,
    /// In a [part](super::parts), maps an operator to its time in calls and waits whose rows are in other parts.
    pub delegated_elsewhere_ns: FxHashMap<OperatorId, u64>,
    /// In a part, lists the kernels' sampled instructions from all parts.
    pub(super) locations_of_all_parts: Vec<(WorkId, CodeLocation)>,
    /// The definitions are in order of number.
    pub(super) definitions: IndexMap<u32, Definition, FxBuildHasher>,
    pub(super) timeline_segments: Vec<Segment>,
}

pub(super) enum Segment {
    InMemory(Vec<u8>),
    InFile(Block),
}

impl Segment {
    pub fn spans(&self, file: Option<&File>) -> Cow<'_, [u8]> {
        match self {
            Self::InMemory(spans) => spans.into(),
            Self::InFile(block) => file.and_then(|file| block.read_again(file)).unwrap_or_default().into(),
        }
    }
}

/// Receives the definitions and rows as they are read, each with its encoded bytes.
pub(super) trait Sink {
    /// The reader calls this in order of number.
    fn add_definition(&mut self, number: u32, definition: Definition, bytes: &[u8], recording: &mut Recording);
    fn add_row(&mut self, row: (Key, Sums), bytes: &[u8], recording: &mut Recording);
}

struct KeepAll;

impl Sink for KeepAll {
    fn add_definition(&mut self, number: u32, definition: Definition, _: &[u8], recording: &mut Recording) {
        recording.definitions.insert(number, definition);
    }

    fn add_row(&mut self, row: (Key, Sums), _: &[u8], recording: &mut Recording) {
        recording.totals.push(row);
    }
}

pub struct Head {
    pub process: Process,
    pub status: Option<Status>,
    pub condensed: Option<Condensed>,
}

pub struct Damage {
    pub blocks: u64,
    pub cause: String,
}

impl Recording {
    pub fn read(file: impl Read, file_bytes: u64) -> Result<Self> {
        Self::decode(scan(file, file_bytes, None)?, &mut KeepAll)
    }

    pub fn read_totals(file: impl Read, file_bytes: u64) -> Result<Self> {
        let recording = Self::decode(scan(file, file_bytes, Some(Kind::TIMELINE))?, &mut KeepAll)?;
        Ok(Self { timeline_segments: Vec::new(), timeline_is_whole: false, ..recording })
    }

    pub fn parse(file: &[u8]) -> Result<Self> {
        Self::read(file, file.len() as u64)
    }

    pub(super) fn decode(mut blocks: Blocks, sink: &mut impl Sink) -> Result<Self> {
        let (Head { process, status, condensed }, distinct_blocks) = (Head::of(&blocks)?, blocks.distinct());
        let finished = status.as_ref().is_some_and(|status| status.finished);
        let mut recording = Self { process, finished, condensed, ..Self::default() };
        let (mut undecodable, mut latest) = (0, None);
        for (first, block) in blocks.take(Kind::DEFINITIONS) {
            for (number, (definition, bytes)) in (first..=u32::MAX).zip(records(&block.payload, &mut undecodable)) {
                if Some(number) > latest {
                    latest = Some(number);
                    sink.add_definition(number, definition, bytes, &mut recording);
                }
            }
        }
        let (mut count_left, mut impossible) = (MAX_COUNT, None);
        for (_, block) in blocks.take(Kind::TOTALS) {
            for (row, bytes) in records::<(Key, Sums)>(&block.payload, &mut undecodable) {
                match count_left.checked_sub(row.1.count) {
                    Some(left) => {
                        count_left = left;
                        sink.add_row(row, bytes, &mut recording);
                    }
                    None => impossible = Some("has counts past the limit of 10^15 in all"),
                }
            }
        }
        let unfinished = records(blocks.only(Kind::UNFINISHED).unwrap_or_default(), &mut undecodable);
        recording.unfinished = unfinished.map(|(work, _)| work).collect();
        let without_status =
            || Damage { blocks: blocks.broken.max(1), cause: "is truncated or corrupt near its start".into() };
        let damage = status
            .map_or_else(|| Some(without_status()), |status| damage(&blocks, distinct_blocks, &status, undecodable));
        recording.damage = damage.or(impossible.map(|cause| Damage { blocks: 1, cause: cause.into() }));
        (recording.timeline_segments, recording.timeline_is_whole) = latest_segments(&mut blocks);
        Ok(recording)
    }

    /// Builds a recording, without a timeline, from what a live process holds in memory.
    pub fn in_memory(process: Process, blocks: &[DefinitionBlock], totals: Vec<(Key, Sums)>) -> Self {
        let definitions = blocks.iter().flat_map(|block| (block.first..).zip(decode(&block.bytes).flatten())).collect();
        Self { process, finished: true, totals, definitions, ..Self::default() }
    }

    /// Returns `None` if the definition was in a damaged part of the file.
    pub fn get<Id: EntityId>(&self, id: Id) -> Option<&Id::Entity> {
        Entity::from_definition(self.definitions.get(&id.number())?)
    }

    pub fn definitions(&self) -> impl Iterator<Item = (u32, &Definition)> {
        self.definitions.iter().map(|(&number, definition)| (number, definition))
    }

    pub fn all<'a, E: Entity + 'a>(&'a self) -> impl Iterator<Item = (E::Id, &'a E)> {
        self.definitions
            .iter()
            .filter_map(|(&number, definition)| Some((E::Id::from_number(number), E::from_definition(definition)?)))
    }

    /// Returns the sampled locations in file order, with repeats. A part returns those of the whole recording.
    pub fn sampled_kernel_locations(&self) -> impl DoubleEndedIterator<Item = (WorkId, CodeLocation)> {
        let own = self.totals.iter().filter_map(|(key, _)| match *key {
            Key::Samples { site, location, .. } => Some((site.work, location)),
            _ => None,
        });
        self.locations_of_all_parts.iter().copied().chain(own)
    }

    /// Returns the unfinished work, except calls that a torn or running flush has already added to the totals.
    pub fn still_unfinished(&self) -> Vec<Unfinished> {
        let keys_of = |work| match work {
            UnfinishedWork::Operator { operator, thread, kernel, .. } => {
                [Some(Key::Operators { operator, thread }), kernel.map(|(site, _)| Key::Launches(site))]
            }
            _ => [None; 2],
        };
        let keys = self.unfinished.iter().flat_map(|unfinished| keys_of(unfinished.work)).flatten();
        let mut times_ns = FxHashMap::from_iter(keys.map(|key| (key, 0)));
        for (key, sums) in &self.totals {
            times_ns.get_mut(key).into_iter().for_each(|ns| *ns = sums.ns);
        }
        let is_open = |unfinished: &Unfinished| match unfinished.work {
            work @ UnfinishedWork::Operator { finished_ns, .. } => {
                keys_of(work).iter().flatten().map(|key| times_ns[key]).fold(0, u64::saturating_add) <= finished_ns
            }
            _ => true,
        };
        self.unfinished.iter().copied().filter(is_open).collect()
    }

    pub fn rank(&self) -> Option<u32> {
        let by_framework = self.all::<FrameworkRank>().next().map(|(_, rank)| rank.0);
        by_framework.or_else(|| self.all::<Rank>().next().map(|(_, rank)| rank.0))
    }

    pub fn timeline(&self) -> impl Iterator<Item = Span> {
        self.timeline_records().flatten()
    }

    /// Returns the timeline's events, with a `None` where the rest of a segment does not decode.
    pub fn timeline_records(&self) -> impl Iterator<Item = Option<Span>> {
        self.timeline_segments.iter().flat_map(|segment| Vec::from_iter(decode(&segment.spans(None))))
    }
}

pub(super) fn scan(file: impl Read, file_bytes: u64, skipped: Option<Kind>) -> Result<Blocks> {
    ensure!(file_bytes <= MAX_FILE_BYTES, "the file has {file_bytes} bytes, past the limit of 4 GiB for a recording");
    Blocks::scan_skipping(file.take(MAX_FILE_BYTES), skipped)
}

impl Head {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::with_capacity(HEAD_BYTES as usize);
        regular_file::open(path)?.take(HEAD_BYTES).read_to_end(&mut bytes)?;
        Self::of(&Blocks::scan(&*bytes)?)
    }

    pub(super) fn of(blocks: &Blocks) -> Result<Self> {
        fn only<T: DeserializeOwned>(blocks: &Blocks, kind: Kind) -> Option<T> {
            postcard::from_bytes(blocks.only(kind)?).ok()
        }
        let process = only(blocks, Kind::PROCESS)
            .context("the start of the file is truncated or corrupt, so nothing says which process it describes")?;
        Ok(Self { process, status: only(blocks, Kind::STATUS), condensed: only(blocks, Kind::CONDENSED) })
    }

    /// Returns the time of the last flush, or 0 if the file does not give it.
    pub fn written_unix_ns(&self) -> u64 {
        self.status.as_ref().map_or(0, |status| status.written_unix_ns)
    }
}

/// Decodes a block's records, each with its bytes. A record that does not decode loses the rest of the block.
fn records<'a, T: Deserialize<'a>>(payload: &'a [u8], undecodable: &mut u64) -> impl Iterator<Item = (T, &'a [u8])> {
    decode_with_bytes(payload).inspect(|record| *undecodable += u64::from(record.is_none())).flatten()
}

pub(super) fn damage(blocks: &Blocks, distinct_blocks: u64, status: &Status, undecodable: u64) -> Option<Damage> {
    let (missing, file_bytes) = (status.blocks.saturating_sub(distinct_blocks), blocks.file_bytes);
    // Until the writer has finished, one broken block is only a write that was under way.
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

/// Returns the newest segments that have no gap between them, oldest first, and whether none is missing.
fn latest_segments(blocks: &mut Blocks) -> (Vec<Segment>, bool) {
    let mut segments = BTreeMap::new();
    if let Some((number, spans)) = blocks.only(Kind::TIMELINE_TAIL).and_then(<[u8]>::split_first_chunk) {
        segments.insert(u32::from_le_bytes(*number), Segment::InMemory(spans.to_vec()));
    }
    for (_, block) in blocks.take(Kind::TIMELINE) {
        let number = block.generation;
        let segment = if block.payload.is_empty() { Segment::InFile(block) } else { Segment::InMemory(block.payload) };
        segments.insert(number, segment);
    }
    let newest = segments.keys().next_back().copied().unwrap_or(0);
    let mut latest: Vec<_> = (0..=newest).rev().map_while(|number| segments.remove(&number)).collect();
    latest.reverse();
    let is_whole = latest.len() > newest as usize;
    (latest, is_whole)
}
