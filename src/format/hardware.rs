//! A GPU's capabilities, and the shape of a launch.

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

/// Hopper introduced programmatic dependent launch.
const FIRST_MAJOR_WITH_DEPENDENT_LAUNCH: u32 = 9;

impl Capabilities {
    /// The answer only has a meaning for an NVIDIA GPU.
    pub fn has_dependent_launch(&self) -> bool {
        self.compute_capability[0] >= FIRST_MAJOR_WITH_DEPENDENT_LAUNCH
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub registers_per_thread: u32,
    /// This is the static and dynamic shared memory of one block.
    pub shared_memory_bytes: u32,
}
