//! Writes the flame graph as a gzipped pprof profile, with one location for each frame of the folded output.

mod messages;

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;
use rustc_hash::FxHashMap;

use self::messages::{Function, Line, Location, Mapping, Sample, ValueType};
use crate::common::Report;
use analysis::flame_graph::{GraphFrame, Style};
use analysis::study::Study;
use analysis::views::View;
use profile::Interval;
use text::printable;

/// Parca refuses a profile whose ids are not 1, 2, 3 and so on.
const FIRST_ID: u64 = 1;
const BATCH_SAMPLES: usize = 64;

/// `unix_span` is the time that the graph covers.
pub fn write(Report { study, view, graph, .. }: Report, unix_span: Interval, output: &mut dyn Write) -> Result<()> {
    let mut strings = IndexSet::from([String::new()]);
    let mut string = |text: &str| strings.insert_full(printable(text)).0 as i64;
    let id = |(index, _is_new): (usize, bool)| FIRST_ID + index as u64;
    let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);

    let (mut functions, mut locations) = (IndexSet::new(), IndexSet::new());
    let (mut tree, mut known) = (Vec::<(Option<usize>, u64)>::new(), FxHashMap::default());
    let mut gzip = GzEncoder::new(output, Compression::default());
    // Protobuf merges concatenated messages, so the samples are written in batches to save memory.
    let mut batch = messages::Profile::default();
    for (index, frame) in graph.frames().enumerate() {
        let location = known.entry((graph.label_and_weight(index).0, frame.line)).or_insert_with(|| {
            let (file, line) = frame.line.map_or(("", 0), |line| (&*line.file, line.number));
            let function = id(functions.insert_full((string(function_name(frame)), string(file))));
            id(locations.insert_full((function, line)))
        });
        let leaf = (frame.parent, *location);
        if frame.weight > 0 {
            let to_root = std::iter::successors(Some(leaf), |&(parent, _)| Some(tree[parent?]));
            let location_id = to_root.map(|(_, id)| id).collect();
            batch.sample.push(Sample { location_id, value: vec![signed(frame.weight)] });
        }
        if batch.sample.len() == BATCH_SAMPLES {
            gzip.write_all(&std::mem::take(&mut batch).encode_to_vec())?;
        }
        tree.push(leaf);
    }

    let (name, unit) = sample_type(view);
    let value_type = ValueType { name: string(name), unit: string(unit) };
    // These flags tell readers that there is nothing left to look up in a binary.
    let mapping = Mapping {
        id: FIRST_ID,
        filename: study.profile.processes.first().map_or(0, |process| string(&process.program)),
        has_functions: true,
        has_filenames: true,
        has_line_numbers: true,
    };
    let location = |(id, (function_id, line))| Location {
        id,
        mapping_id: FIRST_ID,
        line: vec![Line { function_id, line: i64::from(line) }],
    };
    let scaled = view.scaling(&study.profile.quality).map(|scaling| scaling.label());
    let profile = messages::Profile {
        sample_type: vec![value_type],
        sample: batch.sample,
        mapping: vec![mapping],
        location: (FIRST_ID..).zip(locations).map(location).collect(),
        function: (FIRST_ID..).zip(functions).map(|(id, (name, filename))| Function { id, name, filename }).collect(),
        time_nanos: signed(unix_span.start_ns),
        duration_nanos: signed(unix_span.duration_ns()),
        // Pyroscope and Parca make the period type part of the profile type's name.
        period_type: Some(value_type),
        period: 1,
        comment: scaled.iter().chain(&study.profile.quality.notes).map(|note| string(note)).collect(),
        string_table: Vec::from_iter(strings),
    };
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish()?;
    Ok(())
}

/// Names the sample type. Pyroscope refuses a name with `-`, and mistakes one with `cpu` or `block_` for Go's.
fn sample_type(view: View) -> (&'static str, &'static str) {
    match view {
        View::Wall => ("wall", "nanoseconds"),
        View::Cpu => ("cpu", "nanoseconds"),
        View::Time => ("device_time", "nanoseconds"),
        View::Stalls => ("stall_samples", "count"),
        View::Launches => ("launches", "count"),
        View::Idle => ("device_idle", "nanoseconds"),
        View::Wait => ("host_wait", "nanoseconds"),
        View::Bytes => ("transferred", "bytes"),
    }
}

fn function_name(frame: GraphFrame<'_>) -> &str {
    let name = frame.label.folded;
    let place = frame.line.filter(|_| frame.label.style == Style::Python);
    place.and_then(|line| name.strip_suffix(&format!(" ({}:{})", line.file, line.number))).unwrap_or(name)
}

/// Returns the Unix time that the totals cover. Without a timeline, only its start is known.
pub(crate) fn unix_span(study: &Study, view: View) -> Interval {
    let samples = study.profile.processes.iter().flat_map(|process| &process.timeline.samples);
    if let Some(span) = samples.filter(|_| view.is_of_samples()).map(|sample| sample.unix_span).reduce(Interval::hull) {
        return span;
    }
    let spans = study.profile.listed_processes().iter().zip(&study.periods).filter_map(|(process, period)| {
        let stepped = period.intervals.hull();
        let span = if study.selection.narrows_time() {
            stepped?
        } else {
            let whole = Interval::between(0, process.window.as_ref().map_or(0, |window| window.end_ns));
            whole.hull(stepped.unwrap_or_default())
        };
        Some(Interval::lasting(process.timeline.origin_unix_ns.saturating_add(span.start_ns), span.duration_ns()))
    });
    spans.reduce(Interval::hull).unwrap_or_default()
}
