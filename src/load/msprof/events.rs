//! Reads the events that Ascend's timelines have beside PyTorch's. Each is recognised by its own fields, since the
//! names of the tracks change between releases and may come last in the file.

use anyhow::Result;

use super::activity::{Activity, Task, TaskKind, copy_name};
use super::links::{FlowKind, Place};
use crate::WantsRank;
use crate::json::{self, Event};
use crate::kineto::{span_ns, start_ns};
use crate::source::Source;
use crate::trace::records::Trace;

/// msprof builds a track's pid from the process's pid, five bits for the track and five for the device.
const DEVICE_BITS: u32 = 5;
const LANE_AND_DEVICE_BITS: u32 = 10;

impl Activity {
    /// Reads any profiler's JSON timeline into the trace. Only Ascend's events add anything to this activity.
    pub fn read_timeline(
        &mut self,
        source: Source,
        name: &str,
        wants_rank: WantsRank,
        trace: &mut Trace,
    ) -> Result<()> {
        json::read(source, name, wants_rank, trace, &mut |trace, event| {
            trace.add_event(event)?;
            self.add_event(event, trace)
        })
    }

    fn add_event(&mut self, event: &Event, trace: &mut Trace) -> Result<()> {
        let arguments = &event.arguments;
        match (event.phase.word(), event.category.word()) {
            ("M", _) => {
                let device = arguments.labels.word().strip_prefix("NPU ").and_then(|number| number.parse().ok());
                self.lane_devices.extend(device.map(|device| (trace.id(event.pid), device)));
            }
            _ if event.start.given().is_none() => {}
            ("X", "enqueue") => {
                let (thread, span) = (trace.thread_of(event), span_ns(event)?);
                self.links.add_enqueue(thread, span, arguments.queue_entry.whole(), trace);
            }
            ("X", "dequeue") => {
                self.links.add_dequeue(trace.id(event.tid), span_ns(event)?, arguments.queue_entry.whole())
            }
            ("X", "") if arguments.task_type.given().is_some() => {
                let name = event.name.text();
                let kind = TaskKind::of(&name, arguments.task_type.word());
                let name = if kind == TaskKind::Copy { copy_name(arguments.direction.word()) } else { &name };
                let (stream, number) = (event.tid.whole(), arguments.task_id.whole());
                self.tasks.push(Task {
                    kind,
                    stream,
                    number,
                    bytes: arguments.bytes.whole(),
                    ..task(event, name, trace)?
                });
            }
            ("X", "") if arguments.api_level.given().is_some() && event.name.word().contains('@') => {
                let name = event.name.text();
                let name = trace.name(name.strip_prefix("AscendCL@").unwrap_or(&name));
                self.links.add_call(place(event, trace), span_ns(event)?, name, arguments.connection.whole());
            }
            ("X", "") if arguments.algorithm.given().is_some() || event.name.word().starts_with("hcom_") => {
                let (bytes, element_type) =
                    (arguments.elements.whole(), Some(trace.name(arguments.element_type.word())));
                let task = task(event, &event.name.text(), trace)?;
                self.tasks.push(Task { kind: TaskKind::Collective, bytes, element_type, ..task });
            }
            ("X", "") if arguments.range_kind.word().contains('/') => {
                let name = trace.name(&event.name.text());
                self.links.add_range(place(event, trace), span_ns(event)?, name);
            }
            (phase @ ("s" | "f"), category @ ("HostToDevice" | "async_npu")) => {
                let kind = if category == "async_npu" { FlowKind::FromOperator } else { FlowKind::FromLaunch };
                let (Some(id), time_ns) = (event.id.whole(), start_ns(event)?) else { return Ok(()) };
                match phase {
                    "s" => self.links.add_flow_start(kind, id, place(event, trace), time_ns),
                    _ => self.links.add_flow_end(kind, id, (trace.id(event.pid), trace.id(event.tid)), time_ns),
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn place(event: &Event, trace: &mut Trace) -> Place {
    Place { pid: event.pid.whole().map(|pid: u64| pid >> LANE_AND_DEVICE_BITS), tid: trace.id(event.tid) }
}

fn task(event: &Event, name: &str, trace: &mut Trace) -> Result<Task> {
    let (start_ns, end_ns) = span_ns(event)?;
    Ok(Task {
        start_ns,
        end_ns,
        name: trace.name(name),
        device: event.pid.whole().map_or(0, |pid: u64| (pid % (1 << DEVICE_BITS)) as u32),
        lane: Some((trace.id(event.pid), trace.id(event.tid))),
        connection: event.arguments.connection.whole(),
        ..Task::default()
    })
}
