//! Converts a trace's times to a timeline's, which count from the first event.

use super::records::{Trace, UNFINISHED};
use profile::Interval;

#[derive(Clone, Copy)]
pub struct Clock {
    first_ns: i64,
    last_ns: i64,
}

impl Clock {
    pub fn of(trace: &Trace) -> Self {
        let host = trace.host.iter().flat_map(|record| [record.start_ns, record.end_ns]);
        let work = trace.work.iter().flat_map(|record| [record.start_ns, record.end_ns]);
        let iterations = trace.iterations.iter().flat_map(|record| [record.start_ns, record.end_ns]);
        let times = host.chain(work).chain(iterations).chain(trace.memory.iter().map(|record| record.time_ns));
        let clocks = times.filter(|&ns| ns != UNFINISHED).map(|ns| Self { first_ns: ns, last_ns: ns });
        let both = |a: Self, b: Self| Self { first_ns: a.first_ns.min(b.first_ns), last_ns: a.last_ns.max(b.last_ns) };
        clocks.reduce(both).unwrap_or(Self { first_ns: 0, last_ns: 0 })
    }

    pub fn origin_unix_ns(self, base_ns: i64) -> u64 {
        base_ns.saturating_add(self.first_ns).try_into().unwrap_or(0)
    }

    /// Converts a time. An unfinished event lasts until the trace ends.
    pub fn time_ns(self, trace_ns: i64) -> u64 {
        trace_ns.clamp(self.first_ns, self.last_ns).abs_diff(self.first_ns)
    }

    pub fn span(self, start_ns: i64, end_ns: i64) -> Interval {
        Interval::between(self.time_ns(start_ns), self.time_ns(end_ns))
    }
}
