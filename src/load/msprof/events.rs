//! Reads the events that Ascend's timelines have beside PyTorch's. Each is recognised by its own fields, since the
//! names of the tracks change between releases and may come last in the file.

use anyhow::Result;

use super::activity::Activity;
use super::links::{CannThread, FlowKind};
use super::task::{Task, TaskKind, copy_name};
use crate::chrome;
use crate::file::WantsRank;
use crate::file::source::Source;
use crate::json::Event;
use crate::trace::records::{Trace, span_ns, start_ns};

/// msprof builds a track's pid from the process's pid, five bits for the track and five for the device.
const DEVICE_BITS: u32 = 5;
const TRACK_AND_DEVICE_BITS: u32 = 10;

impl Activity {
    /// Reads any profiler's JSON timeline into the trace. Only Ascend's events add anything to this activity.
    pub fn read_timeline(
        &mut self,
        source: Source,
        name: &str,
        wants_rank: WantsRank,
        trace: &mut Trace,
    ) -> Result<()> {
        chrome::read(source, name, wants_rank, trace, &mut |trace, event| {
            trace.add_event(event)?;
            self.add_event(event, trace)
        })
    }

    fn add_event(&mut self, event: &Event, trace: &mut Trace) -> Result<()> {
        let arguments = &event.arguments;
        match (event.phase.unquoted(), event.category.unquoted()) {
            ("M", _) => {
                let device = arguments.labels.unquoted().strip_prefix("NPU ").and_then(|number| number.parse().ok());
                self.track_devices.extend(device.map(|device| (trace.id(event.pid), device)));
            }
            _ if event.start.non_null().is_none() => {}
            ("X", "enqueue") => {
                let (thread, span) = (trace.thread_of(event), span_ns(event)?);
                self.links.add_enqueue(thread, span, arguments.queue_entry.integer(), trace);
            }
            ("X", "dequeue") => {
                self.links.add_dequeue(trace.id(event.tid), span_ns(event)?, arguments.queue_entry.integer())
            }
            ("X", "") if arguments.task_type.non_null().is_some() => {
                let name = event.name.text();
                let kind = TaskKind::of(&name, arguments.task_type.unquoted());
                let name = if kind == TaskKind::Copy { copy_name(arguments.direction.unquoted()) } else { &name };
                let (stream, number) = (event.tid.integer(), arguments.task_id.integer());
                let bytes = arguments.bytes.integer();
                self.tasks.push(Task { kind, stream, number, bytes, ..task(event, name, trace)? });
            }
            ("X", "") if arguments.api_level.non_null().is_some() && event.name.unquoted().contains('@') => {
                let name = event.name.text();
                let name = trace.name(name.strip_prefix("AscendCL@").unwrap_or(&name));
                self.links.add_call(cann_thread(event, trace), span_ns(event)?, name, arguments.connection.integer());
            }
            ("X", "") if arguments.algorithm.non_null().is_some() || event.name.unquoted().starts_with("hcom_") => {
                let (elements, element_type) =
                    (arguments.elements.integer(), Some(trace.name(arguments.element_type.unquoted())));
                let task = task(event, &event.name.text(), trace)?;
                self.tasks.push(Task { kind: TaskKind::Collective, elements, element_type, ..task });
            }
            ("X", "") if arguments.range_kind.unquoted().contains('/') => {
                let name = trace.name(&event.name.text());
                self.links.add_range(cann_thread(event, trace), span_ns(event)?, name);
            }
            (phase @ ("s" | "f"), category @ ("HostToDevice" | "async_npu")) => {
                let kind = if category == "async_npu" { FlowKind::FromOperator } else { FlowKind::FromLaunch };
                let (Some(id), time_ns) = (event.id.integer(), start_ns(event)?) else { return Ok(()) };
                match phase {
                    "s" => self.links.add_flow_start(kind, id, cann_thread(event, trace), time_ns),
                    _ => self.links.add_flow_end(kind, id, (trace.id(event.pid), trace.id(event.tid)), time_ns),
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn cann_thread(event: &Event, trace: &mut Trace) -> CannThread {
    CannThread { pid: event.pid.integer().map(|pid: u64| pid >> TRACK_AND_DEVICE_BITS), tid: trace.id(event.tid) }
}

fn task(event: &Event, name: &str, trace: &mut Trace) -> Result<Task> {
    let (start_ns, end_ns) = span_ns(event)?;
    Ok(Task {
        start_ns,
        end_ns,
        name: trace.name(name),
        device: event.pid.integer().map_or(0, |pid: u64| (pid % (1 << DEVICE_BITS)) as u32),
        track: Some((trace.id(event.pid), trace.id(event.tid))),
        connection: event.arguments.connection.integer(),
        ..Task::default()
    })
}
