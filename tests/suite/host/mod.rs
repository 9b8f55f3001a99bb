//! The host sampler, and what a report makes of its samples.

mod degraded;
mod device_waits;
mod garbage;
mod known;
pub mod made;
mod native_stacks;
mod own_thread;
mod parked;
mod python_lives;
mod python_stacks;
mod scopes;
mod spinning;
mod starvation;
mod views;
mod windows;
mod yama;
