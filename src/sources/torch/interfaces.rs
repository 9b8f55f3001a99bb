//! The private interfaces of a PyTorch that has passed the self-test.

use std::sync::OnceLock;

use guest::loader::Library;

use crate::api::Api;
use crate::inputs::InputReader;
use crate::lookup::Obstacle;
use crate::self_test::{self, Fields};
use crate::switch::Switch;
use crate::tensor_sizes::TensorSizes;

pub struct Interfaces {
    pub api: Api,
    pub fields: Fields,
    pub tensor_sizes: Result<TensorSizes, Obstacle>,
    /// It is made when inputs are first asked for.
    pub input_reader: OnceLock<Result<InputReader, Obstacle>>,
    pub switch: Switch,
}

impl Interfaces {
    pub fn of(library: Library) -> Result<Self, Obstacle> {
        let api = Api::of(library)?;
        let fields = self_test::run(&api)?;
        let tensor_sizes = TensorSizes::of(library);
        Ok(Self { api, fields, tensor_sizes, input_reader: OnceLock::new(), switch: Switch::default() })
    }
}
