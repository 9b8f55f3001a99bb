//! Huawei's Ascend, by standing in for the functions of CANN's libraries, as for Level Zero.

mod aclnn;
mod api;
mod attach;
mod clock;
mod collective_hooks;
mod copy_hooks;
mod devices;
mod events;
mod kernels;
mod launch_hooks;
mod memory;
mod model_hooks;
mod models;
mod mspti;
mod runs;
mod stream_hooks;
mod streams;
mod submit;
mod task_queue;

pub use attach::{LIBRARY_NAME, arm, complain_if_missed, on_library_init};
pub use task_queue::on_operator;
