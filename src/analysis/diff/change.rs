//! Measures how one figure changed between two runs.

use std::ops::AddAssign;

/// Holds one figure of both runs: a mean per step, or a sum over the run.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Change {
    pub before: f64,
    pub after: f64,
}

impl Change {
    pub fn growth(self) -> f64 {
        self.after - self.before
    }

    /// Returns the growth as a multiple of the earlier figure, or `None` if that was 0.
    pub fn relative_growth(self) -> Option<f64> {
        (self.before > 0.0).then(|| self.growth() / self.before)
    }

    pub fn grew_by_more_than(self, percent: f64) -> bool {
        // This allows for rounding in the means, so that growth of exactly the limit passes.
        const ROUNDING: f64 = 1e-12;
        self.growth() > self.before * (percent / 100.0 + ROUNDING)
    }

    pub fn larger(self) -> f64 {
        self.before.max(self.after)
    }
}

impl AddAssign for Change {
    fn add_assign(&mut self, other: Self) {
        (self.before, self.after) = (self.before + other.before, self.after + other.after);
    }
}
