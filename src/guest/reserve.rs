//! What happens when `malloc` fails us. Rust would abort the process, so the allocation has to succeed or never return.
//!
//! The recording stops, and the work under way is finished from a reserve. A thread of ours that needs more than that
//! stalls for good. On the program's threads, work that can outgrow the reserve calls `ensure_room_for` first.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::Duration;

use super::{panic_guard, threads};

/// It takes no memory until it is used.
const RESERVE_BYTES: usize = 16 << 20;
/// Our threads may use this much. The rest is kept for the program's threads, which must never stall.
const WORKER_SHARE_BYTES: usize = RESERVE_BYTES / 4;

struct Reserve(UnsafeCell<[u8; RESERVE_BYTES]>);

// SAFETY: no part of it is handed out twice.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve(UnsafeCell::new([0; RESERVE_BYTES]));
static USED_BYTES: AtomicUsize = AtomicUsize::new(0);
static STALLED_PID: AtomicU32 = AtomicU32::new(0);

/// The block is zeroed. It is null if a thread of the program's asks for more than is left.
#[cold]
pub(super) fn take(layout: Layout) -> *mut u8 {
    panic_guard::fail_for_lack_of_memory();
    let (start, is_ours) = (RESERVE.0.get().cast::<u8>(), threads::is_ours());
    let limit_bytes = if is_ours { WORKER_SHARE_BYTES } else { RESERVE_BYTES };
    let aligned = |used_bytes: usize| (start.addr() + used_bytes).next_multiple_of(layout.align()) - start.addr();
    let end_of = |used_bytes| Some(aligned(used_bytes) + layout.size()).filter(|&end| end <= limit_bytes);
    match USED_BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, end_of) {
        Ok(used_bytes) => start.wrapping_add(aligned(used_bytes)),
        Err(_) if is_ours => stall(),
        Err(_) => std::ptr::null_mut(),
    }
}

#[inline]
pub(super) fn holds(block: *mut u8) -> bool {
    block.addr().wrapping_sub(RESERVE.0.get().addr()) < RESERVE_BYTES
}

fn stall() -> ! {
    STALLED_PID.store(std::process::id(), Ordering::SeqCst);
    loop {
        std::thread::sleep(Duration::from_secs(3600));
    }
}

/// Whether a thread of ours has stalled, after which nobody should wait for our threads.
pub(super) fn has_stalled_a_thread() -> bool {
    let pid = STALLED_PID.load(Ordering::SeqCst);
    pid != 0 && pid == std::process::id()
}
