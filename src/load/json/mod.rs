//! Parses the JSON that profilers write, one value at a time, and repairs it where it is invalid.

mod fields;
mod reader;
mod repair;

pub use self::fields::{Arguments, DeviceProperties, DistributedInfo, Event, Raw};
pub use self::reader::{JsonReader, UnexpectedEnd, first_value};
