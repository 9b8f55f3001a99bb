//! Everything that runs inside the profiled program. It imports nothing from `load` onwards.

pub mod attribution;
pub mod backends;
pub mod lifecycle;
pub mod recorder;
pub mod samplers;
pub mod session;
pub mod settings;
pub mod torch;
