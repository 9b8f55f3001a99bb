//! Reads msprof's tables from an SQLite export. Most of their text is ids into one table of strings.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::activity::Activity;
use super::cells::{Strings, cann_thread, span};
use super::sqlite::Database;
use super::task::{KernelDetails, Task, TaskKind, copy_name};
use super::{database_host, pipes};
use crate::file::unsupported::{TABLES, Unsupported};
use crate::trace::records::Trace;

pub fn read(database: &Database, trace: &mut Trace, activity: &mut Activity) -> Result<()> {
    for (profiler, table) in TABLES {
        ensure!(!database.has(table)?, Unsupported(profiler));
    }
    ensure!(
        database.has("STRING_IDS")?
            && (database.has("TASK")? || database.has("PYTORCH_API")? || database.has("CANN_API")?),
        "it lacks the tables of an Ascend profile. Name ascend_pytorch_profiler*.db, msprof_*.db or their folder"
    );
    let strings = Strings::read(database, "STRING_IDS", "value")?;
    read_machine(database, trace)?;
    database_host::read(database, &strings, trace, &mut activity.links)?;
    read_calls(database, &strings, trace, activity)?;
    read_tasks(database, &strings, trace, activity)?;
    read_collectives(database, &strings, trace, activity)
}

fn read_machine(database: &Database, trace: &mut Trace) -> Result<()> {
    database.scan("HOST_INFO", ["hostName?"], |[name]| {
        trace.host_name = Some(name.text().into()).filter(|name: &String| !name.is_empty());
        Ok(())
    })?;
    database.scan("RANK_DEVICE_MAP", ["rankId?"], |[rank]| {
        trace.rank = rank.integer().or(trace.rank);
        Ok(())
    })?;
    database.scan("NPU_INFO", ["id", "name"], |[id, name]| {
        let id = trace.number_id(id.integer().unwrap_or(0_u32));
        trace.devices.insert(id, (name.text().into(), None));
        Ok(())
    })
}

fn read_calls(database: &Database, strings: &Strings, trace: &mut Trace, activity: &mut Activity) -> Result<()> {
    let levels = Strings::read(database, "ENUM_API_TYPE", "name")?;
    let columns = ["startNs", "endNs", "type", "globalTid", "connectionId", "name"];
    database.scan("CANN_API", columns, |[start, end, level, thread, connection, name]| {
        // The names get the prefixes that they have in the JSON timeline.
        let prefix = match levels.get(level) {
            Some("runtime") => "Runtime@",
            Some("node") => "Node@",
            Some("model") => "Model@",
            Some("hccl") => "Hccl@",
            Some("communication") => "Communication@",
            _ => "",
        };
        let name = trace.name(&format!("{prefix}{}", strings.get(name).unwrap_or_default()));
        activity.links.add_call(cann_thread(thread, trace), span(start, end)?, name, connection.integer());
        Ok(())
    })?;
    database.scan("MSTX_EVENTS", ["startNs", "endNs", "globalTid", "message"], |[start, end, thread, message]| {
        let (start_ns, end_ns) = span(start, end)?;
        if end_ns > start_ns && end.integer::<i64>() == Some(end_ns) {
            let name = strings.name(message, trace);
            activity.links.add_range(cann_thread(thread, trace), (start_ns, end_ns), name);
        }
        Ok(())
    })
}

fn read_tasks(database: &Database, strings: &Strings, trace: &mut Trace, activity: &mut Activity) -> Result<()> {
    let mut kernels = FxHashMap::<Option<i64>, (u32, KernelDetails)>::default();
    let columns = ["globalTaskId", "name", "taskType?", "opType?"];
    database.scan("COMPUTE_TASK_INFO", columns, |[id, name, core, operator]| {
        let [core_type, operator_type] = [core, operator].map(|id| strings.get(id).map(|text| trace.name(text)));
        let details = KernelDetails { core_type, operator_type, pipes: Vec::new() };
        kernels.insert(id.integer(), (strings.name(name, trace), details));
        Ok(())
    })?;
    let mut counters = FxHashMap::default();
    database.scan("TASK_PMU_INFO", ["globalTaskId", "name", "value"], |[id, name, ratio]| {
        let pipe = counters.entry(name.integer::<i64>()).or_insert_with(|| pipes::of_counter(strings.get(name)?));
        if let (Some(pipe), Some((_, details))) = (pipe, kernels.get_mut(&id.integer()))
            && details.pipes.iter().all(|known| known.name != *pipe)
        {
            details.pipes.extend(ratio.float().and_then(|ratio| pipes::used(pipe, ratio)));
        }
        Ok(())
    })?;
    let (mut copies, directions) = (FxHashMap::default(), Strings::read(database, "ENUM_MEMCPY_OPERATION", "name")?);
    database.scan("MEMCPY_INFO", ["globalTaskId", "size?", "memcpyOperation?"], |[id, size, direction]| {
        copies.insert(id.integer::<i64>(), (size.integer(), directions.get(direction)));
        Ok(())
    })?;

    let columns = ["startNs", "endNs", "globalTaskId", "taskType", "deviceId?", "streamId?", "connectionId?"];
    database.scan("TASK", columns, |[start, end, id, task_type, device, stream, connection]| {
        let (start_ns, end_ns) = span(start, end)?;
        let (bytes, direction) = copies.get(&id.integer()).copied().unwrap_or_default();
        let (device, stream, connection) = (device.integer().unwrap_or(0), stream.integer(), connection.integer());
        let task = Task { start_ns, end_ns, device, stream, connection, bytes, ..Task::default() };
        activity.tasks.push(match kernels.get(&id.integer()).cloned() {
            Some((name, details)) => Task { kind: TaskKind::Kernel, name, details, ..task },
            None => {
                let kind = TaskKind::of(strings.get(task_type).unwrap_or_default(), "");
                Task { kind, name: trace.name(copy_name(direction.unwrap_or_default())), ..task }
            }
        });
        Ok(())
    })
}

fn read_collectives(database: &Database, strings: &Strings, trace: &mut Trace, activity: &mut Activity) -> Result<()> {
    let element_types = Strings::read(database, "ENUM_HCCL_DATA_TYPE", "name")?;
    // Older releases give a collective no device, so it takes the device of its tasks.
    let devices: FxHashMap<_, _> = activity.tasks.iter().map(|task| (task.connection, task.device)).collect();
    let any_device = activity.tasks.first().map_or(0, |task| task.device);
    let columns = ["startNs", "endNs", "opName", "opType?", "connectionId?", "deviceId?", "count?", "dataType?"];
    database.scan("COMMUNICATION_OP", columns, |[start, end, name, operator, connection, device, count, element]| {
        let ((start_ns, end_ns), connection) = (span(start, end)?, connection.integer());
        let operator_type = strings.get(operator).map(|text| trace.name(text));
        activity.tasks.push(Task {
            start_ns,
            end_ns,
            kind: TaskKind::Collective,
            name: strings.name(name, trace),
            device: device.integer().or(devices.get(&connection).copied()).unwrap_or(any_device),
            connection,
            elements: count.integer(),
            element_type: Some(element_types.name(element, trace)),
            details: KernelDetails { operator_type, ..KernelDetails::default() },
            ..Task::default()
        });
        Ok(())
    })
}
