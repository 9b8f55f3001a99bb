//! Reads torch_npu's `communication.json`: how HCCL spent each collective's time, and what crossed each kind of link.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::table::decoded;
use super::task::{Task, TaskKind};
use crate::file::limits;
use crate::file::source::Source;
use crate::trace::records::Trace;
use profile::{LinkUse, Traffic};

/// Names repeat in every run and rank, so the starts must agree within this margin. A tool may round them to 15 digits.
const START_MARGIN_NS: i64 = 10_000;
/// This margin allows for durations that were rounded separately.
const DURATION_MARGIN_NS: u64 = 1000;
/// This key holds the sums that follow each step's collectives.
const TOTALS: &str = "Total Op Info";

/// The keys are the step, then `collective` or `p2p`, then `NAME@GROUP`.
type Document = BTreeMap<String, BTreeMap<String, BTreeMap<String, Entry>>>;

#[derive(Deserialize)]
#[serde(expecting = "a collective's times and links")]
struct Entry {
    #[serde(rename = "Communication Time Info")]
    times: Times,
    #[serde(rename = "Communication Bandwidth Info")]
    links: BTreeMap<String, Link>,
}

#[derive(Deserialize)]
#[serde(expecting = "a collective's times")]
struct Times {
    #[serde(rename = "Start Timestamp(us)")]
    start_us: Option<f64>,
    #[serde(rename = "Transit Time(ms)")]
    transfer_ms: f64,
    #[serde(rename = "Wait Time(ms)")]
    waiting_ms: f64,
}

#[derive(Deserialize)]
#[serde(expecting = "a link's size and time")]
struct Link {
    #[serde(rename = "Transit Size(MB)")]
    megabytes: f64,
    #[serde(rename = "Transit Time(ms)")]
    transfer_ms: f64,
}

pub struct TrafficRow {
    name: String,
    start_ns: i64,
    traffic: Traffic,
}

pub fn read(source: Source) -> Result<Vec<TrafficRow>> {
    let mut text = Vec::new();
    let mut limited = decoded(source).take(limits::COMMUNICATION_BYTES.max + 1);
    limited.read_to_end(&mut text).context("the file is corrupt or unreadable")?;
    limits::COMMUNICATION_BYTES.check(text.len() as u64)?;
    let document: Document = serde_json::from_slice(&text).context("it is not torch_npu's JSON of collectives")?;
    let entries = document.into_values().flat_map(BTreeMap::into_values).flatten().filter(|(key, _)| key != TOTALS);
    entries.map(|(key, entry)| row(&key, entry).with_context(|| format!("in `{key:.100}`"))).collect()
}

fn row(key: &str, Entry { times, links }: Entry) -> Result<TrafficRow> {
    let mut used = Vec::new();
    for (name, link) in links {
        let bytes = millionths(link.megabytes, "Transit Size(MB)")?;
        let transfer_ns = millionths(link.transfer_ms, "Transit Time(ms)")?;
        used.extend((bytes > 0 || transfer_ns > 0).then_some(LinkUse { name, bytes, transfer_ns }));
    }
    Ok(TrafficRow {
        name: key.split_once('@').map_or(key, |(name, _)| name).into(),
        start_ns: (times.start_us.context("`Start Timestamp(us)` is missing")? * 1000.0) as i64,
        traffic: Traffic {
            transfer_ns: millionths(times.transfer_ms, "Transit Time(ms)")?,
            waiting_ns: millionths(times.waiting_ms, "Wait Time(ms)")?,
            links: used,
        },
    })
}

/// Converts milliseconds to nanoseconds, or megabytes to bytes.
fn millionths(value: f64, field: &str) -> Result<u64> {
    ensure!((0.0..=1e9).contains(&value), "`{field}` is {value:?}, which is not from 0 to a billion");
    Ok((value * 1e6).round() as u64)
}

/// Gives each collective its row. The tasks must be sorted by time.
pub fn join(rows: Vec<TrafficRow>, tasks: &mut [Task], trace: &mut Trace) {
    let mut same_name = BTreeMap::<&str, Vec<&mut Task>>::new();
    for task in tasks.iter_mut().filter(|task| task.kind == TaskKind::Collective) {
        same_name.entry(&trace.names[task.name]).or_default().push(task);
    }
    let mut unmatched = 0;
    for TrafficRow { name, start_ns, traffic } in rows {
        let tasks = same_name.get_mut(&*name).map_or(&mut [][..], |tasks| &mut tasks[..]);
        let offset_ns = |task: &Task| task.start_ns.saturating_sub(start_ns);
        let first = tasks.partition_point(|task| offset_ns(task) < -START_MARGIN_NS);
        let fits = |task: &Task| {
            let duration_ns = task.end_ns.abs_diff(task.start_ns);
            offset_ns(task) <= START_MARGIN_NS
                && (traffic.transfer_ns + traffic.waiting_ns).saturating_sub(duration_ns) <= DURATION_MARGIN_NS
        };
        match tasks.get_mut(first).filter(|task| fits(task)) {
            Some(task) => task.traffic = Some(Arc::new(traffic)),
            None => unmatched += 1,
        }
    }
    if unmatched > 0 {
        trace.quality.note(format!(
            "left out {unmatched} of the collectives in communication.json, whose names or times fit none of the \
             profile's: the file may be another run's or rank's"
        ));
    }
    let collectives = same_name.values().flatten();
    let (all, missing) = (collectives.clone().count(), collectives.filter(|task| task.traffic.is_none()).count());
    if missing > 0 {
        trace.quality.note(format!(
            "communication.json lacks {missing} of {all} collectives, so HCCL's times and links leave those out"
        ));
    }
}
