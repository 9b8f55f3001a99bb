//! One folder a runtime. Each turns its runtime's calls into reports to the recorder.

mod handle_map;
pub mod opencl;
