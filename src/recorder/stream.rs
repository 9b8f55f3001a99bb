//! A device queue whose launches are timed by polling their tickets.

use format::records::{DeviceId, StreamId};
use guest::clock::{monotonic_ns, raw_to_monotonic_ns};

/// A source's token for one launch, such as an event.
pub type Ticket = usize;

pub enum Progress {
    Unfinished,
    /// The times are on the host's `CLOCK_MONOTONIC`.
    Ran {
        start_ns: u64,
        end_ns: u64,
    },
    /// The launch failed, or the runtime does not time it.
    Untimed,
}

/// The moment of a round of polling.
pub struct Clocks {
    pub monotonic_ns: u64,
    pub raw_to_monotonic_ns: i64,
}

impl Clocks {
    pub(crate) fn now() -> Self {
        Self { raw_to_monotonic_ns: raw_to_monotonic_ns(), monotonic_ns: monotonic_ns() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SampledBy {
    Nothing,
    /// Its kernels run on threads of this process.
    Host,
    /// Its source reports the drains of its GPU, under this id.
    Drains(DeviceId),
}

/// A device queue, as its source presents it.
pub trait Stream: Sync {
    fn id(&self) -> StreamId;
    fn runs_in_order(&self) -> bool;
    fn sampled_by(&self) -> SampledBy;
    fn poll(&self, ticket: Ticket, submit_ns: u64, clocks: &Clocks) -> Progress;
    /// The aggregator calls it once for each ticket, and does not use that ticket again.
    fn release(&self, ticket: Ticket);
}
