//! The output of msprof and of torch_npu's profiler.

mod communication;
mod database;
mod folders;
mod made;
mod reports;
mod tables;
mod vendor;
