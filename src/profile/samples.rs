//! The samples of the host's threads.

use format::Wait;

use super::{Interval, StackId};

/// The time that one thread spent on one stack.
pub struct SampledTime {
    pub process: usize,
    pub thread: usize,
    /// If the thread waited, the frame of the wait is in the stack, and only Linux's frames follow it.
    pub stack: StackId,
    /// A thread that spins has a wait and CPU time.
    pub wait: Option<Wait>,
    pub gil_holder: Option<GilHolder>,
    /// Counts the looks that found the thread there. A long wait needs only one.
    pub count: u64,
    pub wall_ns: u64,
    /// It is a part of `wall_ns`, except under [`super::Frame::UNSAMPLED`], where it may be all that is known.
    pub cpu_ns: u64,
    /// For this part of `wall_ns`, the thread could run but had no processor.
    pub queued_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GilHolder {
    pub thread: usize,
    /// The holder's Python frames at that moment, if it had any.
    pub stack: Option<StackId>,
}

/// One look at a thread. Its times are on the wall clock, as samples begin before a process's first launch, and are
/// compared between processes. Less [`super::Timeline::origin_unix_ns`], they are exactly on its process's timeline.
#[derive(Clone, Copy)]
pub struct HostSample {
    /// The look stands for this time: from about halfway since the thread's last look, to about halfway to its next.
    pub unix_span: Interval,
    /// When the look was taken. It is `None` if the thread is known to have stayed blocked, from within half a round of
    /// the span's start to within half a round of its end.
    pub seen_unix_ns: Option<u64>,
    /// Index into [`super::Profile::sampled`].
    pub row: u32,
    pub cpu_ns: u64,
    pub queued_ns: u64,
}

impl HostSample {
    /// Returns the part in an interval, with its share of the times. The parts of a sample add up to it exactly.
    pub fn within(self, unix_span: Interval) -> Option<Self> {
        let (whole, part) = (self.unix_span, self.unix_span.within(unix_span));
        if whole.duration_ns() == 0 || part.duration_ns() == 0 {
            return unix_span.contains(whole.start_ns).then_some(self);
        }
        let share = |ns: u64| {
            let until =
                |time_ns| u128::from(ns) * u128::from(time_ns - whole.start_ns) / u128::from(whole.duration_ns());
            (until(part.end_ns) - until(part.start_ns)) as u64
        };
        let seen_unix_ns = self.seen_unix_ns.map(|ns| ns.clamp(part.start_ns, part.end_ns));
        Some(Self {
            unix_span: part,
            seen_unix_ns,
            cpu_ns: share(self.cpu_ns),
            queued_ns: share(self.queued_ns),
            ..self
        })
    }
}

/// What the host sampler knows of a process.
#[derive(Clone, Default)]
pub struct Sampling {
    /// Index into [`super::Profile::processes`].
    pub parent: Option<usize>,
    /// False for a process that has only samples, such as a shell. Those come after all others in the profile.
    pub has_recording: bool,
    /// Counts the processors that it could run on, or is 0.
    pub processors: u32,
    pub quota: Option<CpuQuota>,
    /// True if the timeline holds every sample that the totals count.
    pub has_all_samples: bool,
}

/// The CPU quota of the control group that a process is in, with all others there, while it was sampled.
#[derive(Clone, Copy)]
pub struct CpuQuota {
    /// The group may use this many processors on average.
    pub processors: f64,
    pub periods: u64,
    /// The quota ran out in this many of the periods.
    pub throttled_periods: u64,
    /// This adds up the time that each processor then stood still.
    pub throttled_ns: u64,
}
