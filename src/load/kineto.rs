//! Reads the events of PyTorch's profiler, Kineto. torch_npu writes its host events in the same way.

use anyhow::{Context, Result, bail, ensure};

use super::foreign::{Foreign, ONNX_RUNTIME};
use super::json::{Arguments, Event, Raw};
use super::limits;
use super::other_devices::is_call_of_runtime;
use super::trace::records::{
    Details, FlowEnd, HostCategory, HostRecord, Launch, MAX_TIMESTAMP_NS, MemoryOwner, MemoryRecord, Trace, UNFINISHED,
    WorkCategory, WorkRecord, listed_inputs,
};
use super::trace::{Exchange, split_label};
use profile::{Input, Inputs, MemoryPool, Shape};

/// The events of these categories span the whole trace, are the profiler's own work, or repeat other events.
const REDUNDANT_CATEGORIES: [&str; 7] =
    ["Trace", "xpu_sync", "collective_comm", "overhead", "gpu_user_annotation", "cuda_sync", "cuda_event"];

impl Trace {
    pub fn add_event(&mut self, event: &Event) -> Result<()> {
        self.events += 1;
        limits::NAME_BYTES.check(event.name.0.len() as u64)?;
        if self.events == 1 {
            self.has_labels = split_label(event.pid.word()).is_some();
        }
        match (event.phase.word(), event.category.word()) {
            ("X", "Session" | "Node") => bail!(Foreign(ONNX_RUNTIME)),
            ("X", "kernel" | "Kernel") => self.add_work(WorkCategory::Kernel, event)?,
            ("X", "gpu_memcpy" | "Memcpy") => self.add_work(WorkCategory::Copy, event)?,
            ("X", "gpu_memset" | "Memset") => self.add_work(WorkCategory::Fill, event)?,
            ("X", "mtia_ccp_events") => self.add_mtia_event(event)?,
            ("X", "gpu_op") => self.add_unitrace_command(event)?,
            ("X" | "i" | "I" | "s" | "f", _) if event.start.given().is_none() => self.timeless_events += 1,
            ("X", "python_function") => self.add_host(HostCategory::Python, event)?,
            ("X", "user_annotation") => self.add_host(HostCategory::Range, event)?,
            ("X", "cpu_op") if is_call_of_runtime(event.name.word()) => self.add_host(HostCategory::Runtime, event)?,
            ("X", "cpu_op" | "Operator") => self.add_host(HostCategory::Operator, event)?,
            // `torch.autograd.profiler` writes operators like this when it runs without Kineto.
            ("X", "") if event.pid.word() == "CPU functions" => self.add_host(HostCategory::Operator, event)?,
            // This is the device's side of a wait, which the host's call already covers.
            ("X", "mtia_runtime") if event.name.word() == "synchronize" => {}
            ("X", other) if other == "Runtime" || other.ends_with("_runtime") || other.ends_with("_driver") => {
                self.add_host(HostCategory::Runtime, event)?
            }
            ("X", category) if REDUNDANT_CATEGORIES.contains(&category) => {}
            ("X" | "B", _) => self.add_unread(event),
            ("s", category) if category.contains("Flow_H2D") => self.add_unitrace_submission(event)?,
            ("i" | "I", _) if event.name.word() == "[memory]" => self.add_memory(event)?,
            (phase @ ("s" | "f"), "fwdbwd" | "forward_backward") => {
                let (time_ns, thread) = (start_ns(event)?, self.thread_of(event));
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

    fn add_unread(&mut self, event: &Event) {
        let category = self.names.intern(event.category.0, || event.category.text().into());
        *self.unread.entry(category).or_default() += 1;
        let is_on_device = [event.arguments.stream, event.arguments.device].iter().any(|id| id.given().is_some());
        self.unread_device_spans.extend(is_on_device.then(|| span_ns(event).ok()).flatten());
    }

    pub fn thread_of(&mut self, event: &Event) -> u32 {
        let (pid, tid) = (self.id(event.pid), self.id(event.tid));
        self.thread(pid, tid)
    }

    fn name_of(&mut self, event: &Event) -> u32 {
        self.names.intern(event.name.0, || event.name.text().into())
    }

    fn add_host(&mut self, category: HostCategory, event: &Event) -> Result<()> {
        let ((start_ns, end_ns), arguments) = (span_ns(event)?, &event.arguments);
        let link = if category == HostCategory::Runtime { arguments.correlation } else { arguments.sequence_number };
        let record = HostRecord {
            start_ns,
            end_ns,
            category,
            name: self.name_of(event),
            thread: self.thread_of(event),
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
        self.details.find_fields(&fields).unwrap_or_else(|| {
            let details = Details {
                inputs: input_shapes
                    .given()
                    .or(input_types.given())
                    .map(|_| self.inputs.intern_fields(&fields[..2], || inputs(arguments).into())),
                call_stack: self.call_stack(&call_stack.text()),
                exchange: Exchange::of_arguments(arguments).map(Box::new),
            };
            self.details.intern_fields(&fields, || details)
        })
    }

    pub(super) fn add_work(&mut self, category: WorkCategory, event: &Event) -> Result<()> {
        let name = self.name_of(event);
        self.add_named_work(category, name, event)
    }

    pub(super) fn add_named_work(&mut self, category: WorkCategory, name: u32, event: &Event) -> Result<()> {
        let (start_ns, end_ns) = if event.start.given().is_some() { span_ns(event)? } else { (UNFINISHED, UNFINISHED) };
        let arguments = &event.arguments;
        let &Arguments { grid, block, registers, shared_memory, collective, group, elements, element_type, .. } =
            arguments;
        let (blocks, occupancy) = (arguments.blocks_per_multiprocessor, arguments.occupancy_percent);
        let fields =
            [grid, block, registers, shared_memory, blocks, occupancy, collective, group, elements, element_type];
        let record = WorkRecord {
            start_ns,
            end_ns,
            category,
            name,
            device: self.id(arguments.device.given().unwrap_or(event.pid)),
            lane: self.id(event.pid),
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
            owner: MemoryOwner::Thread(self.thread_of(event)),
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

pub fn start_ns(event: &Event) -> Result<i64> {
    let start_ns = event.start.nanoseconds().filter(|ns| ns.unsigned_abs() <= MAX_TIMESTAMP_NS);
    start_ns.context("`ts` is not a number or is out of range, in the event")
}

pub fn span_ns(event: &Event) -> Result<(i64, i64)> {
    let (start_ns, duration_ns) = (start_ns(event)?, event.duration.nanoseconds());
    ensure!(duration_ns.is_some() || event.duration.given().is_none(), "`dur` is not a number, in the event");
    limits::DURATION_NS.check(duration_ns.unwrap_or(0).max(0) as u64)?;
    Ok((start_ns, duration_ns.filter(|&ns| ns >= 0).map_or(UNFINISHED, |ns| start_ns + ns)))
}

/// Returns an operator's inputs. An input that is a list of tensors has several shapes, and is given none.
fn inputs(arguments: &Arguments) -> Inputs {
    if arguments.input_shapes.0.starts_with('"') && arguments.input_types.0.starts_with('"') {
        return listed_inputs(&arguments.input_shapes.text(), &arguments.input_types.text());
    }
    let list = |list| Raw::parsed::<Vec<Raw>>(list).unwrap_or_default().into_iter();
    let (mut types, mut shapes) = (list(arguments.input_types), list(arguments.input_shapes));
    let inputs = (0..types.len().max(shapes.len())).map(|_| Input {
        type_name: types.next().unwrap_or_default().text().into(),
        shape: shapes.next().and_then(Raw::wholes).unwrap_or_default(),
    });
    Inputs(inputs.collect())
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
        // Kineto writes 0 where its calculator fails, as it does for kernels with much shared memory.
        occupancy: occupancy.filter(|&share| share > 0.0 && share <= 1.0),
        exchange: Exchange::of_arguments(arguments).map(Box::new),
        ..Launch::default()
    }
}
