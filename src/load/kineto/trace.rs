//! What is kept of a trace's events while it is read. Times are on the trace's own clock.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::collectives::Exchange;
use super::fields::{Arguments, Event, Raw};
use super::limits;
use super::pool::Pool;
use crate::profile::{Capabilities, Input, Inputs, MemoryPool, Shape};

/// The year 2255. With the longest duration, it still fits.
const MAX_TIMESTAMP_NS: u64 = 9_000_000_000_000_000_000;
/// The end of an event that had not ended when the trace did.
pub const UNFINISHED: i64 = i64::MAX;

/// Of two host events with the same span, the earlier category holds the later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostCategory {
    Python,
    Range,
    /// Old traces give ranges this category too.
    Operator,
    Runtime,
}

pub struct HostRecord {
    pub start_ns: i64,
    pub end_ns: i64,
    pub category: HostCategory,
    /// Index into [`Trace::names`].
    pub name: u32,
    /// Index into [`Trace::threads`].
    pub thread: u32,
    /// A runtime call's correlation id, or an operator's sequence number.
    pub link: Option<u64>,
    /// PyTorch's number for the thread that made a backward node. Anything else has 0.
    pub forward_thread: u16,
    /// It rises from each operator to the next that begins.
    pub external_id: u32,
    /// Index into [`Trace::details`].
    pub details: u32,
    pub says_it_waits: bool,
}

/// What an operator or a range says of itself.
#[derive(Default)]
pub struct Details {
    /// Index into [`Trace::inputs`].
    pub inputs: Option<u32>,
    /// Index into [`Trace::call_stacks`].
    pub call_stack: Option<u32>,
    pub exchange: Option<Box<Exchange>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum WorkCategory {
    Kernel,
    Copy,
    Fill,
}

pub struct WorkRecord {
    pub start_ns: i64,
    pub end_ns: i64,
    pub category: WorkCategory,
    /// Index into [`Trace::names`].
    pub name: u32,
    /// Index into [`Trace::ids`].
    pub device: u32,
    pub stream: Option<u64>,
    pub correlation: Option<u64>,
    pub bytes: u64,
    pub nested_ns: u64,
    /// Index into [`Trace::launches`].
    pub launch: u32,
}

/// What a kernel says of its launch.
pub struct Launch {
    pub shape: Option<Shape>,
    pub blocks_per_multiprocessor: Option<f64>,
    pub occupancy: Option<f64>,
    pub exchange: Option<Box<Exchange>>,
}

pub struct MemoryRecord {
    pub time_ns: i64,
    pub thread: u32,
    pub pool: MemoryPool,
    pub address: Option<u64>,
    pub bytes: i64,
    pub allocated_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
}

/// One end of an arrow from a forward operator to its backward node.
pub struct FlowEnd {
    pub time_ns: i64,
    pub thread: u32,
    pub id: u64,
    pub is_forward: bool,
}

#[derive(Default)]
pub struct Trace {
    /// Of any kind, kept or not.
    pub events: u64,
    pub timeless_events: u64,
    pub host: Vec<HostRecord>,
    pub work: Vec<WorkRecord>,
    pub memory: Vec<MemoryRecord>,
    pub flows: Vec<FlowEnd>,
    pub names: Pool<String>,
    /// Of processes, threads and devices. Old traces spell them as strings.
    pub ids: Pool<String>,
    /// Each is a process's and a thread's index into `ids`.
    pub threads: IndexSet<(u32, u32), FxBuildHasher>,
    pub details: Pool<Details>,
    pub inputs: Pool<Arc<Inputs>>,
    /// Python's frames from the root, as indexes into `names`.
    pub call_stacks: Pool<Vec<u32>>,
    pub launches: Pool<Launch>,
    /// The keys of these three are indexes into `ids`.
    pub process_names: FxHashMap<u32, String>,
    pub thread_names: FxHashMap<(u32, u32), String>,
    pub devices: FxHashMap<u32, (String, Option<Capabilities>)>,
    /// When the trace's clock read 0, since 1970.
    pub base_ns: i64,
    pub host_name: Option<String>,
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    /// Only our own exports say these two.
    pub has_whole_steps: bool,
    pub has_several_processes: bool,
    /// Of the text, after decompression.
    pub checksum: u64,
    /// Where the intact part ends, if the file ended early.
    pub cut_off: Option<String>,
}

impl Trace {
    pub fn add(&mut self, event: &Event) -> Result<()> {
        self.events += 1;
        limits::NAME_BYTES.check(event.name.0.len() as u64)?;
        match (event.phase.word(), event.category.word()) {
            ("X" | "i" | "I" | "s" | "f", _) if event.start.given().is_none() => self.timeless_events += 1,
            ("X", "python_function") => self.add_host(HostCategory::Python, event)?,
            ("X", "user_annotation") => self.add_host(HostCategory::Range, event)?,
            ("X", "cpu_op" | "Operator") => self.add_host(HostCategory::Operator, event)?,
            // As `torch.autograd.profiler` writes them without Kineto.
            ("X", "") if event.pid.word() == "CPU functions" => self.add_host(HostCategory::Operator, event)?,
            ("X", "kernel" | "Kernel") => self.add_work(WorkCategory::Kernel, event)?,
            ("X", "gpu_memcpy" | "Memcpy") => self.add_work(WorkCategory::Copy, event)?,
            ("X", "gpu_memset" | "Memset") => self.add_work(WorkCategory::Fill, event)?,
            ("X", other) if other == "Runtime" || other.ends_with("_runtime") || other.ends_with("_driver") => {
                self.add_host(HostCategory::Runtime, event)?
            }
            ("i" | "I", _) if event.name.word() == "[memory]" => self.add_memory(event)?,
            (phase @ ("s" | "f"), "fwdbwd" | "forward_backward") => {
                let (time_ns, thread) = (start_ns(event)?, self.thread(event));
                self.flows.extend(event.id.whole().map(|id| FlowEnd { time_ns, thread, id, is_forward: phase == "s" }));
            }
            ("M", _) if event.arguments.name.given().is_some() => {
                let (pid, tid, name) = (self.id(event.pid), self.id(event.tid), event.arguments.name.text().into());
                match event.name.word() {
                    "process_name" => _ = self.process_names.entry(pid).or_insert(name),
                    "thread_name" => _ = self.thread_names.insert((pid, tid), name),
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn id(&mut self, id: Raw) -> u32 {
        self.ids.intern(id.word(), || id.text().into())
    }

    fn thread(&mut self, event: &Event) -> u32 {
        let ids = (self.id(event.pid), self.id(event.tid));
        self.threads.insert_full(ids).0 as u32
    }

    fn name(&mut self, event: &Event) -> u32 {
        self.names.intern(event.name.0, || event.name.text().into())
    }

    fn add_host(&mut self, category: HostCategory, event: &Event) -> Result<()> {
        let ((start_ns, end_ns), arguments) = (span_ns(event)?, &event.arguments);
        let link = if category == HostCategory::Runtime { arguments.correlation } else { arguments.sequence_number };
        let record = HostRecord {
            start_ns,
            end_ns,
            category,
            name: self.name(event),
            thread: self.thread(event),
            link: link.whole(),
            forward_thread: arguments.forward_thread.whole().unwrap_or(0),
            external_id: arguments.external_id.whole().unwrap_or(0),
            details: self.details(arguments),
            says_it_waits: arguments.waits.word() == "true",
        };
        self.host.push(record);
        Ok(())
    }

    fn details(&mut self, arguments: &Arguments) -> u32 {
        let &Arguments { input_shapes, input_types, call_stack, collective, group, elements, element_type, .. } =
            arguments;
        let fields = [input_shapes, input_types, call_stack, collective, group, elements, element_type];
        self.details.intern_fields(&fields, || Details {
            inputs: input_shapes.given().map(|_| self.inputs.intern_fields(&fields[..2], || inputs(arguments).into())),
            call_stack: Some(call_stack.text()).filter(|text| !text.is_empty()).map(|text| {
                let frames = text.rsplit(';').filter(|frame| !frame.is_empty());
                let name = |frame: &str| self.names.intern(frame, || frame.into());
                self.call_stacks.intern(&text, || frames.map(name).collect())
            }),
            exchange: Exchange::of_arguments(arguments).map(Box::new),
        })
    }

    fn add_work(&mut self, category: WorkCategory, event: &Event) -> Result<()> {
        let ((start_ns, end_ns), arguments) = (span_ns(event)?, &event.arguments);
        let &Arguments { grid, block, registers, shared_memory, collective, group, elements, element_type, .. } =
            arguments;
        let (blocks, occupancy) = (arguments.blocks_per_multiprocessor, arguments.occupancy_percent);
        let fields =
            [grid, block, registers, shared_memory, blocks, occupancy, collective, group, elements, element_type];
        let record = WorkRecord {
            start_ns,
            end_ns,
            category,
            name: self.name(event),
            device: self.id(arguments.device.given().unwrap_or(event.pid)),
            stream: arguments.stream.whole().or_else(|| event.tid.word().trim_start_matches("stream ").parse().ok()),
            correlation: arguments.correlation.whole(),
            bytes: arguments.bytes.whole().unwrap_or(0),
            nested_ns: arguments.nested_ns.whole().unwrap_or(0),
            launch: self.launches.intern_fields(&fields, || launch(arguments)),
        };
        self.work.push(record);
        Ok(())
    }

    fn add_memory(&mut self, event: &Event) -> Result<()> {
        let arguments = &event.arguments;
        let (Some(bytes), Some(device_type)) = (arguments.bytes.whole(), arguments.device_type.whole()) else {
            return Ok(());
        };
        let pool = match device_type {
            0 => MemoryPool::HOST,
            _ => MemoryPool { device_type, device_index: arguments.device_index.whole().unwrap_or(0) },
        };
        let record = MemoryRecord {
            time_ns: start_ns(event)?,
            thread: self.thread(event),
            pool,
            address: arguments.address.whole().or_else(|| arguments.address.whole().map(i64::cast_unsigned)),
            bytes,
            allocated_bytes: arguments.allocated.whole(),
            reserved_bytes: arguments.reserved.whole().filter(|_| pool != MemoryPool::HOST),
        };
        self.memory.push(record);
        Ok(())
    }
}

fn start_ns(event: &Event) -> Result<i64> {
    let start_ns = event.start.nanoseconds().filter(|ns| ns.unsigned_abs() <= MAX_TIMESTAMP_NS);
    start_ns.context("`ts` is not a number or is out of range, in the event")
}

fn span_ns(event: &Event) -> Result<(i64, i64)> {
    let (start_ns, duration_ns) = (start_ns(event)?, event.duration.nanoseconds());
    ensure!(duration_ns.is_some() || event.duration.given().is_none(), "`dur` is not a number, in the event");
    limits::DURATION_NS.check(duration_ns.unwrap_or(0).max(0) as u64)?;
    Ok((start_ns, duration_ns.filter(|&ns| ns >= 0).map_or(UNFINISHED, |ns| start_ns + ns)))
}

/// A list of tensors has a list of shapes, and is left without one.
fn inputs(arguments: &Arguments) -> Inputs {
    let list = |list| Raw::parsed::<Vec<Raw>>(list).unwrap_or_default().into_iter();
    let mut types = list(arguments.input_types);
    let input = |shape: Raw| Input {
        type_name: types.next().unwrap_or_default().text().into(),
        shape: shape.wholes().unwrap_or_default(),
    };
    Inputs(list(arguments.input_shapes).map(input).collect())
}

fn launch(arguments: &Arguments) -> Launch {
    let shape = |(grid, block)| Shape {
        grid,
        block,
        registers_per_thread: arguments.registers.whole().unwrap_or(0),
        shared_memory_bytes: arguments.shared_memory.whole().unwrap_or(0),
    };
    let extent = |list: Raw| list.wholes()?.try_into().ok();
    let occupancy = arguments.occupancy_percent.real().map(|percent| percent / 100.0);
    Launch {
        shape: extent(arguments.grid).zip(extent(arguments.block)).map(shape),
        blocks_per_multiprocessor: arguments.blocks_per_multiprocessor.real().filter(|&blocks| blocks > 0.0),
        occupancy: occupancy.filter(|share| (0.0..=1.0).contains(share)),
        exchange: Exchange::of_arguments(arguments).map(Box::new),
    }
}
