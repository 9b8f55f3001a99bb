//! The limits past which an input is refused. `docs/limits.md` states the same figures.

use anyhow::{Result, ensure};

/// Once a count reaches this fraction of its limit, it is extrapolated to the whole file. An input that is far too
/// large is then refused early.
const SAMPLE_DIVISOR: u64 = 128;

pub struct Limit {
    pub max: u64,
    message: &'static str,
}

pub const TEXT_BYTES: Limit = Limit { max: 16 << 30, message: "the text is longer than the limit of 16 GiB" };
pub const EVENTS: Limit = Limit { max: 100_000_000, message: "there are more events than the limit of 100 million" };
pub const VALUE_BYTES: Limit = Limit { max: 64 << 20, message: "one value is longer than the limit of 64 MiB" };
pub const BLANK_BYTES: Limit = Limit { max: 64 << 20, message: "a blank is longer than the limit of 64 MiB" };
/// `communication.json` has a lower limit, because it is read into memory whole.
pub const COMMUNICATION_BYTES: Limit =
    Limit { max: 256 << 20, message: "the text is longer than the limit of 256 MiB" };
/// Names are limited because each line of a flame graph repeats them.
pub const NAME_BYTES: Limit = Limit { max: 1 << 20, message: "a name is longer than the limit of 1 MiB" };
/// This limit keeps sums of nanoseconds far from overflowing.
pub const DURATION_NS: Limit =
    Limit { max: 1_000_000_000_000_000, message: "`dur` is past the limit of 11 days, in the event" };
pub const NESTING: Limit = Limit { max: 4096, message: "events nest deeper than the limit of 4096" };
/// An event that outlives its parent moves to a new stack. This limits the moves beyond `MOVES_PER_EVENT` an event.
pub const EXCESS_MOVES: Limit =
    Limit { max: 1_000_000, message: "events overlap without nesting more often than the limit of 16 times each" };
pub const MOVES_PER_EVENT: u64 = 16;

impl Limit {
    pub fn check(&self, count: u64) -> Result<()> {
        ensure!(count <= self.max, self.message);
        Ok(())
    }

    /// Checks a count that grows as the file is read. `projected` extrapolates it to the end of the file.
    pub fn check_rate(&self, count: u64, projected: impl FnOnce(u64) -> u64) -> Result<()> {
        let is_on_course = count < self.max / SAMPLE_DIVISOR || projected(count) <= self.max;
        ensure!(is_on_course, "{}, to judge by the part that ends", self.message);
        Ok(())
    }
}
