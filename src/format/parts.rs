//! Reads a recording in parts of a bounded size, whose totals add up to those of the whole.
//!
//! Stacks, operators and rows stay encoded, which takes a fifth of the memory, until a part needs them. The other
//! definitions form the *outline*, which all parts share. The timeline stays in the file. Rows of allocations are left
//! out, as no graph of a run shows them.

use std::fs::File;
use std::io::Read;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::de::DeserializeOwned;

use super::blocks::Kind;
use super::reader::{Recording, Segment, Sink, scan};
use super::records::*;

/// A part ends when it has this many rows and definitions.
const PART_RECORDS: usize = 60_000;
/// A range or an origin makes the loader copy a whole stack, so it counts as this many definitions.
const COPIED_STACK_RECORDS: usize = 32;

pub struct Parts {
    /// Holds the outline and the latest part.
    recording: Recording,
    encoded: Encoded,
    /// Lists the rows that no part has taken yet, as offsets into `encoded`. The next one is last.
    rows: Vec<(Group, u32)>,
    unfinished: Vec<(Group, Unfinished)>,
    /// Maps each operator to its time in the operators that it called and in waits.
    delegated_ns: FxHashMap<OperatorId, u64>,
    timeline_segments: Vec<Segment>,
    pub timeline_is_whole: bool,
    has_begun: bool,
}

/// Identifies rows that must be in one part: those of an operator, or those of one stack and kernel.
type Group = (u32, u32);

#[derive(Default)]
struct Encoded {
    bytes: Vec<u8>,
    /// Lists each definition's number and its offset in `bytes`, in order of number.
    definitions: Vec<(u32, u32)>,
    row_offsets: Vec<u32>,
    /// These two sets hold the frames and instructions that the outline already has.
    native_frames: FxHashSet<Frame>,
    locations: FxHashSet<CodeLocation>,
    native_stacks: Vec<(u32, Definition)>,
}

impl Encoded {
    fn push(&mut self, bytes: &[u8]) -> u32 {
        self.bytes.extend(bytes);
        (self.bytes.len() - bytes.len()) as u32
    }

    fn at<T: DeserializeOwned>(&self, offset: u32) -> Option<T> {
        postcard::from_bytes(&self.bytes[offset as usize..]).ok()
    }

    fn get(&self, number: u32) -> Option<Definition> {
        // A recording numbers its definitions without gaps, unless it is damaged.
        let index = match self.definitions.get(number as usize) {
            Some(&(found, _)) if found == number => number as usize,
            _ => self.definitions.binary_search_by_key(&number, |&(number, _)| number).ok()?,
        };
        Some(self.definitions[index].1).filter(|&offset| offset != SHARED).and_then(|offset| self.at(offset))
    }
}

/// This offset marks a definition that is in the outline.
const SHARED: u32 = u32::MAX;

/// Returns whether a program can have millions of definitions of this kind.
fn is_numerous(definition: &Definition) -> bool {
    use Definition::*;
    matches!(
        definition,
        Stack(_)
            | Operator(_)
            | Work(self::Work::Operator(_))
            | Inputs(_)
            | InputShapes(_)
            | Range(_)
            | RangeSite(_)
            | ModuleInstance(_)
            // These are few, but a part has their stacks only if it takes them from here.
            | Compilation(_)
    )
}

impl Sink for Encoded {
    fn add_definition(&mut self, number: u32, definition: Definition, bytes: &[u8], outline: &mut Recording) {
        let offset = if is_numerous(&definition) { self.push(bytes) } else { SHARED };
        self.definitions.push((number, offset));
        match definition {
            Definition::Stack(Stack { frame: frame @ Frame::Native { .. }, .. }) => {
                self.native_stacks.extend(self.native_frames.insert(frame).then_some((number, definition)))
            }
            _ if offset == SHARED => _ = outline.definitions.insert(number, definition),
            _ => {}
        }
    }

    fn add_row(&mut self, row: (Key, Sums), bytes: &[u8], outline: &mut Recording) {
        match row.0 {
            Key::Allocations(..) | Key::Frees(..) | Key::Variance(_) => return,
            Key::Samples { location, .. } if self.locations.insert(location) => outline.totals.push(row),
            _ => {}
        }
        let offset = self.push(bytes);
        self.row_offsets.push(offset);
    }
}

/// What a part must know of the samples in other parts.
#[derive(Default)]
struct KernelSamples {
    locations: IndexSet<(WorkId, CodeLocation), FxBuildHasher>,
    /// These sites must be in one part, because an untimed launch's time is estimated from all sampled launches.
    estimated_together: FxHashSet<Site>,
}

impl KernelSamples {
    fn of(keys: impl Iterator<Item = Key>, outline: &Recording) -> Self {
        let (mut samples, mut has_untimed) = (Self::default(), false);
        for key in keys {
            match key {
                // This passes over the samples of CPU operators, whose definitions are not in the outline.
                Key::Samples { site, location, .. } if outline.get(site.work).is_some() => {
                    samples.locations.insert((site.work, location));
                    samples.estimated_together.insert(site);
                }
                Key::SampledUntimed(_) => has_untimed = true,
                _ => {}
            }
        }
        if has_untimed { samples } else { Self { locations: samples.locations, ..Self::default() } }
    }
}

impl Parts {
    pub fn read(file: impl Read, file_bytes: u64) -> Result<Self> {
        let mut encoded = Encoded::default();
        let mut recording = Recording::decode(scan(file, file_bytes, Some(Kind::TIMELINE))?, &mut encoded)?;
        recording.definitions.extend(std::mem::take(&mut encoded.native_stacks));
        recording.definitions.sort_keys();
        (encoded.native_frames, encoded.locations) = Default::default();

        let (mut rows, mut unfinished, mut delegated_ns) = (Vec::new(), Vec::new(), FxHashMap::<_, u64>::default());
        let row_offsets = std::mem::take(&mut encoded.row_offsets);
        // A part has only some of the samples, so it could take an outdated note for a true one.
        let totals = || row_offsets.iter().filter_map(|&offset| encoded.at(offset));
        recording.definitions.retain(|_, it| !matches!(it, Definition::Note(note) if note.is_outdated(totals())));
        let samples = KernelSamples::of(row_offsets.iter().filter_map(|&offset| encoded.at::<Key>(offset)), &recording);
        recording.locations_of_all_parts = samples.locations.into_iter().collect();
        let mut enter = |key, ns: u64| {
            if let Some(operator) = enclosing_operator(key, &encoded) {
                let sum_ns = delegated_ns.entry(operator).or_default();
                *sum_ns = sum_ns.saturating_add(ns);
            }
            if site_of(key).is_some_and(|site| samples.estimated_together.contains(&site)) {
                return (0, 0);
            }
            group_of(key, &encoded)
        };
        for offset in row_offsets {
            rows.extend(encoded.at::<(Key, Sums)>(offset).map(|(key, sums)| (enter(key, sums.ns), offset)));
        }
        for work in std::mem::take(&mut recording.unfinished) {
            unfinished.push((operator_row(&work).map_or((0, 0), |(key, ns)| enter(key, ns)), work));
        }
        rows.sort_unstable_by(|a, b| b.cmp(a));
        let timeline_segments = std::mem::take(&mut recording.timeline_segments);
        let timeline_is_whole = std::mem::take(&mut recording.timeline_is_whole);
        let has_begun = false;
        Ok(Self { recording, encoded, rows, unfinished, delegated_ns, timeline_segments, timeline_is_whole, has_begun })
    }

    /// Returns the outline, which defines every kernel except CPU operators. Before the first part is read, it also has
    /// one stack or row for each address that needs a name.
    pub fn outline(&self) -> &Recording {
        &self.recording
    }

    pub fn has_totals(&self) -> bool {
        !self.rows.is_empty()
    }

    pub fn is_large(&self) -> bool {
        self.rows.len() + self.encoded.definitions.len() > 10 * PART_RECORDS
    }

    /// Returns the next part. Even an empty recording has one.
    pub fn next_part(&mut self) -> Option<&Recording> {
        if std::mem::replace(&mut self.has_begun, true) && self.rows.is_empty() {
            return None;
        }
        self.recording.definitions.retain(|_, definition| !is_numerous(definition));
        let (mut rows, mut records, mut latest_group) = (Vec::new(), 0, None);
        while let Some((group, offset)) = self.rows.pop_if(|row| records < PART_RECORDS || Some(row.0) == latest_group)
        {
            let Some((mut key, sums)) = self.encoded.at::<(Key, Sums)>(offset) else { continue };
            (records, latest_group) = (records + 1 + self.define_all_for(&mut key), Some(group));
            rows.push((offset, key, sums));
        }
        let is_due = |&mut (group, _): &mut (Group, _)| self.rows.is_empty() || Some(group) <= latest_group;
        let unfinished = Vec::from_iter(self.unfinished.extract_if(.., is_due).map(|(_, work)| work));
        unfinished.iter().for_each(|&Unfinished { mut work, .. }| _ = self.define_all_for(&mut work));
        self.recording.unfinished = unfinished;
        // The rows go back into file order, so that a recording of one part loads exactly as it does whole.
        rows.sort_unstable_by_key(|&(offset, ..)| offset);
        self.recording.totals = rows.into_iter().map(|(_, key, sums)| (key, sums)).collect();
        self.recording.definitions.sort_unstable_keys();
        self.recording.delegated_elsewhere_ns = self.delegated_elsewhere_ns();
        Some(&self.recording)
    }

    /// Adds to the part every definition that the record refers to, directly or not. Returns their weight in records.
    fn define_all_for(&mut self, record: &mut impl References) -> usize {
        let (mut pending, mut records) = (Vec::new(), 0);
        record.visit(&mut |number| pending.push(*number));
        while let Some(number) = pending.pop() {
            let is_new = !self.recording.definitions.contains_key(&number);
            let Some(mut definition) = is_new.then(|| self.encoded.get(number)).flatten() else { continue };
            definition.visit(&mut |number| pending.push(*number));
            records += match definition {
                Definition::Stack(Stack { frame: Frame::InRange(_) | Frame::Origin(..), .. }) => COPIED_STACK_RECORDS,
                _ => 1,
            };
            self.recording.definitions.insert(number, definition);
        }
        records
    }

    fn delegated_elsewhere_ns(&self) -> FxHashMap<OperatorId, u64> {
        let Recording { totals, unfinished, .. } = &self.recording;
        let rows = totals.iter().map(|&(key, sums)| (key, sums.ns)).chain(unfinished.iter().filter_map(operator_row));
        let operators = rows.clone().filter_map(|(key, _)| match key {
            Key::Operators { operator, .. } => Some((operator, *self.delegated_ns.get(&operator)?)),
            _ => None,
        });
        let mut elsewhere_ns: FxHashMap<_, _> = operators.collect();
        for (key, here_ns) in rows {
            if let Some(operator) = enclosing_operator(key, &self.encoded) {
                elsewhere_ns.entry(operator).and_modify(|ns| *ns = ns.saturating_sub(here_ns));
            }
        }
        elsewhere_ns
    }

    /// Decodes a definition that is not in the outline.
    pub fn decode<Id: EntityId<Entity: Clone>>(&self, id: Id) -> Option<Id::Entity> {
        Entity::from_definition(&self.encoded.get(id.number())?).cloned()
    }

    pub fn timeline_segments(&self) -> usize {
        self.timeline_segments.len()
    }

    /// Visits a segment's events, from the file that was read. It visits none if a live process has overwritten them.
    pub fn for_each_span(&self, segment: usize, file: &File, visit: impl FnMut(Span)) {
        decode(&self.timeline_segments[segment].spans(Some(file))).flatten().for_each(visit);
    }
}

/// Returns the row to which the loader adds an unfinished operator call, and the time that it adds.
fn operator_row(unfinished: &Unfinished) -> Option<(Key, u64)> {
    let UnfinishedWork::Operator { operator, thread, .. } = unfinished.work else { return None };
    Some((Key::Operators { operator, thread }, unfinished.elapsed_ns))
}

fn site_of(key: Key) -> Option<Site> {
    match key {
        Key::Launches(site) | Key::Samples { site, .. } | Key::SampledUntimed(site) | Key::Overlapped(site) => {
            Some(site)
        }
        _ => None,
    }
}

fn group_of(key: Key, encoded: &Encoded) -> Group {
    let of_launches = |caller: Caller, work: WorkId| match encoded.get(work.0) {
        Some(Definition::Work(Work::Operator(operator))) => (operator.0, 0),
        _ => (caller.stack.0, work.0),
    };
    match key {
        Key::Unreported { caller, work } => of_launches(caller, work),
        Key::Waits(caller) => (caller.stack.0, 0),
        Key::Wall(state) | Key::Cpu(state) | Key::Queued(state) => (state.stack.0, 0),
        Key::Operators { operator, .. } => (operator.0, 0),
        Key::ModuleCalls(module) => (module.0, 0),
        _ => site_of(key).map_or((0, 0), |site| of_launches(site.caller, site.work)),
    }
}

/// Returns the operator whose self time excludes this row's time.
fn enclosing_operator(key: Key, encoded: &Encoded) -> Option<OperatorId> {
    let number = match key {
        Key::Operators { operator, .. } => operator.0,
        Key::Waits(caller) => caller.stack.0,
        _ => return None,
    };
    match encoded.get(number)? {
        Definition::Operator(operator) => operator.parent,
        Definition::Stack(Stack { frame: Frame::InOperator(operator), .. }) => Some(operator),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blocks::{BlockName, HEADER_BYTES, encode_block, file_header};

    /// Returns whether any part has the note on unmatched samples, and would show it. Each stack has one sample.
    fn shows_the_note(stacks: u32, unmatched_samples: u64) -> bool {
        let sample = |stack| {
            let caller = Caller { stack: StackId(stack), thread: ThreadId(1) };
            let site = Site { caller, stream: StreamId(1), work: WorkId(1) };
            let location = CodeLocation::Described(DescribedInstructionId(1));
            (Key::Samples { site, location, kind: SampleKind::Time }, Sums::count(1))
        };
        let rows =
            (1..=stacks).map(sample).chain([(Key::Loss(Loss::UnmatchedSamples), Sums::count(unmatched_samples))]);
        let mut file = file_header().to_vec();
        for (kind, payload) in [
            (Kind::PROCESS, encode_all([Process::default()])),
            (Kind::DEFINITIONS, encode_all([Note(Note::UNMATCHED_STALLS.into()).into_definition()])),
            (Kind::TOTALS, encode_all(rows)),
        ] {
            file.extend(encode_block(BlockName::only(kind), 0, payload.len().next_multiple_of(HEADER_BYTES), &payload));
            file.resize(file.len().next_multiple_of(HEADER_BYTES), 0);
        }
        let (mut parts, mut is_shown) = (Parts::read(&*file, file.len() as u64).unwrap(), false);
        while let Some(part) = parts.next_part() {
            is_shown |= part.all::<Note>().any(|(_, note)| !note.is_outdated(part.totals.iter().copied()));
        }
        is_shown
    }

    #[test]
    fn unmatched_samples_are_judged_against_those_of_all_parts() {
        let stacks = 2 * PART_RECORDS as u32;
        assert_eq!([shows_the_note(stacks, 10_000), shows_the_note(stacks, 20_000)], [false, true]);
    }
}
