//! Reads `operator_memory`, which has a row for each block, with its allocation and its release.

use anyhow::Result;

use super::table::{Row, Table};
use crate::trace::records::{MemoryOwner, MemoryRecord, Trace};
use profile::MemoryPool;

/// torch_npu gives this prefix to the blocks of CANN's own allocator. msprof lists only such blocks.
const WORKSPACE_PREFIX: &str = "cann::";

pub struct Block {
    pub name: String,
    pub is_workspace: bool,
    pub device: i8,
    pub bytes: i64,
    pub allocation: Option<Change>,
    pub release: Option<Change>,
}

/// An allocation or a release, with the allocator's totals after it.
pub struct Change {
    pub time_ns: i64,
    pub allocated_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
}

impl Block {
    pub fn add_to(self, trace: &mut Trace) {
        let is_workspace = self.is_workspace;
        let pool = if is_workspace { MemoryPool::npu_workspace(self.device) } else { MemoryPool::npu(self.device) };
        // The export has no addresses, so a unique number stands in for one to keep the two changes paired.
        let (address, name) = (Some(trace.memory.len() as u64), trace.name(&self.name));
        for (change, bytes, name) in
            [(self.allocation, self.bytes, Some(name)), (self.release, self.bytes.saturating_neg(), None)]
        {
            let Some(Change { time_ns, allocated_bytes, reserved_bytes }) = change else { continue };
            let owner = if is_workspace { MemoryOwner::Nobody } else { MemoryOwner::Operator(name) };
            trace.memory.push(MemoryRecord { time_ns, owner, pool, address, bytes, allocated_bytes, reserved_bytes });
        }
    }
}

pub fn matches_header(table: &Table) -> bool {
    table.column(&["Allocation Time(us)"]).is_some()
}

pub fn read(table: Table, trace: &mut Trace) -> Result<()> {
    let (size, allocated) = (table.required(&["Size(KB)"])?, table.required(&["Allocation Time(us)"])?);
    let [name, released, duration, device] =
        [&["Name"][..], &["Release Time(us)"], &["Duration(us)"], &["Device Type", "Device"]]
            .map(|names| table.column(names));
    let is_from_msprof = table.column(&["Allocation Total Allocated(KB)"]).is_some();
    let (unit, unit_bytes) = if is_from_msprof { ("KB", 1024.0) } else { ("MB", 1024.0 * 1024.0) };
    let [after_allocation, after_release] = ["Allocation", "Release"].map(|change| {
        ["Allocated", "Reserved"].map(|total| table.column(&[&format!("{change} Total {total}({unit})")]))
    });

    let blocks = table.read(|row: &Row| {
        let change = |time_ns: Option<i64>, [allocated, reserved]: [_; 2]| -> Result<_> {
            let bytes = |column| anyhow::Ok(row.float(column)?.map(|size| (size * unit_bytes).round() as u64));
            let (allocated_bytes, reserved_bytes) = (bytes(allocated)?, bytes(reserved)?);
            Ok(time_ns.map(|time_ns| Change { time_ns, allocated_bytes, reserved_bytes }))
        };
        let allocated_ns = row.time_ns(allocated)?;
        let released_ns = match released {
            Some(_) => row.time_ns(released)?,
            None => allocated_ns.zip(row.duration_ns(duration)?).map(|(start_ns, duration_ns)| start_ns + duration_ns),
        };
        Ok(Block {
            name: row.text(name).unwrap_or_default().into(),
            is_workspace: is_from_msprof || row.text(name).is_some_and(|name| name.starts_with(WORKSPACE_PREFIX)),
            device: row.text(device).and_then(|device| device.rsplit(':').next()?.parse().ok()).unwrap_or(0),
            bytes: (row.require(size, row.float(size)?)?.abs() * 1024.0).round() as i64,
            allocation: change(allocated_ns, after_allocation)?,
            release: change(released_ns, after_release)?,
        })
    })?;
    blocks.into_iter().for_each(|block| block.add_to(trace));
    Ok(())
}
