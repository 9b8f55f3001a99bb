//! What a source reports when it is polled, and the calls that those reports are joined to.

use format::records::{Caller, DeviceId, StackId, StreamId, WorkId};
use format::{Shape, Transfer};

use crate::attribution::drains::{Code, Drain};
use crate::attribution::samples::Sample;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub work: WorkId,
    pub code: Code,
}

#[derive(Clone, Copy)]
pub enum Issued {
    /// One known kernel. Its report will give only its name, which the kernels of several binaries may share.
    Kernel(Kernel),
    /// Any number of kernels and transfers. The work stands for them until the first report.
    Batch(WorkId),
    /// A few kernels that run one after another. With no work to stand for them, there may be none.
    Few(Option<WorkId>),
    Transfer,
}

impl Issued {
    /// What the launch is counted as until its first report. An empty copy, or one within the host, has no report.
    pub(crate) fn stand_in(self) -> Option<WorkId> {
        match self {
            Self::Kernel(Kernel { work, .. }) | Self::Batch(work) | Self::Few(Some(work)) => Some(work),
            Self::Transfer | Self::Few(None) => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Issue {
    pub correlation: u32,
    pub caller: Caller,
    pub what: Issued,
    pub submit_ns: u64,
    /// When the call returned, if it is a copy that blocks only for some kinds of memory. Otherwise it is 0.
    pub returned_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ran {
    Kernel {
        kernel: Kernel,
        shape: Shape,
    },
    Transfer {
        transfer: Transfer,
        bytes: u64,
    },
    /// A kernel of which nothing more is known. It has bytes if it exchanges them with other ranks.
    Plain {
        work: WorkId,
        bytes: u64,
    },
}

/// What ran, and where. A program repeats itself, so many activities share one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ActivityKind {
    pub device: DeviceId,
    pub stream: StreamId,
    /// A kernel of that stream may start before the one before it has ended, and then only waits for it.
    pub may_start_early: bool,
    pub what: Ran,
    /// The stack that put the work into a graph.
    pub origin: Option<StackId>,
}

#[derive(Clone, Copy)]
pub struct Activity {
    /// The index among the kinds of its [`Activities`].
    pub kind: u32,
    pub correlation: u32,
    /// These are on the host's `CLOCK_MONOTONIC`. They are [`Self::UNTIMED`] if it failed or had not finished.
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Activity {
    pub const UNTIMED: (u64, u64) = (u64::MAX, 0);

    #[inline]
    pub fn times_ns(&self) -> Option<(u64, u64)> {
        (self.start_ns <= self.end_ns).then_some((self.start_ns, self.end_ns))
    }
}

#[derive(Default)]
pub struct Activities {
    pub kinds: Vec<ActivityKind>,
    pub list: Vec<Activity>,
}

impl Activities {
    /// Adds an activity that shares its kind with no other.
    pub fn push(&mut self, kind: ActivityKind, correlation: u32, times_ns: Option<(u64, u64)>) {
        let (start_ns, end_ns) = times_ns.unwrap_or(Activity::UNTIMED);
        self.list.push(Activity { kind: self.kinds.len() as u32, correlation, start_ns, end_ns });
        self.kinds.push(kind);
    }
}

#[derive(Default)]
pub struct Reports {
    pub activities: Vec<Activities>,
    pub drains: Vec<Drain>,
    /// Only file work may add these, and it must add all that were taken before it began.
    pub host_samples: Vec<Sample>,
    pub dropped_records: u64,
    pub dropped_samples: u64,
    /// Samples in code that the runtime has not told us of.
    pub unmatched_samples: u64,
    /// The next round is to come soon, or samples will be lost.
    pub is_pressed: bool,
    /// A sampler has found new threads, and more are likely to follow at once.
    pub found_threads: bool,
    /// A sampler has lowered its rate, so its buffers last for longer.
    pub is_steady: bool,
    /// The source has stopped watching the calls from before this, so one without an end is not known to be running.
    pub unobserved_before_ns: u64,
}

impl Reports {
    pub fn absorb(&mut self, mut other: Self) {
        self.activities.append(&mut other.activities);
        self.host_samples.append(&mut other.host_samples);
        self.found_threads |= other.found_threads;
        self.is_steady |= other.is_steady;
        self.drains.append(&mut other.drains);
        self.dropped_records += other.dropped_records;
        self.dropped_samples += other.dropped_samples;
        self.unmatched_samples += other.unmatched_samples;
        self.is_pressed |= other.is_pressed;
        self.unobserved_before_ns = self.unobserved_before_ns.max(other.unobserved_before_ns);
    }
}
