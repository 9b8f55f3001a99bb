use std::cell::RefCell;
use std::io;

use proptest::prelude::*;

use super::timeline::Timeline;
use super::totals::Totals;
use format::reader::Recording;
use format::records::*;
use format::writer::{Changes, Storage, Writer};

type Writes = Vec<(usize, Vec<u8>)>;

struct Log<'a>(&'a RefCell<Writes>);

impl Storage for Log<'_> {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.borrow_mut().push((offset as usize, bytes.to_vec()));
        Ok(())
    }
}

fn replay<'a>(writes: impl IntoIterator<Item = (usize, &'a [u8])>) -> Vec<u8> {
    let mut file = Vec::new();
    for (offset, bytes) in writes {
        file.resize(file.len().max(offset + bytes.len()), 0);
        file[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    file
}

fn whole(writes: &[(usize, Vec<u8>)]) -> impl Iterator<Item = (usize, &[u8])> {
    writes.iter().map(|(offset, bytes)| (*offset, &bytes[..]))
}

fn caller(number: u32) -> Caller {
    Caller { stack: StackId(number), thread: ThreadId(0) }
}

const ROWS: u32 = 600;

/// Each flush defines a name, adds one to every row, and logs ten spans a row. Returns the writes,
/// and how many had been made at the end of each flush.
fn record(flushes: u32) -> (Writes, Vec<usize>) {
    let process = Process {
        run_id: "run".into(),
        host: "node".into(),
        pid: 1,
        program: "app".into(),
        start_unix_ns: 1,
        start_monotonic_ns: 0,
    };
    let writes = RefCell::default();
    let mut writer = Writer::new(Log(&writes), &process, 256 << 10).unwrap();
    let (mut totals, mut timeline, mut ends) = (Totals::default(), Timeline::default(), Vec::new());
    for flush in 0..flushes {
        let (mut changes, mut name) = (Changes::default(), Vec::new());
        encode(&Name(flush.to_string()).into_definition(), &mut name);
        changes.definitions.push(format::writer::DefinitionBlock { first: flush, bytes: name.into() });
        (0..ROWS).for_each(|row| _ = totals.add(Key::Waits(caller(row)), Sums::count(1)));
        for span in flush * ROWS * 10..(flush + 1) * ROWS * 10 {
            assert!(timeline.push(&Span::Wait { caller: caller(0), start_ns: span.into(), duration_ns: 0 }));
        }
        changes.totals_pages = totals.take_changed_pages();
        (changes.full_segments, changes.timeline_tail) = timeline.take_changes();
        writer.flush(&changes, 2, flush + 1 == flushes).unwrap();
        ends.push(writes.borrow().len());
    }
    (writes.into_inner(), ends)
}

#[test]
fn the_file_stops_growing_and_keeps_the_latest_events() {
    let [short, long] = [40, 100].map(|flushes| replay(whole(&record(flushes).0)));
    // Only the 60 more definitions take room, a 64-byte block each.
    assert!(long.len() <= short.len() + 60 * 64 + (32 << 10), "{} then {}", short.len(), long.len());

    let recording = Recording::parse(&long).unwrap();
    assert!(recording.finished && recording.damage.is_none());
    assert_eq!(recording.totals, (0..ROWS).map(|row| (Key::Waits(caller(row)), Sums::count(100))).collect::<Vec<_>>());
    assert_eq!(recording.get(NameId(99)), Some(&Name("99".into())));
    let times: Vec<_> = recording.timeline().map(|span| span.start_and_end_ns().0).collect();
    assert!(times.len() > 25_000 && times.iter().rev().copied().eq((0..600_000).rev().take(times.len())));
}

#[test]
fn a_write_torn_anywhere_loses_nothing_of_the_flush_before() {
    let (writes, ends) = record(12);
    for torn in ends[0]..writes.len() {
        let flushed = ends.iter().filter(|&&end| end <= torn).count() as u64;
        let (offset, bytes) = &writes[torn];
        for length in [1, 16, 31, 33, bytes.len() - 1] {
            let recording =
                Recording::parse(&replay(whole(&writes[..torn]).chain([(*offset, &bytes[..length])]))).unwrap();
            assert_eq!(recording.totals.len(), ROWS as usize);
            assert!(recording.totals.iter().all(|(_, sums)| sums.count == flushed || sums.count == flushed + 1));
            assert!(recording.get(NameId(flushed as u32 - 1)).is_some());
            assert!(recording.damage.is_none(), "write {torn} torn after {length} bytes");
        }
    }
}

#[test]
fn rows_whose_counts_would_overflow_a_sum_are_damage() {
    let writes = RefCell::default();
    let process = Recording::parse(&replay(whole(&record(1).0))).unwrap().process;
    let rows = [5, u64::MAX, 10_u64.pow(15), 7].map(|count| (Key::Waits(caller(0)), Sums::count(count)));
    let changes = Changes { totals_pages: vec![(0, rows.into())], ..Changes::default() };
    Writer::new(Log(&writes), &process, 0).unwrap().flush(&changes, 2, true).unwrap();
    let recording = Recording::parse(&replay(whole(&writes.borrow()))).unwrap();
    assert_eq!(recording.totals, [rows[0], rows[3]]);
    assert!(recording.damage.unwrap().cause.contains("counts past the limit"));
}

proptest! {
    #[test]
    fn a_changed_byte_never_changes_a_figure_in_silence(place: prop::sample::Index, flip in 1..=255_u8) {
        let mut file = replay(whole(&record(3).0));
        let intact = Recording::parse(&file).unwrap();
        let place = place.index(file.len());
        file[place] ^= flip;
        if let Ok(recording) = Recording::parse(&file) {
            prop_assert!(recording.damage.is_some() || (recording.totals == intact.totals && recording.timeline().eq(intact.timeline())));
        }
    }

    #[test]
    fn a_truncated_file_says_so(place: prop::sample::Index) {
        let file = replay(whole(&record(3).0));
        match Recording::parse(&file[..place.index(file.len())]) {
            Ok(recording) => prop_assert!(recording.damage.is_some_and(|damage| damage.cause.contains("truncated"))),
            Err(error) => prop_assert!(["truncated", "empty"].iter().any(|cause| error.to_string().contains(cause))),
        }
    }
}
