//! The process's number in its job.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Recorder;
use format::records::{FrameworkRank, Rank};
use format::run;

/// A forked child inherits it, as it does a launcher's variable. Until there is one, it is too large for a rank.
static BY_FRAMEWORK: AtomicU64 = AtomicU64::new(u64::MAX);

/// It overrides the environment's, which may be that of a parent.
pub fn set_by_framework(rank: u32) {
    BY_FRAMEWORK.store(rank.into(), Ordering::Relaxed);
    Recorder::get().define(FrameworkRank(rank));
}

/// It reads the environment.
pub(super) fn at_start() -> Option<Rank> {
    BY_FRAMEWORK.load(Ordering::Relaxed).try_into().ok().map(Rank).or_else(run::rank)
}
