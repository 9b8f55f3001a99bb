//! A timeline that is read again for each question, because it may be too large to hold.

use super::{HostKind, Interval, StepMark, Work};

pub enum StreamedEvent<'a> {
    /// `work` is `None` for an operator on the processor.
    Work {
        work: Option<&'a Work>,
        /// Whether it is such an operator, and a data loader called it.
        is_loading: bool,
        submit_ns: u64,
        span: Interval,
    },
    Range {
        kind: HostKind,
        span: Interval,
    },
    Wait {
        span: Interval,
    },
}

/// Its times are on the process's own clock.
pub trait StreamedTimeline {
    /// By start.
    fn steps(&self) -> &[StepMark];

    fn is_whole(&self) -> bool;

    /// Whether a framework reported any operator, or any wait for a batch.
    fn has_operators(&self) -> bool;

    /// In no order. Events that touch none of the `times` may be left out.
    fn for_each(&self, times: &[Interval], visit: &mut dyn FnMut(StreamedEvent));
}
