//! What a GPU has, and what a launch asks of it. Recordings store these: change neither.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capabilities {
    pub compute_capability: [u32; 2],
    pub memory_bytes: u64,
    pub multiprocessors: u32,
    pub warp_threads: u32,
    pub threads_per_multiprocessor: u32,
    pub blocks_per_multiprocessor: u32,
    pub registers_per_multiprocessor: u32,
    pub shared_memory_bytes_per_multiprocessor: u32,
}

/// Hopper's.
const FIRST_MAJOR_WITH_DEPENDENT_LAUNCH: u32 = 9;

impl Capabilities {
    /// Of an NVIDIA GPU.
    pub fn has_dependent_launch(&self) -> bool {
        self.compute_capability[0] >= FIRST_MAJOR_WITH_DEPENDENT_LAUNCH
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub registers_per_thread: u32,
    /// Of one block, static and dynamic.
    pub shared_memory_bytes: u32,
}
