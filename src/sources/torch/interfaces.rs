//! The private interfaces of a PyTorch that has passed its test.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::api::Api;
use super::inputs::InputReader;
use super::lookup::Obstacle;
use super::self_test::{self, Fields};
use super::tensor_sizes::TensorSizes;
use guest::loader::Library;

/// Holds `None` if PyTorch has failed its test.
pub static TORCH: OnceLock<Option<Torch>> = OnceLock::new();

pub struct Torch {
    pub api: Api,
    pub fields: Fields,
    pub tensor_sizes: Result<TensorSizes, Obstacle>,
    /// Made when inputs are first asked for.
    pub input_reader: OnceLock<Result<InputReader, Obstacle>>,
    /// Those of the callbacks for operators, or 0 while there are none. A forked child inherits them.
    pub operator_callbacks: [AtomicU64; 2],
    pub wants_inputs: AtomicBool,
    /// False in a recording that was started with `pytorch` off.
    pub is_wanted: AtomicBool,
    pub has_accelerator: AtomicBool,
}

#[inline]
pub fn torch() -> Option<&'static Torch> {
    TORCH.get()?.as_ref()
}

impl Torch {
    pub fn input_reader(&self) -> Option<&InputReader> {
        self.input_reader.get()?.as_ref().ok()
    }

    pub fn of(library: Library) -> Result<Self, Obstacle> {
        let api = Api::of(library)?;
        let fields = self_test::run(&api).map_err(Obstacle::Other)?;
        let (input_reader, operator_callbacks, wants_inputs, has_accelerator) = Default::default();
        let (tensor_sizes, is_wanted) = (TensorSizes::of(library), AtomicBool::new(true));
        Ok(Self {
            api,
            fields,
            tensor_sizes,
            input_reader,
            operator_callbacks,
            wants_inputs,
            is_wanted,
            has_accelerator,
        })
    }
}
