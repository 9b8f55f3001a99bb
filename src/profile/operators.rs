//! What a framework says of its operators and its memory.

use std::sync::Arc;

use format::{Inputs, MemoryPool};

use super::StackId;

/// The calls of one operator from one place.
pub struct Operator {
    /// Index into [`super::Profile::processes`].
    pub process: usize,
    /// It ends with the operator's own frame.
    pub stack: StackId,
    /// The operator that called it, as an earlier index into [`super::Profile::operators`].
    pub parent: Option<usize>,
    pub name: String,
    pub inputs: Option<Arc<Inputs>>,
    pub calls: u64,
    /// With that of the operators that it called.
    pub host_ns: u64,
    /// The part of that, outside those operators, in calls of the runtime, ranges and modules. A recording's totals
    /// have only the calls that wait.
    pub delegated_ns: u64,
}

/// What one operator, outside those that it called, took from one pool and gave back.
pub struct Allocations {
    pub pool: MemoryPool,
    /// Index into [`super::Profile::operators`].
    pub operator: Option<usize>,
    pub count: u64,
    pub allocated_bytes: u64,
    pub freed_bytes: u64,
}

pub struct MemoryPeak {
    /// Index into [`super::Profile::processes`].
    pub process: usize,
    pub pool: MemoryPool,
    pub allocated_bytes: u64,
    /// `None` for a pool without a cache.
    pub reserved_bytes: Option<u64>,
}
