//! One figure before and after.

use std::ops::AddAssign;

/// One figure of both runs, on the diff's basis.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Change {
    pub before: f64,
    pub after: f64,
}

impl Change {
    pub fn growth(self) -> f64 {
        self.after - self.before
    }

    /// As a multiple of the figure before. `None` if that was 0.
    pub fn relative_growth(self) -> Option<f64> {
        (self.before > 0.0).then(|| self.growth() / self.before)
    }

    pub fn grew_by_more_than(self, percent: f64) -> bool {
        // Means are rounded, and growth of exactly the limit must pass.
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
