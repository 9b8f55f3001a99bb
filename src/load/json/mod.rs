//! Reads Chrome's trace format, as profilers write it, an event at a time.

mod document;
mod fields;
mod repair;
mod text;

pub use self::document::{NoTrace, read};
pub use self::fields::{Arguments, Event, Raw};
