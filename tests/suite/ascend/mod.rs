//! The Ascend backend, on test libraries that stand in for CANN's.

mod life;
mod models;
mod queue;
mod refusals;
pub mod toolkit;
mod window;
pub mod work;
