//! What is refused. `docs/limits.md` states the same figures.

use anyhow::{Result, ensure};

/// A whole is judged by its rate once this many times less has been read, so that refusing does not take as long as
/// reading up to the limit would.
const SAMPLE_DIVISOR: u64 = 128;

pub struct Limit {
    pub most: u64,
    complaint: &'static str,
}

pub const TEXT_BYTES: Limit = Limit { most: 16 << 30, complaint: "the text is longer than the limit of 16 GiB" };
pub const EVENTS: Limit = Limit { most: 100_000_000, complaint: "there are more events than the limit of 100 million" };
pub const VALUE_BYTES: Limit = Limit { most: 64 << 20, complaint: "one value is longer than the limit of 64 MiB" };
pub const BLANK_BYTES: Limit = Limit { most: 64 << 20, complaint: "a blank is longer than the limit of 64 MiB" };
/// It is read whole.
pub const COMMUNICATION_BYTES: Limit =
    Limit { most: 256 << 20, complaint: "the text is longer than the limit of 256 MiB" };
/// Each line of a flame graph repeats its names.
pub const NAME_BYTES: Limit = Limit { most: 1 << 20, complaint: "a name is longer than the limit of 1 MiB" };
/// It keeps sums of nanoseconds far from overflowing.
pub const DURATION_NS: Limit =
    Limit { most: 1_000_000_000_000_000, complaint: "`dur` is past the limit of 11 days, in the event" };
pub const NESTING: Limit = Limit { most: 4096, complaint: "events nest deeper than the limit of 4096" };
/// An event that outlives its base is moved to a new stack. Each event of a thread pays for some of those moves.
pub const UNPAID_MOVES: Limit =
    Limit { most: 1_000_000, complaint: "events overlap without nesting more often than the limit of 16 times each" };
pub const MOVES_FOR_AN_EVENT: u64 = 16;

impl Limit {
    pub fn check(&self, count: u64) -> Result<()> {
        ensure!(count <= self.most, self.complaint);
        Ok(())
    }

    /// For a count that grows as the file is read. `projected` gives what it will come to.
    pub fn check_rate(&self, count: u64, projected: impl FnOnce(u64) -> u64) -> Result<()> {
        let is_on_course = count < self.most / SAMPLE_DIVISOR || projected(count) <= self.most;
        ensure!(is_on_course, "{}, to judge by the part that ends", self.complaint);
        Ok(())
    }
}
