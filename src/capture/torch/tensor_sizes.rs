//! How many bytes a collective was given. PyTorch's process groups hand their tensors to every observer, so this
//! needs no `--pytorch shapes`, and through the stable C interface it allocates nothing.

use super::api::{Record, function};
use super::inputs::Value;
use super::self_test::Fields;
use crate::capture::guest::loader::Library;

/// A tensor's handle is the address of an `at::Tensor`, with which its [`Value`] begins. A result of 0 is success.
pub struct TensorSizes {
    input_count: unsafe extern "C" fn(Record) -> usize,
    elements: unsafe extern "C" fn(&Value, &mut i64) -> i32,
    element_type: unsafe extern "C" fn(&Value, &mut i32) -> i32,
    element_bytes: unsafe extern "C" fn(i32) -> usize,
}

impl TensorSizes {
    pub fn of(library: Library) -> Option<Self> {
        // SAFETY: each field's type follows its symbol.
        unsafe {
            Some(Self {
                input_count: function(library, "_ZNK2at14RecordFunction10num_inputsEv").ok()?,
                elements: function(library, "aoti_torch_get_numel").ok()?,
                element_type: function(library, "aoti_torch_get_dtype").ok()?,
                element_bytes: function(library, "aoti_torch_dtype_element_size").ok()?,
            })
        }
    }

    /// Only in a start callback. `None` unless there are inputs, and all are tensors.
    pub fn input_bytes(&self, record: Record, fields: Fields) -> Option<u64> {
        // SAFETY: the record lives during its callback.
        let count = unsafe { (self.input_count)(record) };
        let inputs = Value::inputs_of(&record, count, fields).filter(|inputs| !inputs.is_empty())?;
        inputs.iter().try_fold(0, |sum: u64, input| sum.checked_add(self.bytes(input)?))
    }

    fn bytes(&self, value: &Value) -> Option<u64> {
        let (mut elements, mut element_type) = (0, 0);
        // SAFETY: it is a tensor, which the record's maker holds. One with elements has a type, and so a size.
        unsafe {
            (value.is_tensor() && (self.elements)(value, &mut elements) == 0).then_some(())?;
            if elements == 0 {
                return Some(0);
            }
            ((self.element_type)(value, &mut element_type) == 0).then_some(())?;
            u64::try_from(elements).ok()?.checked_mul((self.element_bytes)(element_type) as u64)
        }
    }
}
