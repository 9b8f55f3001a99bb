//! Numbers a process's collectives within their groups, so that ranks can be matched whatever part of their timelines
//! is left, and keeps those that are under way. They are numbered outside the window too, which may open at another
//! moment in each rank.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::Recorder;
use super::messages::Message;
use super::producer::{OPENING_CALL, Producer};
use super::window;
use format::records::{Caller, Name, NameId, Span, Unfinished, UnfinishedWork};
use guest::clock::monotonic_ns;
use guest::fork::PerProcess;
use guest::panic_guard::lock;
use profile::{self, Interval};

/// Collectives of later groups, names and sizes get no number.
const MAX_SERIES: usize = 1 << 16;

static COLLECTIVES: PerProcess<Mutex<Collectives>> = PerProcess::new();

#[derive(Default)]
struct Collectives {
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

/// One that has begun.
pub struct Collective {
    key: u64,
    group: Option<NameId>,
    number: Option<u64>,
}

impl Collective {
    /// `None` unless the name is like `gloo:all_reduce`.
    pub fn begin(name: &[u8], group: Option<NameId>, bytes: Option<u64>) -> Option<Self> {
        let name = str::from_utf8(name).ok()?;
        let (_, operation) = name.split_once(':')?;
        operation.bytes().all(|letter| letter.is_ascii_alphabetic() || letter == b'_').then_some(())?;
        let series =
            (group, xxh3_64(name.as_bytes()), bytes.filter(|_| profile::Collective::has_equal_sizes(operation)));
        let place = window::is_open().then(|| {
            let producer = Producer::current();
            (producer.caller(OPENING_CALL), Recorder::get().define(Name(name.into())))
        });

        let all = &mut *lock(COLLECTIVES.get());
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
    pub fn end(self, range: Option<Interval>) {
        lock(COLLECTIVES.get()).open.remove(&self.key);
        let Some(Interval { start_ns, .. }) = range else { return };
        let span = match (self.group, self.number) {
            (Some(group), number) => Span::CollectiveInGroup { start_ns, group, number },
            (None, Some(number)) => Span::CollectiveNumber { start_ns, number },
            (None, None) => return,
        };
        Producer::current().send(move || Message::Log(span));
    }
}

/// Those that were under way at `seen_ns`, and still are.
pub(super) fn list(seen_ns: u64, min_elapsed_ns: u64, list: &mut Vec<Unfinished>) {
    let Some(all) = COLLECTIVES.existing() else { return };
    list.extend(lock(all).open.values().filter_map(|&Open { caller, name, bytes, number, start_ns }| {
        let elapsed_ns = seen_ns.checked_sub(start_ns).filter(|&ns| ns >= min_elapsed_ns)?;
        Some(Unfinished { work: UnfinishedWork::Collective { caller, name, bytes, number }, start_ns, elapsed_ns })
    }));
}
