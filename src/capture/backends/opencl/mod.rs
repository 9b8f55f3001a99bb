//! OpenCL, as a layer of the ICD loader: that sees every call, however the program found the loader.

mod api;
mod attach;
mod devices;
mod enqueue;
mod hook;
mod layer;
mod line_tables;
mod other_layers;
mod programs;
mod queues;
mod references;

pub use attach::{LAYERS_VARIABLE, arm, was_missed, with_layer_first};
pub use layer::{InitEntry, Table, get_layer_info, init_layer};
