//! A GPU's capabilities, and the shape of a launch, and the occupancy that follows by CUDA's rules.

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

/// A warp gets its registers in units of this many, all from one quarter of a multiprocessor.
const REGISTER_UNIT: u64 = 256;
const REGISTER_PARTITIONS: u64 = 4;

impl Shape {
    pub fn blocks_per_multiprocessor(&self, device: &Capabilities) -> Option<f64> {
        let blocks: f64 = self.grid.map(f64::from).iter().product();
        (device.multiprocessors > 0).then(|| blocks / f64::from(device.multiprocessors))
    }

    /// Returns the share of a multiprocessor's threads that the launch can keep resident.
    pub fn occupancy(&self, device: &Capabilities) -> Option<f64> {
        let threads = self.block.into_iter().try_fold(1, u32::checked_mul)?;
        let blocks = self.blocks_per_multiprocessor(device)?.min(self.resident_blocks(threads, device)? as f64);
        Some((blocks * f64::from(threads) / f64::from(device.threads_per_multiprocessor.max(1))).min(1.0))
    }

    fn resident_blocks(&self, threads: u32, device: &Capabilities) -> Option<u64> {
        let warp_threads = std::num::NonZero::new(device.warp_threads)?.get();
        let warps = u64::from(threads.div_ceil(warp_threads));
        let by_threads = u64::from(device.threads_per_multiprocessor / warp_threads).checked_div(warps)?;

        let warp_registers =
            (u64::from(self.registers_per_thread) * u64::from(warp_threads)).next_multiple_of(REGISTER_UNIT);
        let partition_warps =
            (u64::from(device.registers_per_multiprocessor) / REGISTER_PARTITIONS).checked_div(warp_registers);
        let by_registers = partition_warps.map(|partition_warps| partition_warps * REGISTER_PARTITIONS / warps);

        // From Ampere on, the driver reserves some of each block's shared memory.
        let (reserved_bytes, unit_bytes) = if device.compute_capability[0] >= 8 { (1024, 128) } else { (0, 256) };
        let shared_bytes = (u64::from(self.shared_memory_bytes) + reserved_bytes).next_multiple_of(unit_bytes);
        let by_shared_memory = u64::from(device.shared_memory_bytes_per_multiprocessor).checked_div(shared_bytes);

        let limits = [by_threads, device.blocks_per_multiprocessor.into()];
        limits.into_iter().chain(by_registers).chain(by_shared_memory).min()
    }
}
