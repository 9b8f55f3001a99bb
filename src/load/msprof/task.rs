//! A task that ran on an Ascend device, as any form of export describes it.

use std::sync::Arc;

use profile::{PipeUse, Traffic};

/// A collective runs on the device's own cores as tasks whose names have these suffixes.
const COLLECTIVE_SUFFIXES: [&str; 2] = ["AicpuKernel", "AivKernel"];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum TaskKind {
    Kernel,
    Collective,
    Copy,
    Fill,
    /// The task is a wait, a signal or the like, unless a table lists it as a kernel.
    #[default]
    Other,
}

#[derive(Default)]
pub struct Task {
    pub start_ns: i64,
    pub end_ns: i64,
    pub kind: TaskKind,
    pub name: u32,
    pub device: u32,
    /// Holds the timeline's pid and tid, as indexes into `Trace::ids`.
    pub track: Option<(u32, u32)>,
    pub stream: Option<u64>,
    /// This is the task's number in its stream.
    pub number: Option<u32>,
    /// The call that launched the task has the same connection id.
    pub connection: Option<u64>,
    pub bytes: Option<u64>,
    /// A collective gives its size as a number of elements.
    pub elements: Option<u64>,
    /// `element_type` and `name` are indexes into `Trace::names`.
    pub element_type: Option<u32>,
    pub details: KernelDetails,
    pub traffic: Option<Arc<Traffic>>,
}

/// What only the higher profiling levels report about a kernel. The types are indexes into `Trace::names`.
#[derive(Clone, Default)]
pub struct KernelDetails {
    pub core_type: Option<u32>,
    pub operator_type: Option<u32>,
    pub pipes: Vec<PipeUse>,
}

impl TaskKind {
    pub fn of(name: &str, task_type: &str) -> Self {
        let cores = ["AI_", "MIX_", "KERNEL_", "DSA", "DVPP", "FFTS"];
        match name {
            _ if name.starts_with("MEMCPY") => Self::Copy,
            _ if name.starts_with("MEMSET") => Self::Fill,
            _ if cores.iter().any(|core| task_type.starts_with(core)) => Self::Kernel,
            _ => Self::Other,
        }
    }
}

/// Returns a copy's direction as the other profilers spell it.
pub fn copy_name(direction: &str) -> &'static str {
    let directions = [
        ("host to device", "HtoD"),
        ("device to host", "DtoH"),
        ("device to device", "DtoD"),
        ("host to host", "HtoH"),
    ];
    directions.into_iter().find(|(words, _)| direction.contains(words)).map_or("copy", |(_, name)| name)
}

pub fn is_inside_collective(name: &str) -> bool {
    COLLECTIVE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
