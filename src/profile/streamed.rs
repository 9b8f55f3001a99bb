//! A timeline that is read from its file again for each query, because it may be too large to hold in memory.

use super::{HostKind, Interval, StepMark, Work};

pub enum StreamedEvent<'a> {
    /// `work` is `None` for a CPU operator.
    Work {
        work: Option<&'a Work>,
        /// True for a CPU operator that a data loader called.
        is_loading: bool,
        submit_ns: u64,
        span: Interval,
    },
    /// A thread was inside a named range.
    Range { kind: HostKind, span: Interval },
    /// A thread was blocked on a device.
    Wait { span: Interval },
}

/// All times are on the process's own clock.
pub trait StreamedTimeline {
    /// Returns the steps, sorted by start.
    fn steps(&self) -> &[StepMark];

    fn is_whole(&self) -> bool;

    /// Returns whether a framework reported any operator, or any wait for a batch.
    fn has_operators(&self) -> bool;

    /// Visits the events in any order. It may leave out those that touch none of the `times`.
    fn for_each(&self, times: &[Interval], visit: &mut dyn FnMut(StreamedEvent));
}
