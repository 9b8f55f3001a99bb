//! A range's entry in the timeline. Only one that lies wholly within a window gets it, so that its duration and its
//! work are those of a whole occurrence.

use super::Recorder;
use super::catalog::MAX_DEFINITIONS_FOR_STACKS;
use super::messages::Message;
use super::producer::{OPENING_CALL, Producer};
use super::ranges::MAX_REMEMBERED;
use format::records::{OperatorId, RangeCall, RangeId, RangeSite, RangeSiteId, Span, ThreadId};
use guest::panic_guard::lock;
use guest::recurring::Recurring;
use profile::Interval;

/// The key is the range, the operator, and whether this thread opened the range. Only its first end reads the stack.
pub(super) type Sites = Recurring<(RangeId, Option<OperatorId>, bool), Option<RangeSiteId>>;

#[derive(Clone, Copy)]
pub(super) struct Opening {
    operator: Option<OperatorId>,
    thread: ThreadId,
    time_ns: u64,
}

impl Opening {
    /// `None` if no window can hold all of the range.
    #[inline]
    pub fn now(producer: &Producer) -> Option<Self> {
        let (operator, thread) = (producer.innermost_operator(), producer.thread());
        (!producer.recorder.is_asleep()).then(|| Self { operator, thread, time_ns: producer.now_ns() })
    }
}

pub struct Timer {
    range: RangeId,
    opening: Opening,
}

impl Timer {
    /// Past the limit on ranges, a range has the id of its parent, and is not timed.
    pub(super) fn of(range: Option<RangeId>, parent: Option<RangeId>, opening: Option<Opening>) -> Option<Self> {
        Some(Self { range: range.filter(|_| range != parent)?, opening: opening? })
    }

    /// Logs the range as ending now, and returns its span if that was recorded. `bytes` is the size of a collective.
    pub fn log(self, recorder: &'static Recorder, bytes: Option<u64>) -> Option<Interval> {
        let Self { range, opening: Opening { operator, thread, time_ns: start_ns } } = self;
        let producer = recorder.has_covered(start_ns).then(|| recorder.producer())?;
        let span = Interval::between(start_ns, producer.now_ns());
        let is_own = producer.thread() == thread;
        let site = lock(&producer.ranges.sites).remembered((range, operator, is_own), MAX_REMEMBERED, || {
            let closed_by = is_own.then(|| producer.stack_in(None, None, OPENING_CALL));
            let site = RangeSite { range, operator, closed_by };
            lock(&producer.process.catalog).define_within(MAX_DEFINITIONS_FOR_STACKS, site)
        })?;
        let call = RangeCall { site, thread, start_ns, duration_ns: span.duration_ns(), bytes };
        producer.send(move || Message::Log(Span::RangeCall(call)));
        Some(span)
    }
}
