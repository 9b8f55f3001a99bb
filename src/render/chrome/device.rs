//! Writes the tracks of a device: its streams, and counters of how busy it was.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Result;

use serde::Serialize;
use serde_json::json;

use super::calls::Calls;
use super::collectives::{Collectives, Exchange};
use super::events::{Events, FlowEnd, Track, lane_tracks};
use super::lanes::lanes;
use analysis::common::IntervalSet;
use analysis::timeline::devices::filled_shares;
use analysis::timeline::steps::Class;
use profile::{Device, Interval, Profile, ShapedLaunches, Transfer, Work, WorkEvent};

/// Utilisation is averaged over about one pixel, because at any instant it is 0 or 1, which the streams show.
const UTILISATION_POINTS: u64 = 2000;
const MIN_UTILISATION_PERIOD_NS: u64 = 1000;

#[derive(Serialize)]
struct Arguments<'a> {
    device: u32,
    stream: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(rename = "memory bandwidth (GB/s)", skip_serializing_if = "Option::is_none")]
    bytes_per_ns: Option<f64>,
    /// This key is aiflame's own. It gives the part of the slice that belongs to the kernels inside it.
    #[serde(rename = "nested ns", skip_serializing_if = "Option::is_none")]
    nested_ns: Option<u64>,
    #[serde(flatten)]
    launch: Option<Launch>,
    #[serde(flatten)]
    exchange: Option<Exchange<'a>>,
}

#[derive(Serialize)]
struct Launch {
    grid: [u32; 3],
    block: [u32; 3],
    #[serde(rename = "registers per thread", skip_serializing_if = "Option::is_none")]
    registers: Option<u32>,
    #[serde(rename = "shared memory", skip_serializing_if = "Option::is_none")]
    shared_memory_bytes: Option<u32>,
    #[serde(rename = "blocks per SM", skip_serializing_if = "Option::is_none")]
    blocks_per_multiprocessor: Option<f64>,
    #[serde(rename = "est. achieved occupancy %", skip_serializing_if = "Option::is_none")]
    occupancy_percent: Option<f64>,
}

impl Launch {
    fn of(&ShapedLaunches { shape, blocks_per_multiprocessor, occupancy, .. }: &ShapedLaunches) -> Self {
        let registers = Some(shape.registers_per_thread).filter(|&registers| registers > 0);
        Self {
            grid: shape.grid,
            block: shape.block,
            registers,
            shared_memory_bytes: registers.map(|_| shape.shared_memory_bytes),
            blocks_per_multiprocessor,
            occupancy_percent: occupancy.map(percent),
        }
    }
}

pub fn write(
    profile: &Profile,
    device: &Device,
    work: &[&WorkEvent],
    calls: &Calls,
    collectives: &Collectives,
    events: &mut Events,
) -> Result<()> {
    let (process, ordinal) = (&profile.processes[device.process], device.ordinal);
    let rank = process.rank.map_or(String::new(), |rank| format!("rank {rank}, "));
    let model = if device.name == Device::UNNAMED { String::new() } else { format!(": {}", device.name) };
    let pid = events.group(Some(ordinal), &format!("{rank}device {ordinal}{model}"), process)?;
    let mut streams = BTreeMap::<_, Vec<&WorkEvent>>::new();
    for event in work {
        streams.entry(profile.launches[event.launches as usize].stream.unwrap_or(0)).or_default().push(event);
    }
    // Holistic Trace Analysis looks for device work only on streams above 0, so the numbers may need shifting.
    let shift = u64::from(streams.contains_key(&0));
    let mut first_track = None;
    for (number, mut work) in streams {
        work.sort_by_key(|event| (event.span.start_ns, Reverse(event.span.end_ns)));
        let (stream, lanes) = (number.saturating_add(shift), lanes(work.len(), |index| (work[index].span, ())));
        let tracks = lane_tracks(events, pid, Some(stream), &format!("stream {number}"), &lanes)?;
        first_track.get_or_insert(tracks[0]);
        for (event, lane) in work.into_iter().zip(lanes) {
            let (track, work) = (tracks[lane as usize], &profile.launches[event.launches as usize].work);
            let (bytes, ns) = (matches!(work, Work::Transfer(_)).then_some(event.bytes), event.span.duration_ns());
            let arguments = Arguments {
                device: device.ordinal,
                stream,
                correlation: calls.correlation(profile, event),
                bytes,
                bytes_per_ns: bytes.filter(|_| ns > 0).map(|bytes| bytes as f64 / ns as f64),
                nested_ns: Some(event.nested_ns).filter(|&ns| ns > 0),
                launch: event.shape.map(|shape| Launch::of(&profile.shapes[shape as usize])),
                exchange: collectives.during(event.span).filter(|_| Class::of_work(work) == Some(Class::Communication)),
            };
            let (category, name) = category_and_name(work);
            events.slice(track, category, name, event.span, &arguments)?;
            if let Some(id) = arguments.correlation {
                events.flow(FlowEnd::To, "ac2g", id, track, event.span.start_ns)?;
            }
        }
    }
    let Some(track) = first_track else { return Ok(()) };
    write_shares(track, "utilisation", &utilisation(profile, work), events)?;
    write_shares(track, "SM efficiency", &filled_shares(profile, work), events)
}

fn category_and_name(work: &Work) -> (&'static str, &str) {
    let copy = match work {
        Work::Kernel(kernel) => return ("kernel", &kernel.name),
        Work::Lost => return ("unknown", work.name()),
        Work::Transfer(Transfer::Fill) => return ("gpu_memset", "Memset"),
        Work::Transfer(Transfer::HostToDevice) => "Memcpy HtoD",
        Work::Transfer(Transfer::DeviceToHost) => "Memcpy DtoH",
        Work::Transfer(Transfer::DeviceToDevice) => "Memcpy DtoD",
        Work::Transfer(Transfer::HostToHost) => "Memcpy HtoH",
        Work::Transfer(Transfer::Copy) => "Memcpy",
        Work::Transfer(Transfer::Map) => "Memcpy (map)",
        Work::Transfer(Transfer::Unmap) => "Memcpy (unmap)",
        Work::Transfer(Transfer::Migrate) => "Memcpy (migrate)",
    };
    ("gpu_memcpy", copy)
}

/// Cuts the device's time into equal periods, and returns the share of each in which a kernel ran.
fn utilisation(profile: &Profile, work: &[&WorkEvent]) -> Vec<(Interval, f64)> {
    let kernels = work.iter().filter(|event| matches!(profile.launches[event.launches as usize].work, Work::Kernel(_)));
    let running: IntervalSet = kernels.map(|event| event.span).collect();
    let all = running.hull().unwrap_or_default();
    let period_ns = all.duration_ns().div_ceil(UTILISATION_POINTS).max(MIN_UTILISATION_PERIOD_NS);
    let starts_ns = (all.start_ns..all.end_ns).step_by(period_ns as usize);
    let periods = starts_ns.map(|start_ns| Interval::lasting(start_ns, period_ns).within(all));
    periods.map(|period| (period, running.within_ns(period) as f64 / period.duration_ns() as f64)).collect()
}

/// Writes sorted shares as a counter. A counter holds its value until the next, so a 0 is written at each gap.
fn write_shares(track: Track, name: &str, shares: &[(Interval, f64)], events: &mut Events) -> Result<()> {
    let mut shown = None;
    for (index, &(span, share)) in shares.iter().enumerate() {
        let has_gap = shares.get(index + 1).is_none_or(|(next, _)| next.start_ns > span.end_ns);
        let end = has_gap.then_some((span.end_ns, 0.0));
        for (time_ns, value) in [(span.start_ns, percent(share))].into_iter().chain(end) {
            if shown.replace(value) != Some(value) {
                events.counter(track, name, time_ns, json!({"%": value}))?;
            }
        }
    }
    Ok(())
}

fn percent(share: f64) -> f64 {
    (share * 1e6).round() / 1e4
}
