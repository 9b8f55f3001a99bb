//! One folder a runtime. Each turns its runtime's calls into reports to the recorder.
//!
//! A job has the same file name wherever a backend has that job:
//!
//! | File | Job |
//! |---|---|
//! | `attach` | Gets us between the program and the runtime, or says why it could not |
//! | `api` | The runtime's types, and the functions that we call |
//! | `*_hooks` | The calls that we stand in for |
//! | `submit` | The way of a call that gives a device work |
//! | `devices`, `clock` | Devices, and their times on the host's clock |
//! | `kernels` | From a handle to a kernel's name and code |
//! | `events` | Times from events on a queue |
//! | `tracer`, `buffers`, `activity` | Times from the vendor's tracing library: our subscription, its memory, its records |
//!
//! Queues, streams, lists, graphs and models go by their vendor's word.

pub mod ascend;
pub mod cpu;
pub mod cuda;
pub mod described;
mod foreign;
mod handle_map;
mod hook;
pub mod level_zero;
mod memo;
pub mod nvtx;
pub mod opencl;
mod stand_in;

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use indexmap::IndexSet;

use super::recorder::options::Backend;
use super::recorder::{Recorder, window};
use format::Transfer;
use format::records::{Work, WorkId};
use guest::fork::PerProcess;
use guest::loader;
use guest::panic_guard::lock;

fn transfer_work(kind: Transfer) -> WorkId {
    static TRANSFERS: PerProcess<[OnceLock<WorkId>; 16]> = PerProcess::new();
    *TRANSFERS.get()[kind as usize].get_or_init(|| Recorder::get().define(Work::Transfer(kind)))
}

/// Level Zero and OpenCL give one GPU the same name. Queues of theirs with one ordinal would be one stream, and each runtime
/// would be asked about the other's events.
fn queue_ordinal(backend: Backend, handle: usize) -> u32 {
    static QUEUES: PerProcess<Mutex<IndexSet<(u8, usize)>>> = PerProcess::new();
    lock(QUEUES.get()).insert_full((backend as u8, handle)).0 as u32
}

/// For a runtime to load us by. `None` if we are a part of the program itself.
fn own_library_path() -> Option<PathBuf> {
    loader::own_module().filter(|module| !module.is_program()).map(|library| library.path())
}

/// For when a device is first used, so that `aiflame start` can reach a server before its first request.
fn listen_for_start() {
    _ = !window::is_open_or_due() && window::admits_call();
}
