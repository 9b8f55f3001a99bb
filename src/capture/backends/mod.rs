//! One folder a runtime. Each turns its runtime's calls into reports to the recorder.

pub mod ascend;
pub mod cpu;
pub mod cuda;
pub mod described;
mod handle_map;
mod hook;
pub mod level_zero;
pub mod nvtx;
pub mod opencl;

use std::sync::OnceLock;

use super::guest::fork::PerProcess;
use super::recorder::Recorder;
use crate::profile::Transfer;
use crate::recording::records::{Work, WorkId};

fn transfer_work(kind: Transfer) -> WorkId {
    static TRANSFERS: PerProcess<[OnceLock<WorkId>; 16]> = PerProcess::new();
    *TRANSFERS.get()[kind as usize].get_or_init(|| Recorder::get().define(Work::Transfer(kind)))
}
