//! The process's number in its job.

use std::sync::atomic::Ordering;

use format::records::{FrameworkRank, Rank};

use crate::Recorder;

impl Recorder {
    /// A framework's rank overrides that of the environment, which may be a parent's. A forked child inherits either.
    pub fn set_rank(&self, rank: u32) {
        self.framework_rank.store(rank.into(), Ordering::Relaxed);
        self.define(FrameworkRank(rank));
    }

    /// It reads the environment, so only a thread of the program's may call it.
    pub(crate) fn rank_at_start(&self) -> Option<Rank> {
        self.framework_rank.load(Ordering::Relaxed).try_into().ok().map(Rank).or_else(format::run::rank)
    }
}
