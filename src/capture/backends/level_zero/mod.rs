//! Level Zero, by standing in for its loader's functions: that sees programs that link them and those that look them up.

mod api;
mod append_hooks;
mod attach;
mod clock;
mod copies;
mod devices;
mod event_hooks;
mod event_pool;
mod events;
mod graphs;
mod kernels;
mod list_hooks;
mod lists;
mod modules;
mod queues;
mod submit;
mod timing;

pub use attach::{LOADER_NAME, arm, complain_if_missed, on_library_init};
