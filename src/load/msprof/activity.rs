//! Collects CANN's calls and the device's tasks from any form of export, and then adds them to the trace.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::communication::{self, TrafficRow};
use super::kernel_table::{self, KernelRow};
use super::links::Links;
use super::task::{KernelDetails, Task, TaskKind, is_inside_collective};
use crate::json::Raw;
use crate::trace::collectives;
use crate::trace::records::{Launch, Trace, WorkCategory, WorkRecord};
use profile::{Collective, Kernel};

const DEVICE_NAME: &str = "Ascend";

#[derive(Default)]
pub struct Activity {
    pub(super) tasks: Vec<Task>,
    pub(super) kernel_rows: Vec<KernelRow>,
    /// This is `None` if there is no `communication.json`.
    pub(super) traffic_rows: Option<Vec<TrafficRow>>,
    pub(super) links: Links,
    /// Maps a timeline's pid, as an index into [`Trace::ids`], to its device.
    pub(super) track_devices: FxHashMap<u32, u32>,
}

impl Activity {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.links.is_empty()
    }

    pub fn finish(mut self, trace: &mut Trace) {
        for task in &mut self.tasks {
            task.device = task.track.and_then(|(pid, _)| self.track_devices.get(&pid).copied()).unwrap_or(task.device);
        }
        self.drop_tasks_inside_collectives(trace);
        super::iterations::mark_steps(trace);
        kernel_table::join(self.kernel_rows, &mut self.tasks, trace);
        self.tasks.retain(|task| task.kind != TaskKind::Other);
        self.tasks.sort_by_key(|task| task.start_ns);
        note_missing_types(&self.tasks, trace);
        if let Some(rows) = self.traffic_rows {
            communication::join(rows, &mut self.tasks, trace);
        }

        let submissions = self.links.resolve(&self.tasks, trace);
        for (task, correlation) in self.tasks.iter().zip(submissions) {
            let record = record(task, correlation, trace);
            trace.devices.entry(record.device).or_insert_with(|| (DEVICE_NAME.into(), None));
            trace.work.push(record);
        }
        // The tracks that were not read only sum up or repeat the others, so they do not count as unread.
        trace.unread.retain(|&category, _| !["", "enqueue", "dequeue"].contains(&&*trace.names[category]));
        trace.unread_device_spans.clear();
        trace.process_names.retain(|_, name| name != "Python" && name != "CANN");
        trace.has_executing_lines = true;
        // The checksum is taken from the tasks, so that the text and the database of one run count as one profile.
        let mut hasher = FxHasher::default();
        self.tasks.iter().filter(|task| task.kind == TaskKind::Kernel).for_each(|task| task.start_ns.hash(&mut hasher));
        trace.iterations.iter().filter(|_| self.tasks.is_empty()).for_each(|record| record.end_ns.hash(&mut hasher));
        trace.checksum = if hasher.finish() == 0 { trace.checksum } else { hasher.finish() };
    }

    /// Drops the tasks inside collectives, whose time the collective already has. They only tell it its stream.
    fn drop_tasks_inside_collectives(&mut self, trace: &Trace) {
        let collectives = self.tasks.iter().filter(|task| task.kind == TaskKind::Collective);
        let mut spans: Vec<_> =
            collectives.filter_map(|task| Some((task.connection?, task.start_ns, task.end_ns))).collect();
        spans.sort_unstable();
        let connections: FxHashSet<_> = spans.iter().map(|&(connection, ..)| connection).collect();
        let computes = |task: &Task| {
            let name = &trace.names[task.name];
            task.kind == TaskKind::Kernel && !is_inside_collective(name) && !name.starts_with("hcom_")
        };
        // All of a replayed graph's tasks share one connection, so there the times must agree too.
        let graphs: FxHashSet<_> =
            self.tasks.iter().filter(|task| computes(task)).filter_map(|task| task.connection).collect();
        let is_during_one = |connection, task: &Task| {
            let begun =
                &spans[..spans.partition_point(|&(id, start_ns, _)| (id, start_ns) < (connection, task.end_ns))];
            begun.last().is_some_and(|&(id, _, end_ns)| id == connection && task.start_ns < end_ns)
        };
        let mut streams = FxHashMap::default();
        self.tasks.retain(|task| {
            let connection = task.connection.filter(|connection| connections.contains(connection));
            let is_inside = match task.kind {
                TaskKind::Collective => false,
                TaskKind::Kernel => !computes(task),
                _ => connection
                    .is_some_and(|connection| !graphs.contains(&connection) || is_during_one(connection, task)),
            };
            if let Some(connection) = connection.filter(|_| is_inside) {
                streams.entry(connection).or_insert(task.stream);
            }
            !is_inside
        });
        for task in self.tasks.iter_mut().filter(|task| task.kind == TaskKind::Collective) {
            task.stream = task.connection.and_then(|connection| *streams.get(&connection)?);
        }
    }
}

fn note_missing_types(tasks: &[Task], trace: &mut Trace) {
    let kernels = || tasks.iter().filter(|task| task.kind == TaskKind::Kernel);
    if kernels().next().is_some() && kernels().all(|task| task.details.operator_type.is_none()) {
        trace.quality.note(
            "core types, operator types and pipes need the kernel table beside the timeline, \
             from torch_npu's `profiler_level` Level1 or msprof's `--task-time=l1`",
        );
    }
}

fn record(task: &Task, correlation: Option<u64>, trace: &mut Trace) -> WorkRecord {
    let (category, (name, launch)) = match task.kind {
        TaskKind::Collective => (WorkCategory::Kernel, collective(task, trace)),
        TaskKind::Copy => (WorkCategory::Copy, (task.name, launch(&KernelDetails::default(), trace))),
        TaskKind::Fill => (WorkCategory::Fill, (task.name, launch(&KernelDetails::default(), trace))),
        _ => (WorkCategory::Kernel, (task.name, launch(&task.details, trace))),
    };
    let bytes = task.bytes.filter(|_| category != WorkCategory::Kernel).unwrap_or(0);
    let (&Task { start_ns, end_ns, stream, .. }, device) = (task, trace.number_id(task.device));
    let (track, nested_ns) = (device, 0);
    WorkRecord { start_ns, end_ns, category, name, device, track, stream, correlation, bytes, nested_ns, launch }
}

fn launch(KernelDetails { core_type, operator_type, pipes }: &KernelDetails, trace: &mut Trace) -> u32 {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    pipes.iter().for_each(|pipe| (&pipe.name, pipe.busy_share.to_bits()).hash(&mut hasher));
    let key = format!("{core_type:?} {operator_type:?} {:x}", hasher.digest128());
    let (core_type, operator_type) = (*core_type, *operator_type);
    trace.launches.intern(&key, || Launch { core_type, operator_type, pipes: pipes.clone(), ..Launch::default() })
}

/// Describes a collective. In `hcom_allReduce__271_0_1`, 271 is the group in all ranks, and the rest counts calls.
fn collective(task: &Task, trace: &mut Trace) -> (u32, u32) {
    let whole = trace.names[task.name].clone();
    let numbered = whole.split_once("__").filter(|_| whole.starts_with("hcom_"));
    let (name, group) = numbered.map_or((&*whole, None), |(name, numbers)| (name, numbers.split('_').next()));
    let operator_type =
        task.details.operator_type.map_or(name, |known| &trace.names[known]).trim_end_matches('_').to_owned();
    let operation = operator_type.to_ascii_lowercase().replace("receive", "recv");
    let operation = operation.trim_start_matches("hcom").trim_start_matches('_');
    let element_type = task.element_type.map_or("", |element_type| &trace.names[element_type]);
    let collective = collectives::sized(operation, group, task.elements.filter(|&count| count > 0), element_type);
    let collective = Collective { traffic: task.traffic.clone(), ..collective };
    // The key includes the traffic's address, so a collective with its own traffic gets its own launch.
    let key = format!("{group:?} {:?} {:?}", collective.bytes, task.traffic.as_ref().map(Arc::as_ptr));
    let launch = Launch {
        core_type: Some(trace.name(Kernel::COMMUNICATION_CORE)),
        operator_type: Some(trace.name(&operator_type)),
        collective: Some(collective.into()),
        ..Launch::default()
    };
    (trace.name(name), trace.launches.intern_fields(&[Raw(&operator_type), Raw(&key)], || launch))
}
