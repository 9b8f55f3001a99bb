//! Reads torch_npu's `kernel_details` and msprof's `op_summary`, which have a row for each kernel and collective.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::pipes;
use super::table::{Row, Table};
use super::task::{KernelDetails, Task, TaskKind, is_inside_collective};
use crate::file::limits;
use crate::trace::records::Trace;
use profile::Kernel;

const START: &[&str] = &["Start Time(us)", "Task Start Time(us)"];
const DURATION: &[&str] = &["Duration(us)", "Task Duration(us)"];
const CORE_TYPE: &[&str] = &["Accelerator Core", "Task Type"];
const UNNAMED_KERNEL: &str = "[unnamed kernel]";
/// A spreadsheet keeps 15 digits of a time, which leaves this resolution.
const SPREADSHEET_RESOLUTION_NS: i64 = 10_000;
/// If at least this many times are all multiples of that resolution, the table is taken to be rounded.
const MIN_ROUNDED_TIMES: usize = 8;

pub struct KernelRow {
    task: Task,
    step: Option<u32>,
}

pub fn matches_header(table: &Table) -> bool {
    table.column(START).is_some() || table.column(&["Accelerator Core", "Task Duration(us)"]).is_some()
}

/// Reads the rows. Beside a timeline their times may be rounded, since they only put the rows in order.
pub fn read(table: Table, stands_alone: bool, trace: &mut Trace) -> Result<Vec<KernelRow>> {
    let (name, start, duration) =
        (table.required(&["Name", "Op Name"])?, table.required(START)?, table.required(DURATION)?);
    let [core_type, operator_type, step, device, stream, number] =
        [CORE_TYPE, &["Type", "OP Type"], &["Step Id"], &["Device_id"], &["Stream ID"], &["Task ID"]]
            .map(|names| table.column(names));
    let counter = |(column, heading): (_, &str)| {
        Some((column, pipes::of_counter(&heading.to_ascii_lowercase().replace([' ', '-'], "_"))?))
    };
    let mut counters: Vec<_> = table.columns().filter_map(counter).collect();
    counters.sort_by(|a, b| a.1.cmp(&b.1));
    counters.dedup_by(|a, b| a.1 == b.1);

    let mut ends_short = false;
    let rows = table.read(|row: &Row| {
        ends_short = row.is_short();
        let start_ns = row.require(start, if stands_alone { row.time_ns(start) } else { row.rough_time_ns(start) }?)?;
        let (name, core_type) = (row.text(name), row.text(core_type));
        // msprof also lists tasks that run no operator, such as `PLACE_HOLDER_SQE`.
        if name.is_none() && core_type.is_some_and(|task_type| TaskKind::of("", task_type) == TaskKind::Other) {
            return Ok(None);
        }
        let name = name.or(row.text(operator_type)).unwrap_or(UNNAMED_KERNEL);
        limits::NAME_BYTES.check(name.len() as u64)?;
        let is_collective = name.starts_with("hcom_") || matches!(core_type, Some("HCCL" | Kernel::COMMUNICATION_CORE));
        let pipes =
            counters.iter().map(|(column, pipe)| Ok(row.float(*column)?.and_then(|ratio| pipes::used(pipe, ratio))));
        let task = Task {
            start_ns,
            end_ns: start_ns + row.require(duration, row.duration_ns(duration)?)?,
            kind: if is_collective { TaskKind::Collective } else { TaskKind::Kernel },
            name: trace.name(name),
            device: row.id(device)?.unwrap_or(0),
            stream: row.id(stream)?.map(u64::from),
            number: row.id(number)?,
            details: KernelDetails {
                core_type: core_type.map(|core_type| trace.name(core_type)),
                operator_type: row.text(operator_type).map(|operator_type| trace.name(operator_type)),
                pipes: pipes.filter_map(Result::transpose).collect::<Result<_>>()?,
            },
            ..Task::default()
        };
        Ok(Some(KernelRow { task, step: row.id(step)? }))
    })?;
    if let count @ 1.. = rows.iter().filter(|row| row.is_none()).count() {
        let note = format!("left out {count} of the kernel table's rows, for tasks without a name that ran on no core");
        trace.quality.note(note);
    }
    let rows = Vec::from_iter(rows.into_iter().flatten());
    ensure!(!rows.is_empty() || !stands_alone, "the table has no rows");
    if ends_short {
        trace.quality.damaged_blocks += 1;
        trace.quality.note("the kernel table ends in the middle of a row, so it may have been cut off");
    }
    if stands_alone && rows.len() >= MIN_ROUNDED_TIMES && rows.iter().all(|row| is_rounded(row.task.start_ns)) {
        trace.quality.note(
            "a spreadsheet has rounded the kernels' start times to 10 µs or more: totals hold, but overlap and idle time do not",
        );
    }
    Ok(rows)
}

/// Allows a margin, because a time with an exponent is parsed as a double, which is slightly off.
fn is_rounded(time_ns: i64) -> bool {
    (time_ns + 256).rem_euclid(SPREADSHEET_RESOLUTION_NS) <= 512
}

/// Copies each row's details to its task on the timeline. A row without a task becomes one.
pub fn join(mut rows: Vec<KernelRow>, tasks: &mut Vec<Task>, trace: &mut Trace) {
    rows.retain(|row| !is_inside_collective(&trace.names[row.task.name]));
    rows.sort_by_key(|row| (row.task.start_ns, row.task.number));
    tasks.sort_by_key(|task| (task.start_ns, task.number));
    let (had_tasks, had_rows) = (!tasks.is_empty(), !rows.is_empty());
    let mut same_name = BTreeMap::<u32, (Vec<KernelRow>, Vec<usize>)>::new();
    rows.into_iter().for_each(|row| same_name.entry(row.task.name).or_default().0.push(row));
    for (index, task) in tasks.iter().enumerate() {
        same_name.entry(task.name).and_modify(|(_, indexes)| indexes.push(index));
    }
    let device = tasks.first().map(|task| task.device).filter(|&first| tasks.iter().all(|task| task.device == first));

    let (mut steps, mut added) = (BTreeMap::<u32, (i64, i64)>::new(), 0);
    for (rows, indexes) in same_name.into_values() {
        let matches = matches(&rows, &indexes, tasks);
        for (KernelRow { task: row, step }, matched) in rows.into_iter().zip(matches) {
            let task = match matched {
                Some(index) => {
                    (tasks[index].kind, tasks[index].details) = (row.kind, row.details);
                    &tasks[index]
                }
                None => {
                    added += 1;
                    tasks.push(Task { device: device.unwrap_or(row.device), ..row });
                    &tasks[tasks.len() - 1]
                }
            };
            if let Some(step) = step {
                let (start_ns, end_ns) = steps.entry(step).or_insert((task.start_ns, task.end_ns));
                (*start_ns, *end_ns) = (task.start_ns.min(*start_ns), task.end_ns.max(*end_ns));
            }
        }
    }
    if trace.device_steps.is_empty() {
        trace.device_steps.extend(steps.into_iter().map(|(step, (start_ns, end_ns))| (step.into(), start_ns, end_ns)));
    }
    if !had_tasks && added > 0 {
        let note = "a kernel table has no stacks, calls or copies: they need the timeline beside it, in one folder";
        trace.quality.note(note);
    } else if added > 0 {
        trace.quality.note(format!("{added} kernels are in the table but not on the timeline, so they have no stacks"));
    }
    let kernels = || tasks.iter().filter(|task| task.kind == TaskKind::Kernel);
    let undescribed = kernels().filter(|task| task.details.core_type.is_none()).count();
    if had_rows && undescribed > 0 && undescribed < kernels().count() {
        trace.quality.note(format!("the kernel table gives {undescribed} of the timeline's kernels no core type"));
    }
}

/// Matches each row to one of the tasks of its name. Both lists are sorted by time.
fn matches(rows: &[KernelRow], indexes: &[usize], tasks: &[Task]) -> Vec<Option<usize>> {
    // Ids and order are preferred to times, because they survive a spreadsheet's rounding.
    if rows.len() == indexes.len() {
        let mut by_id = FxHashMap::<_, Vec<usize>>::default();
        for &index in indexes.iter().rev() {
            by_id.entry((tasks[index].stream, tasks[index].number)).or_default().push(index);
        }
        let by_id = rows.iter().map(|row| by_id.get_mut(&(row.task.stream, row.task.number))?.pop());
        return by_id.collect::<Option<Vec<_>>>().unwrap_or_else(|| indexes.to_vec()).into_iter().map(Some).collect();
    }
    let mut rest = indexes;
    let nearest = rows.iter().map(|row| {
        let offset_ns = |index: &usize| tasks[*index].start_ns.saturating_sub(row.task.start_ns);
        let resolution_ns = if is_rounded(row.task.start_ns) { SPREADSHEET_RESOLUTION_NS } else { 500 };
        rest = &rest[rest.partition_point(|index| offset_ns(index) < -resolution_ns)..];
        let (&index, later) = rest.split_first().filter(|(index, _)| offset_ns(index) <= resolution_ns)?;
        rest = later;
        Some(index)
    });
    nearest.collect()
}
