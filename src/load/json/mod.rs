//! Parses the JSON that profilers write, one value at a time, and repairs it where it is invalid.

mod chunks;
mod events;
mod fields;
mod reader;
mod repair;
mod scanner;

pub use self::chunks::with_chunks;
pub use self::events::EventScanner;
pub use self::fields::{Arguments, DeviceProperties, DistributedInfo, Event, Raw};
pub use self::reader::{JsonReader, UnexpectedEnd, first_value};
