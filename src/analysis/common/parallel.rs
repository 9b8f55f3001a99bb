//! Works out two independent results at once.

use std::panic::resume_unwind;
use std::thread;

/// This is what a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

/// Runs `aside` on a thread, or after `here` if no thread can be started.
pub fn both<A: Send, B>(aside: impl Fn() -> A + Sync, here: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let (thread, own) = (thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, &aside), here());
        (thread.map_or_else(|_| aside(), |thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))), own)
    })
}
