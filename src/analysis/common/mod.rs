//! Small tools that depend on no analysis.

mod apportion;
mod duration_stats;
mod interval_set;
mod rows;
mod short_name;

pub(crate) use self::apportion::*;
pub use self::duration_stats::Spread;
pub use self::interval_set::Cover;
pub use self::rows::*;
pub use self::short_name::shortened;
