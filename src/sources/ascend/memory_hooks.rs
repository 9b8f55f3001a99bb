//! Hooks the runtime's allocator of device memory, from which a framework's cache takes large pieces.

use format::MemoryPool;
use guest::panic_guard::{contained, lock};
use hooks::hook::noting;
use rustc_hash::FxHashMap;

use crate::api::{self, Handle, Pointer};
use crate::submit::{is_recorded, without_work};
use crate::{process, recorder};

/// Blocks are tracked outside the window too, so that totals are right inside it.
#[derive(Default)]
pub struct Blocks {
    /// The key is an address, or the handle of physical memory.
    live: FxHashMap<Pointer, (MemoryPool, i64)>,
    total_bytes: FxHashMap<MemoryPool, u64>,
}

fn changed(pool: MemoryPool, block: Pointer, bytes: i64) {
    let total_bytes = {
        let mut blocks = lock(&process().memory);
        let total_bytes = blocks.total_bytes.entry(pool).or_default();
        *total_bytes = total_bytes.saturating_add_signed(bytes);
        *total_bytes
    };
    if is_recorded() {
        recorder().memory_changed(pool, block as u64, bytes, total_bytes, 0);
    }
}

hooks::hooks! {
    HOOKS, |next, forward, api|

    fn aclrtMalloc(block: *mut Pointer, bytes: usize, policy: u32),
    fn aclrtMallocAlign32(block: *mut Pointer, bytes: usize, policy: u32),
    fn aclrtMallocCached(block: *mut Pointer, bytes: usize, policy: u32),
    fn aclrtMallocWithCfg(block: *mut Pointer, bytes: usize, policy: u32, options: Pointer),
    fn aclrtMallocPhysical(block: *mut Handle, bytes: usize, properties: Pointer, flags: u64) {
        noting(without_work(api, forward), || {
            let pool = MemoryPool::npu(api::current_device()? as i8);
            // SAFETY: CANN has just written it.
            let (block, bytes) = (unsafe { *block }, bytes as i64);
            // A device reset frees blocks without a call that we see, so the address may still be listed.
            let stale = lock(&process().memory).live.insert(block, (pool, bytes));
            stale.inspect(|&(pool, bytes)| changed(pool, block, -bytes));
            changed(pool, block, bytes);
            Some(())
        })
    }

    fn aclrtFree(block: Pointer),
    fn aclrtFreeWithDevSync(block: Pointer),
    fn aclrtFreePhysical(block: Handle) {
        // The block is forgotten before it is freed, since another thread may get the same address at once.
        contained(|| {
            let freed = lock(&process().memory).live.remove(&block);
            freed.map(|(pool, bytes)| changed(pool, block, -bytes))
        });
        without_work(api, forward)
    }
}
