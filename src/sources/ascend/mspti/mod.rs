//! Huawei's tracing library, which times each kernel without an event on the stream.

mod activity;
mod api;
mod buffers;
mod silence;
mod tags;
mod tracer;

pub use api::{LIBRARY_NAME, learn};
pub use tags::{Owner, Tag, next_correlation, tag};
pub use tracer::{
    HOOKS, after_launch, after_wait, before_wait, give_up, has_collectives, join, leave, pause, stretch, subscription,
};
