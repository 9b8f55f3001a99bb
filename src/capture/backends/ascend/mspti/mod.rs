//! Huawei's tracing library, which times each kernel without an event on the stream.

mod activity;
mod api;
mod buffers;
mod tags;
mod tracer;

pub use api::{LIBRARY_NAME, learn};
pub use tags::{Owner, Tag, next_correlation, tag};
pub use tracer::{HOOKS, after_launch, give_up, has_collectives, join, leave, pause, stretch};
