//! What PyTorch knows of a launch: its operators, ranges, steps and memory. Nothing is linked.

mod annotations;
mod api;
mod attach;
mod backward;
pub mod inductor;
mod inputs;
mod lookup;
mod memory;
mod observer;
mod process_group_hooks;
mod process_groups;
mod self_test;
mod strings;
mod tensor_sizes;
mod tracer;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64};

use self::api::Api;
pub use self::attach::{attach, on_library_init};
use self::inputs::InputReader;
use self::lookup::Obstacle;
use self::self_test::Fields;
use self::tensor_sizes::TensorSizes;
use guest::loader::Library;

/// Holds `None` if PyTorch has failed its test.
static TORCH: OnceLock<Option<Torch>> = OnceLock::new();

struct Torch {
    api: Api,
    fields: Fields,
    tensor_sizes: Result<TensorSizes, Obstacle>,
    /// Made when inputs are first asked for.
    input_reader: OnceLock<Result<InputReader, Obstacle>>,
    /// Those of the callbacks for operators, or 0 while there are none. A forked child inherits them.
    operator_callbacks: [AtomicU64; 2],
    wants_inputs: AtomicBool,
    /// False in a recording that was started with `pytorch` off.
    is_wanted: AtomicBool,
}

#[inline]
fn torch() -> Option<&'static Torch> {
    TORCH.get()?.as_ref()
}

impl Torch {
    fn input_reader(&self) -> Option<&InputReader> {
        self.input_reader.get()?.as_ref().ok()
    }

    fn of(library: Library) -> Result<Self, Obstacle> {
        let api = Api::of(library)?;
        let fields = self_test::run(&api).map_err(Obstacle::Other)?;
        let (input_reader, operator_callbacks, wants_inputs) = Default::default();
        let (tensor_sizes, is_wanted) = (TensorSizes::of(library), AtomicBool::new(true));
        Ok(Self { api, fields, tensor_sizes, input_reader, operator_callbacks, wants_inputs, is_wanted })
    }
}
