//! Reads the events of PyTorch's profiler, Kineto. torch_npu writes its host events in the same way.

use anyhow::{Result, bail};

use super::other_devices::is_call_of_runtime;
use crate::file::limits;
use crate::file::unsupported::{ONNX_RUNTIME, Unsupported};
use crate::json::{Arguments, Event, Raw};
use crate::trace::records::{
    Details, FlowEnd, HostCategory, HostRecord, Launch, MemoryOwner, MemoryRecord, Trace, UNFINISHED, WorkCategory,
    WorkRecord, listed_inputs, span_ns, start_ns,
};
use crate::trace::{collectives, split_label};
use profile::{Input, InputDetail, Inputs, MemoryPool, Shape};

/// The events of these categories span the whole trace, are the profiler's own work, or repeat other events, as
/// the samples in our own export do.
const REDUNDANT_CATEGORIES: [&str; 8] = [
    "Trace",
    "xpu_sync",
    "collective_comm",
    "overhead",
    "gpu_user_annotation",
    "cuda_sync",
    "cuda_event",
    "host_sample",
];

impl Trace {
    pub fn add_event(&mut self, event: &Event) -> Result<()> {
        self.events += 1;
        limits::NAME_BYTES.check(event.name.0.len() as u64)?;
        if self.events == 1 {
            self.has_labels = split_label(event.pid.unquoted()).is_some();
        }
        match (event.phase.unquoted(), event.category.unquoted()) {
            ("X", "Session" | "Node") => bail!(Unsupported(ONNX_RUNTIME)),
            ("X", "kernel" | "Kernel") => self.add_work(WorkCategory::Kernel, event)?,
            ("X", "gpu_memcpy" | "Memcpy") => self.add_work(WorkCategory::Copy, event)?,
            ("X", "gpu_memset" | "Memset") => self.add_work(WorkCategory::Fill, event)?,
            ("X", "mtia_ccp_events") => self.add_mtia_event(event)?,
            ("X", "gpu_op") => self.add_unitrace_command(event)?,
            ("X" | "i" | "I" | "s" | "f", _) if event.start.non_null().is_none() => self.events_without_time += 1,
            ("X", "python_function") => self.add_host(HostCategory::Python, event)?,
            ("X", "user_annotation") => self.add_host(HostCategory::Range, event)?,
            ("X", "cpu_op") if is_call_of_runtime(event.name.unquoted()) => {
                self.add_host(HostCategory::Runtime, event)?
            }
            ("X", "cpu_op" | "Operator") => self.add_host(HostCategory::Operator, event)?,
            // `torch.autograd.profiler` writes operators like this when it runs without Kineto.
            ("X", "") if event.pid.unquoted() == "CPU functions" => self.add_host(HostCategory::Operator, event)?,
            // This is the device's side of a wait, which the host's call already covers.
            ("X", "mtia_runtime") if event.name.unquoted() == "synchronize" => {}
            ("X", other) if other == "Runtime" || other.ends_with("_runtime") || other.ends_with("_driver") => {
                self.add_host(HostCategory::Runtime, event)?
            }
            ("X", category) if REDUNDANT_CATEGORIES.contains(&category) => {}
            ("X" | "B", _) => self.add_unread(event),
            ("s", category) if category.contains("Flow_H2D") => self.add_unitrace_submission(event)?,
            ("i" | "I", _) if event.name.unquoted() == "[memory]" => self.add_memory(event)?,
            (phase @ ("s" | "f"), "fwdbwd" | "forward_backward") => {
                let (time_ns, thread, is_forward) = (start_ns(event)?, self.thread_of(event), phase == "s");
                self.flows.extend(event.id.integer().map(|id| FlowEnd { time_ns, thread, id, is_forward }));
            }
            ("M", _) if event.arguments.name.non_null().is_some() => {
                let (pid, tid, name) = (self.id(event.pid), self.id(event.tid), event.arguments.name.text().into());
                match event.name.unquoted() {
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
        let is_on_device = [event.arguments.stream, event.arguments.device].iter().any(|id| id.non_null().is_some());
        self.unread_device_spans.extend(is_on_device.then(|| span_ns(event).ok()).flatten());
    }

    pub fn thread_of(&mut self, event: &Event) -> u32 {
        let (pid, tid, thread) = &self.latest_thread;
        if let Some(thread) = thread.filter(|_| event.pid.0 == pid && event.tid.0 == tid) {
            return thread;
        }
        let (pid, tid) = (self.id(event.pid), self.id(event.tid));
        let thread = self.thread(pid, tid);
        let (pid, tid, latest) = &mut self.latest_thread;
        event.pid.0.clone_into(pid);
        event.tid.0.clone_into(tid);
        *latest.insert(thread)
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
            link: link.integer(),
            forward_thread: arguments.forward_thread.integer().unwrap_or(0),
            external_id: arguments.external_id.integer().unwrap_or(0),
            details: self.details(event),
            is_marked_as_wait: arguments.waits.unquoted() == "true",
        };
        if category == HostCategory::Runtime && arguments.kernel.non_null().is_some() {
            limits::NAME_BYTES.check(arguments.kernel.0.len() as u64)?;
            let name = self.names.intern(arguments.kernel.0, || arguments.kernel.text().into());
            self.named_launches.push((start_ns, name));
        }
        self.host.push(record);
        Ok(())
    }

    fn details(&mut self, Event { name, arguments, .. }: &Event) -> u32 {
        let values = arguments.input_values.non_null().filter(|_| InputDetail::needs_integers(name.unquoted()));
        let (strides, values) = (arguments.input_strides, values.unwrap_or(arguments.input_details));
        let &Arguments { input_shapes, input_types, call_stack, collective, group, elements, element_type, .. } =
            arguments;
        let fields =
            [input_shapes, input_types, strides, values, call_stack, collective, group, elements, element_type];
        self.details.find_fields(&fields).unwrap_or_else(|| {
            let has_inputs = input_shapes.non_null().or(input_types.non_null()).is_some();
            let details = Details {
                inputs: has_inputs
                    .then(|| self.inputs.intern_fields(&fields[..4], || inputs(arguments, values).into())),
                call_stack: self.call_stack(&call_stack.text()),
                collective: collectives::of_arguments(arguments).map(Box::new),
            };
            self.details.intern_fields(&fields, || details)
        })
    }

    pub(super) fn add_work(&mut self, category: WorkCategory, event: &Event) -> Result<()> {
        let name = self.name_of(event);
        self.add_named_work(category, name, event)
    }

    pub(super) fn add_named_work(&mut self, category: WorkCategory, name: u32, event: &Event) -> Result<()> {
        let (start_ns, end_ns) =
            if event.start.non_null().is_some() { span_ns(event)? } else { (UNFINISHED, UNFINISHED) };
        let arguments = &event.arguments;
        let &Arguments { grid, block, registers, shared_memory, collective, group, elements, element_type, .. } =
            arguments;
        let (blocks, occupancy) = (arguments.blocks_per_multiprocessor, arguments.occupancy_percent);
        let fields =
            [grid, block, registers, shared_memory, blocks, occupancy, collective, group, elements, element_type];
        let stream_in_tid = || event.tid.unquoted().trim_start_matches("stream ").parse().ok();
        let record = WorkRecord {
            start_ns,
            end_ns,
            category,
            name,
            device: self.id(arguments.device.non_null().unwrap_or(event.pid)),
            track: self.id(event.pid),
            stream: arguments.stream.integer().or_else(stream_in_tid),
            correlation: arguments.correlation.integer(),
            bytes: arguments.bytes.integer().unwrap_or(0),
            nested_ns: arguments.nested_ns.integer().unwrap_or(0),
            launch: self.launches.intern_fields(&fields, || launch(arguments)),
        };
        self.work.push(record);
        Ok(())
    }

    fn add_memory(&mut self, event: &Event) -> Result<()> {
        let arguments = &event.arguments;
        let (Some(bytes), Some(device_type)) = (arguments.bytes.integer(), arguments.device_type.integer()) else {
            return Ok(());
        };
        let pool = match device_type {
            0 => MemoryPool::HOST,
            _ => MemoryPool { device_type, device_index: arguments.device_index.integer().unwrap_or(0) },
        };
        let record = MemoryRecord {
            time_ns: start_ns(event)?,
            owner: MemoryOwner::Thread(self.thread_of(event)),
            pool,
            address: arguments.address.integer().or_else(|| arguments.address.integer().map(i64::cast_unsigned)),
            bytes,
            allocated_bytes: arguments.allocated.integer(),
            reserved_bytes: arguments.reserved.integer().filter(|_| pool != MemoryPool::HOST),
        };
        self.memory.push(record);
        Ok(())
    }
}

/// Returns an operator's inputs. An input that is a list of tensors has several shapes, and is given none.
fn inputs(arguments: &Arguments, values: Raw) -> Inputs {
    if arguments.input_shapes.0.starts_with('"') && arguments.input_types.0.starts_with('"') {
        return listed_inputs(&arguments.input_shapes.text(), &arguments.input_types.text());
    }
    let list = |list| Raw::parsed::<Vec<Raw>>(list).unwrap_or_default().into_iter();
    let (mut types, mut shapes) = (list(arguments.input_types), list(arguments.input_shapes));
    let (mut strides, mut values) = (list(arguments.input_strides), list(values));
    let mut exported = arguments.input_details.parsed::<Vec<InputDetail>>().unwrap_or_default().into_iter();
    let inputs = (0..types.len().max(shapes.len())).map(|_| {
        let [shape, strides] =
            [&mut shapes, &mut strides].map(|it| it.next().and_then(Raw::integers).unwrap_or_default());
        let detail = exported.next().or_else(|| integers(values.next()?.unquoted()).map(InputDetail::Integers));
        Input {
            type_name: types.next().unwrap_or_default().text().into(),
            detail: detail.unwrap_or_else(|| InputDetail::of_strides(&shape, &strides)),
            shape,
        }
    });
    Inputs(inputs.collect())
}

/// Parses an integer, a boolean or a list of either, as Python prints them.
fn integers(text: &str) -> Option<Vec<i64>> {
    let integer = |word: &str| match word.trim() {
        "False" => Some(0),
        "True" => Some(1),
        digits => digits.parse().ok(),
    };
    match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        Some("") => Some(Vec::new()),
        list => list.unwrap_or(text).split(',').map(integer).collect(),
    }
}

fn launch(arguments: &Arguments) -> Launch {
    let shape = |(grid, block)| Shape {
        grid,
        block,
        registers_per_thread: arguments.registers.integer().unwrap_or(0),
        shared_memory_bytes: arguments.shared_memory.integer().unwrap_or(0),
    };
    let extent = |list: Raw| list.integers()?.try_into().ok();
    let occupancy = arguments.occupancy_percent.float().map(|percent| percent / 100.0);
    Launch {
        shape: extent(arguments.grid).zip(extent(arguments.block)).map(shape),
        blocks_per_multiprocessor: arguments.blocks_per_multiprocessor.float().filter(|&blocks| blocks > 0.0),
        // Kineto writes 0 where its calculator fails, as it does for kernels with much shared memory.
        occupancy: occupancy.filter(|&share| share > 0.0 && share <= 1.0),
        collective: collectives::of_arguments(arguments).map(Box::new),
        ..Launch::default()
    }
}
