//! Says how totals that were recorded in windows stand for the whole run.

use serde::Serialize;

/// Each field is a sum over the scaled processes. Their windows coincide, so their errors add up too.
#[derive(Clone, Copy, Default)]
pub struct Scaling {
    pub windows: u64,
    pub recorded_ns: u64,
    pub covered_ns: u64,
    /// These are the launches' scaled totals, each with half of its 95% interval.
    pub count: u64,
    pub count_error: u64,
    pub time_ns: u64,
    pub time_error_ns: u64,
}

impl Scaling {
    pub const NOTE: &str = "`--overhead` recorded in windows, so calls and times of kernels, operators and modules are \
        estimates, and rare work may be missing. Steps, utilisation, idle time, ranges and collectives are those of the \
        windows, and peaks of memory are unknown";

    pub fn plus(self, other: Self) -> Self {
        Self {
            windows: self.windows.saturating_add(other.windows),
            recorded_ns: self.recorded_ns.saturating_add(other.recorded_ns),
            covered_ns: self.covered_ns.saturating_add(other.covered_ns),
            count: self.count.saturating_add(other.count),
            count_error: self.count_error.saturating_add(other.count_error),
            time_ns: self.time_ns.saturating_add(other.time_ns),
            time_error_ns: self.time_error_ns.saturating_add(other.time_error_ns),
        }
    }

    pub fn recorded_share(&self) -> f64 {
        self.recorded_ns as f64 / self.covered_ns.max(1) as f64
    }

    /// Returns the greater relative error of the two totals. It is `None` if the windows saw no work.
    pub fn error(&self) -> Option<f64> {
        let errors = [(self.count_error, self.count), (self.time_error_ns, self.time_ns)].into_iter();
        errors.filter(|&(_, total)| total > 0).map(|(error, total)| error as f64 / total as f64).reduce(f64::max)
    }

    /// This fits a title or a frame.
    pub fn label(&self) -> String {
        let error = self.error().map_or("unknown".into(), |error| format!("{:.1}%", 100.0 * error));
        format!("scaled from {:.1}% of the time, error {error}", 100.0 * self.recorded_share())
    }
}

impl Serialize for Scaling {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Published {
            windows: u64,
            recorded_ns: u64,
            covered_ns: u64,
            error: Option<f64>,
        }
        let &Self { windows, recorded_ns, covered_ns, .. } = self;
        Published { windows, recorded_ns, covered_ns, error: self.error() }.serialize(serializer)
    }
}
