//! Parses the JSON that profilers write, one value at a time, and repairs it where it is invalid.

mod document;
mod fields;
mod repair;
mod text;

pub use self::document::{NoTrace, read};
pub use self::fields::{Arguments, Event, Raw};
