//! Device memory, as the runtime hands it out. A framework's cache takes it in large pieces.

use std::sync::Mutex;

use crate::recorder;
use rustc_hash::FxHashMap;

use super::api::{self, Handle, Pointer, Status};
use super::submit::{is_recorded, without_work};
use format::MemoryPool;
use guest::fork::PerProcess;
use guest::panic_guard::{contained, lock};
use hooks::hook::noting;
use hooks::hooks;

/// Kept outside the window too, so that totals are right inside it.
static BLOCKS: PerProcess<Mutex<Blocks>> = PerProcess::new();

#[derive(Default)]
struct Blocks {
    /// By address, or by the handle of physical memory.
    live: FxHashMap<Pointer, (MemoryPool, i64)>,
    total_bytes: FxHashMap<MemoryPool, u64>,
}

fn changed(pool: MemoryPool, block: Pointer, bytes: i64) {
    let total_bytes = {
        let mut blocks = lock(BLOCKS.get());
        let total_bytes = blocks.total_bytes.entry(pool).or_default();
        *total_bytes = total_bytes.saturating_add_signed(bytes);
        *total_bytes
    };
    if is_recorded() {
        recorder().memory_changed(pool, block as u64, bytes, total_bytes, 0);
    }
}

fn allocate(api: &'static str, block: *const Pointer, bytes: usize, next: impl FnOnce() -> Status) -> Status {
    noting(without_work(api, next), || {
        let pool = MemoryPool::npu(api::current_device()? as i8);
        // SAFETY: CANN has just written it.
        let (block, bytes) = (unsafe { *block }, bytes as i64);
        // A reset of the device frees its blocks without a word.
        let stale = lock(BLOCKS.get()).live.insert(block, (pool, bytes));
        stale.inspect(|&(pool, bytes)| changed(pool, block, -bytes));
        changed(pool, block, bytes);
        Some(())
    })
}

/// Noted beforehand, since another thread may get the same address at once.
fn free(api: &'static str, block: Pointer, next: impl FnOnce() -> Status) -> Status {
    contained(|| {
        let freed = lock(BLOCKS.get()).live.remove(&block);
        freed.map(|(pool, bytes)| changed(pool, block, -bytes))
    });
    without_work(api, next)
}

hooks! {
    HOOKS, |next, forward, api|

    fn aclrtMalloc(block: *mut Pointer, bytes: usize, policy: u32) {
        allocate(api, block, bytes, forward)
    }

    fn aclrtMallocAlign32(block: *mut Pointer, bytes: usize, policy: u32) {
        allocate(api, block, bytes, forward)
    }

    fn aclrtMallocCached(block: *mut Pointer, bytes: usize, policy: u32) {
        allocate(api, block, bytes, forward)
    }

    fn aclrtMallocWithCfg(block: *mut Pointer, bytes: usize, policy: u32, options: Pointer) {
        allocate(api, block, bytes, forward)
    }

    fn aclrtMallocPhysical(block: *mut Handle, bytes: usize, properties: Pointer, flags: u64) {
        allocate(api, block, bytes, forward)
    }

    fn aclrtFree(block: Pointer) {
        free(api, block, forward)
    }

    fn aclrtFreeWithDevSync(block: Pointer) {
        free(api, block, forward)
    }

    fn aclrtFreePhysical(block: Handle) {
        free(api, block, forward)
    }
}
