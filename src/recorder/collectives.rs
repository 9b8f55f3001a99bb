//! Numbers a process's collectives within their groups, so that ranks can be matched whatever part of their timelines
//! is left, and keeps those that are under way. They are numbered outside the window too, which may open at another
//! moment in each rank.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::Recorder;
use super::messages::Message;
use super::producer::OPENING_CALL;
use format::records::{Caller, Name, NameId, Span, Unfinished, UnfinishedWork};
use guest::clock::monotonic_ns;
use guest::panic_guard::lock;
use profile::{self, Interval};

/// A series is a group, a name and a size. Collectives of series past this many get no number.
const MAX_SERIES: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Collectives {
    /// How many have begun, by group, by the hash of the name and by the size.
    counts: FxHashMap<(Option<NameId>, u64, Option<u64>), u64>,
    open: BTreeMap<u64, Open>,
    next_key: u64,
}

struct Open {
    caller: Caller,
    name: NameId,
    bytes: Option<u64>,
    number: Option<u64>,
    start_ns: u64,
}

/// A collective that has begun.
pub struct Collective {
    key: u64,
    group: Option<NameId>,
    number: Option<u64>,
}

impl Collective {
    /// `None` unless the name is like `backend:all_reduce`.
    pub fn begin(recorder: &'static Recorder, name: &[u8], group: Option<NameId>, bytes: Option<u64>) -> Option<Self> {
        let name = str::from_utf8(name).ok()?;
        let (_, operation) = name.split_once(':')?;
        operation.bytes().all(|letter| letter.is_ascii_alphabetic() || letter == b'_').then_some(())?;
        let series =
            (group, xxh3_64(name.as_bytes()), bytes.filter(|_| profile::Collective::has_equal_sizes(operation)));
        let place = recorder.is_open().then(|| {
            let producer = recorder.producer();
            (producer.caller(OPENING_CALL), recorder.define(Name(name.into())))
        });

        let all = &mut *lock(&recorder.process().collectives);
        let number = (all.counts.len() < MAX_SERIES || all.counts.contains_key(&series)).then(|| {
            let count = all.counts.entry(series).or_default();
            std::mem::replace(count, *count + 1)
        });
        let key = all.next_key;
        all.next_key += 1;
        all.open
            .extend(place.map(|(caller, name)| (key, Open { caller, name, bytes, number, start_ns: monotonic_ns() })));
        Some(Self { key, group, number })
    }

    /// `range` is its span in the timeline, if it has one.
    pub fn end(self, recorder: &'static Recorder, range: Option<Interval>) {
        lock(&recorder.process().collectives).open.remove(&self.key);
        let Some(Interval { start_ns, .. }) = range else { return };
        let span = match (self.group, self.number) {
            (Some(group), number) => Span::CollectiveInGroup { start_ns, group, number },
            (None, Some(number)) => Span::CollectiveNumber { start_ns, number },
            (None, None) => return,
        };
        recorder.producer().send(move || Message::Log(span));
    }
}

impl Collectives {
    /// Lists those that were under way at `seen_ns`, and still are.
    pub fn list(&self, seen_ns: u64, min_elapsed_ns: u64, list: &mut Vec<Unfinished>) {
        list.extend(self.open.values().filter_map(|&Open { caller, name, bytes, number, start_ns }| {
            let elapsed_ns = seen_ns.checked_sub(start_ns).filter(|&ns| ns >= min_elapsed_ns)?;
            Some(Unfinished { work: UnfinishedWork::Collective { caller, name, bytes, number }, start_ns, elapsed_ns })
        }));
    }
}
