//! Intel GPUs, on the test drivers and the simulated device in `tests/programs/intel`, under the real Level Zero and
//! OpenCL loaders. A case is a function of its `app`, whose comment has the numbers.

mod clients;
mod events;
mod gpu_check;
mod launches;
mod life;
mod lists;
pub mod machine;
mod refusals;
mod samples;
mod zebin_files;
mod zebins;
