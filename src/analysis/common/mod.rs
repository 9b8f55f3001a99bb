//! Holds the small tools that depend on no analysis.

mod apportion;
mod duration_stats;
mod interval_set;
mod parallel;
mod queries;
mod short_name;
mod sums;

pub(crate) use self::apportion::*;
pub use self::duration_stats::DurationStats;
pub use self::interval_set::IntervalSet;
pub use self::parallel::both;
pub(crate) use self::queries::*;
pub use self::queries::{is_on_host, kernel_of};
pub use self::short_name::{shortened, shorter_forms};
pub use self::sums::*;
