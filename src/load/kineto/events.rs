//! Reads the events of a PyTorch profiler trace as a stream, keeping only what the model needs.

use std::fmt;
use std::io::{BufReader, Read};

use anyhow::{Result, bail};
use indexmap::IndexSet;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// Of the text, after decompression.
const MAX_TRACE_BYTES: u64 = 16 << 30;
/// Both keep sums of nanoseconds far from overflowing: about 11 days, and the year 2255.
const MAX_DURATION_US: f64 = 1e12;
const MAX_TIMESTAMP_US: f64 = 9e15;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    Python,
    /// An operator or a user's range.
    Annotation,
    Runtime,
    Kernel,
    Copy,
    Fill,
}

pub struct Event {
    pub category: Category,
    /// Index into [`Trace::names`].
    pub name: usize,
    /// Indexes into [`Trace::ids`]. For device work they are the device and the stream.
    pub pid: usize,
    pub tid: usize,
    pub start_ns: i64,
    /// `None` for an event that had not ended when the trace did.
    pub duration_ns: Option<u64>,
    pub correlation: Option<u64>,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Trace {
    pub events: Vec<Event>,
    pub names: IndexSet<String>,
    /// Old traces spell ids as strings.
    pub ids: IndexSet<String>,
    /// Each with an index into `ids`.
    pub process_names: Vec<(usize, String)>,
    pub device_names: Vec<(usize, String)>,
    /// Why the file ended early, if it did.
    pub cut_off: Option<String>,
    has_event_list: bool,
}

#[derive(Deserialize)]
struct RawEvent {
    ph: Option<String>,
    cat: Option<String>,
    name: Option<String>,
    pid: Option<Value>,
    tid: Option<Value>,
    ts: Option<f64>,
    dur: Option<f64>,
    args: Option<RawArguments>,
}

#[derive(Default, Deserialize)]
struct RawArguments {
    correlation: Option<Value>,
    bytes: Option<Value>,
    device: Option<Value>,
    name: Option<Value>,
}

#[derive(Deserialize)]
struct RawDevice {
    id: Option<Value>,
    name: Option<String>,
}

impl Trace {
    pub fn read(bytes: impl Read) -> Result<Self> {
        let mut text = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding_rs::UTF_8))
            .bom_override(true)
            .build(bytes)
            .take(MAX_TRACE_BYTES);
        let mut trace = Self::default();
        let mut parser = serde_json::Deserializer::from_reader(BufReader::new(&mut text));
        let outcome = de::Deserializer::deserialize_map(&mut parser, Document(&mut trace)).and_then(|()| parser.end());
        match outcome {
            _ if text.limit() == 0 => bail!("the trace is longer than the limit of 16 GiB"),
            Ok(()) if trace.has_event_list => {}
            Ok(()) => bail!(
                "this is JSON without `traceEvents`, so neither an aiflame recording nor a PyTorch profiler trace"
            ),
            Err(error) if error.is_eof() || error.io_error_kind() == Some(std::io::ErrorKind::UnexpectedEof) => {
                if trace.events.is_empty() {
                    bail!("the file is truncated before its first event: {error}");
                }
                trace.cut_off = Some(error.to_string());
            }
            Err(error) if trace.has_event_list || error.is_io() => bail!("the trace is corrupt: {error}"),
            Err(error) => bail!("this is neither an aiflame recording nor a PyTorch profiler trace: {error}"),
        }
        Ok(trace)
    }

    fn id(&mut self, id: Option<Value>) -> usize {
        let text = match id {
            Some(Value::String(text)) => text,
            other => other.unwrap_or_default().to_string(),
        };
        self.ids.insert_full(text).0
    }

    fn add(&mut self, raw: RawEvent) -> Result<(), &'static str> {
        let arguments = raw.args.unwrap_or_default();
        let category = match (raw.ph.as_deref(), raw.cat.as_deref()) {
            (Some("X"), Some("python_function")) => Category::Python,
            (Some("X"), Some("cpu_op" | "user_annotation" | "Operator")) => Category::Annotation,
            (Some("X"), Some(cat)) if cat == "Runtime" || cat.ends_with("_runtime") || cat.ends_with("_driver") => {
                Category::Runtime
            }
            (Some("X"), Some("kernel" | "Kernel")) => Category::Kernel,
            (Some("X"), Some("gpu_memcpy" | "Memcpy")) => Category::Copy,
            (Some("X"), Some("gpu_memset" | "Memset")) => Category::Fill,
            (Some("M"), _) if raw.name.as_deref() == Some("process_name") => {
                if let Some(Value::String(name)) = arguments.name {
                    let pid = self.id(raw.pid);
                    self.process_names.push((pid, name));
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        let start_us =
            raw.ts.filter(|us| us.abs() <= MAX_TIMESTAMP_US).ok_or("an event's `ts` is missing or out of range")?;
        if raw.dur.is_some_and(|us| us > MAX_DURATION_US) {
            return Err("an event's `dur` is past the limit of 11 days");
        }
        let device = arguments.device.filter(|_| category >= Category::Kernel);
        let event = Event {
            category,
            name: self.names.insert_full(raw.name.unwrap_or_default()).0,
            pid: self.id(device.or(raw.pid)),
            tid: self.id(raw.tid),
            // In two parts: a double cannot hold the nanoseconds since 1970.
            start_ns: start_us.trunc() as i64 * 1000 + (start_us.fract() * 1000.0).round() as i64,
            duration_ns: raw.dur.filter(|&us| us >= 0.0).map(|us| (us * 1000.0).round() as u64),
            correlation: arguments.correlation.as_ref().and_then(whole_number),
            bytes: arguments.bytes.as_ref().and_then(whole_number).unwrap_or(0),
        };
        self.events.push(event);
        Ok(())
    }
}

/// ROCm writes sizes as strings.
fn whole_number(value: &Value) -> Option<u64> {
    let inexact = || value.as_f64().filter(|&number| number >= 0.0).map(|number| number as u64);
    value.as_u64().or_else(inexact).or_else(|| value.as_str()?.parse().ok())
}

struct Document<'a>(&'a mut Trace);

impl<'de> Visitor<'de> for Document<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object with `traceEvents`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match &*key {
                "traceEvents" => map.next_value_seed(EventList(self.0))?,
                "deviceProperties" => {
                    for device in map.next_value::<Option<Vec<RawDevice>>>()?.unwrap_or_default() {
                        let id = self.0.id(device.id);
                        self.0.device_names.extend(device.name.map(|name| (id, name)));
                    }
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

struct EventList<'a>(&'a mut Trace);

impl<'de> DeserializeSeed<'de> for EventList<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.0.has_event_list = true;
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for EventList<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element()? {
            self.0.add(event).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}
