//! Walks the top level of a trace: its header and its list of events.

use anyhow::{Result, anyhow, bail, ensure};

use crate::file::WantsRank;
use crate::file::limits;
use crate::file::source::Source;
use crate::file::unsupported::{NoTrace, Unsupported};
use crate::json::{
    DeviceProperties, DistributedInfo, Event, EventScanner, JsonReader, Raw, UnexpectedEnd, first_value, with_chunks,
};
use crate::trace::records::Trace;
use profile::Capabilities;

type AddEvent<'a> = &'a mut dyn FnMut(&mut Trace, &Event) -> Result<()>;

/// Reads a trace, and passes each event to `add`. It stops after one event if the header names an unwanted rank.
pub fn read(source: Source, file_name: &str, wants_rank: WantsRank, trace: &mut Trace, add: AddEvent) -> Result<()> {
    with_chunks(source, |next_chunk| read_text(JsonReader::new(next_chunk), file_name, wants_rank, trace, add))
}

fn read_text(text: JsonReader, file_name: &str, wants_rank: WantsRank, trace: &mut Trace, add: AddEvent) -> Result<()> {
    let earlier_events = trace.events;
    let mut document = Document { text, scanner: EventScanner::default(), trace, add, is_trace: false, wants_rank };
    let outcome = document.read();
    if document.is_unwanted() {
        return Ok(());
    }
    let Document { text, trace, is_trace, .. } = document;
    trace.checksum = text.checksum();
    let (position, events) = (text.position(), trace.events - earlier_events);
    match outcome {
        Ok(()) if is_trace => {}
        Ok(()) => return Err(anyhow!("it is JSON without `traceEvents`").context(NoTrace)),
        Err(error) if error.is::<Unsupported>() => return Err(error),
        Err(error) if error.is::<UnexpectedEnd>() && events > 0 => {
            trace.quality.damaged_blocks += 1;
            trace.quality.note(format!(
                "{file_name} is truncated at {position}, after {events} events; only its intact part is shown"
            ));
        }
        Err(error) if error.is::<UnexpectedEnd>() && is_trace => {
            bail!("the file is truncated before its first event, at {position}")
        }
        Err(error) if error.is::<std::io::Error>() => {
            bail!("the file is corrupt or unreadable after {position}: {error}")
        }
        Err(error) if is_trace => bail!("the trace is corrupt or too large: {error} at {position}"),
        Err(error) => return Err(anyhow!("{error} at {position}").context(NoTrace)),
    }
    Ok(())
}

struct Document<'a, 's> {
    text: JsonReader<'s>,
    scanner: EventScanner,
    trace: &'a mut Trace,
    add: AddEvent<'a>,
    is_trace: bool,
    wants_rank: WantsRank<'a>,
}

impl Document<'_, '_> {
    /// A trace that merges ranks has its first rank's header, so an event must be read before the header is trusted.
    fn is_unwanted(&self) -> bool {
        self.trace.events > 0
            && !self.trace.has_labels
            && self.trace.rank.is_some()
            && !(self.wants_rank)(self.trace.rank)
    }

    fn read(&mut self) -> Result<()> {
        match self.text.peek()? {
            b'[' => self.read_events()?,
            _ => self.read_list([b'{', b'}'], Self::read_member)?,
        }
        match self.text.peek() {
            Ok(_) => bail!("more text follows the end"),
            Err(error) if error.is::<UnexpectedEnd>() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Reads the items of an array or object. A comma may follow the last item.
    fn read_list(&mut self, [open, close]: [u8; 2], read_item: fn(&mut Self) -> Result<()>) -> Result<()> {
        self.text.expect(open)?;
        while !self.text.take_if(close)? {
            read_item(self)?;
            if self.text.peek()? != close {
                self.text.expect(b',')?;
            }
        }
        Ok(())
    }

    fn read_member(&mut self) -> Result<()> {
        let key: String = self.text.take(|text| first_value(text).map(|(key, length)| (Ok(key), length)))?;
        self.text.expect(b':')?;
        if key == "traceEvents" {
            self.is_trace = true;
            return self.read_events();
        }
        self.text.take(|text| {
            let (value, length) = first_value(text)?;
            add_to_header(self.trace, &key, value);
            Ok((Ok(()), length))
        })
    }

    fn read_events(&mut self) -> Result<()> {
        self.read_list([b'[', b']'], |document| {
            // This error only stops the reading. `read` sees that the rank is unwanted, and drops it.
            ensure!(document.trace.events != 1 || !document.is_unwanted());
            let Self { text, scanner, trace, add, is_trace, .. } = document;
            limits::EVENTS.check_rate(trace.events + 1, |events| text.projected(events))?;
            let mut add = |event: &Event| {
                *is_trace |= event.phase.non_null().is_some();
                ensure!(*is_trace, "the list does not begin with an event");
                add(trace, event)
            };
            text.take(|text| {
                let mut event = Event::default();
                match scanner.scan(text, &mut event) {
                    Some(length) => Ok((add(&event), length)),
                    None => first_value(text).map(|(event, length)| (add(&event), length)),
                }
            })
        })
    }
}

fn add_to_header(trace: &mut Trace, key: &str, value: Raw) {
    match key {
        "baseTimeNanoseconds" => trace.base_ns = value.integer().unwrap_or(0),
        "host_name" => trace.host_name = value.non_null().map(|name| name.text().into()),
        "stepsAreWhole" => trace.has_whole_steps = value.unquoted() == "true",
        "processCount" => trace.has_several_processes = true,
        "distributedInfo" => {
            let info: DistributedInfo = value.parsed().unwrap_or_default();
            (trace.rank, trace.world_size) = (info.rank.integer(), info.world_size.integer());
        }
        "deviceProperties" => {
            for device in value.parsed::<Vec<DeviceProperties>>().unwrap_or_default() {
                let id = trace.id(device.id);
                trace.devices.insert(id, (device.name.text().into(), capabilities(&device)));
            }
        }
        _ => {}
    }
}

fn capabilities(device: &DeviceProperties) -> Option<Capabilities> {
    let count = |figure: Raw| figure.integer().unwrap_or(0);
    device.major.non_null().map(|_| Capabilities {
        compute_capability: [count(device.major), count(device.minor)],
        memory_bytes: device.memory.integer().unwrap_or(0),
        multiprocessors: count(device.multiprocessors),
        warp_threads: count(device.warp_threads),
        threads_per_multiprocessor: count(device.threads),
        blocks_per_multiprocessor: count(device.blocks),
        registers_per_multiprocessor: count(device.registers),
        shared_memory_bytes_per_multiprocessor: count(device.shared_memory),
    })
}
