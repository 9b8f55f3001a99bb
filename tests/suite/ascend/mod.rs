//! The Ascend backend, on test libraries that stand in for CANN's.

mod life;
mod models;
mod queue;
pub mod toolkit;
pub mod work;
