//! Writes events in Chrome's trace format, one to a line, and gives tracks their ids.

use std::fmt::{self, Display};
use std::io::{Result, Write};

use rustc_hash::FxHashSet;
use serde::Serialize;
use serde_json::json;

use profile::{Interval, Process};
use text::printable;

#[derive(Clone, Copy)]
pub struct Track {
    pub pid: u32,
    pub tid: u32,
}

/// The two ends of an arrow share its category and id.
#[derive(Clone, Copy)]
pub enum FlowEnd {
    From,
    To,
}

pub struct Events<'a> {
    output: &'a mut dyn Write,
    /// This is added to the times of the current process to put them on the file's clock.
    pub offset_ns: u64,
    separator: &'static str,
    pids: Ids,
    tids: Ids,
    last_flow_id: u64,
}

impl<'a> Events<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        Self { output, offset_ns: 0, separator: "\n", pids: Ids::default(), tids: Ids::default(), last_flow_id: 0 }
    }

    /// Starts a group of tracks, and returns its pid. A viewer shows groups in the order of these calls.
    pub fn group(&mut self, wanted_pid: Option<u32>, name: &str, process: &Process) -> Result<u32> {
        // The labels tell one process's groups from another's.
        let (rank, pid) = (process.rank.map(|it| format!("rank {it}")), process.pid.map(|it| format!("pid {it}")));
        let labels = Vec::from_iter([rank, process.host.clone(), pid].into_iter().flatten()).join(", ");
        let track = Track { pid: self.pids.take(wanted_pid), tid: 0 };
        self.describe(track, "process_name", json!({"name": printable(name)}))?;
        self.describe(track, "process_labels", json!({"labels": printable(&labels)}))?;
        self.describe(track, "process_sort_index", json!({"sort_index": self.pids.taken.len()}))?;
        Ok(track.pid)
    }

    /// Starts a track. Its tid is unique and not 0, because Perfetto finds threads by tid alone and reserves 0.
    pub fn track(&mut self, pid: u32, wanted_tid: Option<u64>, name: &str) -> Result<Track> {
        let wanted_tid = wanted_tid.and_then(|tid| tid.try_into().ok()).filter(|&tid| tid > 0);
        let track = Track { pid, tid: self.tids.take(wanted_tid) };
        self.describe(track, "thread_name", json!({"name": printable(name)}))?;
        Ok(track)
    }

    /// Reserves `count` consecutive ids, and returns the first.
    pub fn flow_ids(&mut self, count: usize) -> u64 {
        self.last_flow_id += count as u64;
        self.last_flow_id + 1 - count as u64
    }

    pub fn slice(&mut self, track: Track, kind: &str, name: &str, span: Interval, args: impl Serialize) -> Result<()> {
        self.begin('X', name, track, span.start_ns)?;
        write!(self.output, r#","dur":{},"cat":"{kind}""#, Microseconds(span.duration_ns()))?;
        self.end(args)
    }

    pub fn instant(&mut self, track: Track, name: &str, time_ns: u64, args: impl Serialize) -> Result<()> {
        self.begin('i', name, track, time_ns)?;
        self.output.write_all(br#","s":"t","cat":"cpu_instant_event""#)?;
        self.end(args)
    }

    /// Writes an arrow's end. It binds to the track's innermost slice, but to an empty one only if that came earlier.
    pub fn flow(&mut self, end: FlowEnd, kind: &str, id: u64, track: Track, time_ns: u64) -> Result<()> {
        let (phase, binding) = match end {
            FlowEnd::From => ('s', ""),
            FlowEnd::To => ('f', r#","bp":"e""#),
        };
        self.begin(phase, kind, track, time_ns)?;
        write!(self.output, r#","cat":"{kind}","id":{id}{binding}}}"#)
    }

    /// A viewer labels the counter with `name`, followed by the key in `value`.
    pub fn counter(&mut self, track: Track, name: &str, time_ns: u64, value: impl Serialize) -> Result<()> {
        self.begin('C', name, track, time_ns)?;
        self.end(value)
    }

    fn describe(&mut self, track: Track, name: &str, args: impl Serialize) -> Result<()> {
        self.begin('M', name, track, 0)?;
        self.end(args)
    }

    fn begin(&mut self, phase: char, name: &str, Track { pid, tid }: Track, time_ns: u64) -> Result<()> {
        write!(self.output, r#"{}{{"ph":"{phase}","name":"#, std::mem::replace(&mut self.separator, ",\n"))?;
        serde_json::to_writer(&mut *self.output, name)?;
        write!(self.output, r#","pid":{pid},"tid":{tid},"ts":{}"#, Microseconds(time_ns.saturating_add(self.offset_ns)))
    }

    fn end(&mut self, args: impl Serialize) -> Result<()> {
        self.output.write_all(br#","args":"#)?;
        serde_json::to_writer(&mut *self.output, &args)?;
        self.output.write_all(b"}")
    }
}

/// Displays a number of nanoseconds as microseconds, without rounding.
struct Microseconds(u64);

impl Display for Microseconds {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// Hands out unique ids, because hosts and containers reuse pids and tids, and every process has a device 0.
#[derive(Default)]
struct Ids {
    taken: FxHashSet<u32>,
    spares_taken: u32,
}

impl Ids {
    /// Linux gives no id this high.
    const FIRST_SPARE: u32 = 10_000_000;

    fn take(&mut self, wanted: Option<u32>) -> u32 {
        let mut id = wanted;
        loop {
            if let Some(id) = id.filter(|&id| self.taken.insert(id)) {
                return id;
            }
            id = Some(Self::FIRST_SPARE + self.spares_taken);
            self.spares_taken += 1;
        }
    }
}

/// Starts the tracks of one thread or stream: its main track, and one for each lane of slices that do not nest there.
pub fn lane_tracks(events: &mut Events, pid: u32, tid: Option<u64>, name: &str, lanes: &[u32]) -> Result<Vec<Track>> {
    let track = |lane| match lane {
        0 => events.track(pid, tid, name),
        _ => events.track(pid, None, &format!("{name}, overlapping {lane}")),
    };
    (0..=lanes.iter().copied().max().unwrap_or(0)).map(track).collect()
}
