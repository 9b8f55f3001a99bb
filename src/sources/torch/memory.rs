//! Records what PyTorch's allocators allocate and free.
//!
//! A device's allocator reports every block. The host's does so only while told that a profiler runs,
//! which would make it take a lock that a fork can catch held, and warn of older blocks. So we watch
//! its calls to the system's allocator instead.

use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use format::MemoryPool;
use guest::loader::{Library, LoadedModule};
use guest::panic_guard::{contained_briefly, has_failed, lock};
use rustc_hash::FxHashMap;

use crate::lookup::{Obstacle, function, intercept, real, redirect};
use crate::{SOURCE, process, recorder, switch};

const ALLOCATE: &CStr = c"_ZN3c109alloc_cpuEm";
const FREE: &CStr = c"_ZN3c108free_cpuEPv";
const REPORT: &CStr = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
const DEVICE_ALLOCATORS: [&str; 3] = ["libc10_cuda.so", "libc10_hip.so", "libc10_xpu.so"];
const SHARDS: usize = 16;
const MALLOC_HEAP_BYTES: u64 = 64 << 20;

pub type Report = unsafe extern "C-unwind" fn(u64, i64, u64, u64, u16);

pub struct Allocator {
    allocate: unsafe extern "C-unwind" fn(u64) -> u64,
    free: unsafe extern "C-unwind" fn(u64),
}

/// The host's blocks that were allocated in this window.
#[derive(Default)]
pub struct HostBlocks {
    bytes_by_avma: [Mutex<FxHashMap<u64, u64>>; SHARDS],
    allocated_bytes: AtomicU64,
}

impl HostBlocks {
    /// `malloc` gives each thread a heap of its own, so a thread mostly has one shard to itself, and in its cache.
    fn shard(&self, avma: u64) -> &Mutex<FxHashMap<u64, u64>> {
        &self.bytes_by_avma[(avma / MALLOC_HEAP_BYTES) as usize % SHARDS]
    }
}

pub fn watch_allocators(core: Library) {
    watch_host(core).unwrap_or_else(|obstacle| obstacle.note_loss("the host's memory is not recorded"));
    for allocator in DEVICE_ALLOCATORS.into_iter().filter_map(LoadedModule::with_file_name_prefix) {
        // SAFETY: the type follows the symbol, and PyTorch is never unloaded.
        let outcome = unsafe { intercept(core, &[REPORT], &allocator, &SOURCE.real_report, report) };
        outcome.unwrap_or_else(|obstacle| obstacle.note_loss("a device's memory is not recorded"));
    }
}

fn watch_host(core: Library) -> Result<(), Obstacle> {
    // SAFETY: the types follow the symbols, and PyTorch is never unloaded.
    unsafe {
        let functions = Allocator { allocate: function(core, ALLOCATE)?, free: function(core, FREE)? };
        let _ = SOURCE.real_allocator.set(functions);
        let allocator = LoadedModule::with_file_name_prefix("libc10.so").ok_or(Obstacle::Other("has no libc10.so"))?;
        redirect(&allocator, &[(FREE, free as *const () as usize), (ALLOCATE, allocate as *const () as usize)])
    }
}

/// Call it when the window opens, because blocks may have been freed unseen while it was closed.
pub fn forget_blocks() {
    let blocks = &process().host_blocks;
    for shard in &blocks.bytes_by_avma {
        blocks.allocated_bytes.fetch_sub(std::mem::take(&mut *lock(shard)).values().sum(), Ordering::Relaxed);
    }
}

#[inline]
fn if_recording<T>(work: impl FnOnce() -> T) {
    if !recorder().is_asleep() && !has_failed() {
        contained_briefly(|| switch::is_recording().then(work));
    }
}

unsafe extern "C-unwind" fn allocate(bytes: u64) -> u64 {
    // SAFETY: the caller's own argument.
    let avma = unsafe { (real(&SOURCE.real_allocator).allocate)(bytes) };
    if avma != 0 {
        if_recording(|| {
            let blocks = &process().host_blocks;
            let mut shard = lock(blocks.shard(avma));
            shard.insert(avma, bytes);
            let allocated_bytes = blocks.allocated_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
            drop(shard);
            recorder().memory_changed(MemoryPool::HOST, avma, bytes as i64, allocated_bytes, 0);
        });
    }
    avma
}

unsafe extern "C-unwind" fn free(avma: u64) {
    if_recording(|| {
        let blocks = &process().host_blocks;
        let bytes = lock(blocks.shard(avma)).remove(&avma)?;
        let allocated_bytes = blocks.allocated_bytes.fetch_sub(bytes, Ordering::Relaxed) - bytes;
        recorder().memory_changed(MemoryPool::HOST, avma, -(bytes as i64), allocated_bytes, 0);
        Some(())
    });
    // SAFETY: the caller's own argument.
    unsafe { (real(&SOURCE.real_allocator).free)(avma) }
}

unsafe extern "C-unwind" fn report(address: u64, bytes: i64, allocated_bytes: u64, reserved_bytes: u64, device: u16) {
    let [device_type, device_index] = device.to_le_bytes().map(u8::cast_signed);
    let pool = MemoryPool { device_type, device_index };
    if_recording(|| recorder().memory_changed(pool, address, bytes, allocated_bytes, reserved_bytes));
    // SAFETY: the caller's own arguments.
    unsafe { real(&SOURCE.real_report)(address, bytes, allocated_bytes, reserved_bytes, device) }
}
