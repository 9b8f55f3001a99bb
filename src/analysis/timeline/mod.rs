//! Figures that depend on when events ran: steps, iterations, utilisation and overlap.

pub mod devices;
pub mod heat;
pub mod iterations;
pub mod overlap;
pub mod period;
pub mod processes;
pub mod slowest_steps;
pub mod steps;
