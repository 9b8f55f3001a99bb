//! Hostile hosts. Each case of `tests/programs/hazards` runs on every backend, without aiflame and with it: the
//! program must do the same, and the profile must be right. OpenCL is PoCL; the others are the test drivers.

mod exits;
mod host;
mod job;
mod loader;
mod processes;
mod programs;
mod signals;
mod stacks;
mod trial;
