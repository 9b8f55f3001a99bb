//! How many bytes a collective was given. PyTorch's process groups hand their tensors to every observer, so this
//! needs no `--pytorch shapes`, and through the stable C interface it allocates nothing.

use std::ffi::CStr;

use super::api::Record;
use super::inputs::Value;
use super::lookup::{Obstacle, function};
use super::self_test::Fields;
use guest::loader::Library;

/// The functions that give each type's number, and the bytes of an element of it.
const ELEMENT_TYPES: [(&CStr, u64); 20] = [
    (c"aoti_torch_dtype_bool", 1),
    (c"aoti_torch_dtype_uint8", 1),
    (c"aoti_torch_dtype_int8", 1),
    (c"aoti_torch_dtype_float8_e4m3fn", 1),
    (c"aoti_torch_dtype_float8_e4m3fnuz", 1),
    (c"aoti_torch_dtype_float8_e5m2", 1),
    (c"aoti_torch_dtype_float8_e5m2fnuz", 1),
    (c"aoti_torch_dtype_uint16", 2),
    (c"aoti_torch_dtype_int16", 2),
    (c"aoti_torch_dtype_float16", 2),
    (c"aoti_torch_dtype_bfloat16", 2),
    (c"aoti_torch_dtype_uint32", 4),
    (c"aoti_torch_dtype_int32", 4),
    (c"aoti_torch_dtype_float32", 4),
    (c"aoti_torch_dtype_complex32", 4),
    (c"aoti_torch_dtype_uint64", 8),
    (c"aoti_torch_dtype_int64", 8),
    (c"aoti_torch_dtype_float64", 8),
    (c"aoti_torch_dtype_complex64", 8),
    (c"aoti_torch_dtype_complex128", 16),
];

enum ElementSizes {
    Asked(unsafe extern "C" fn(i32) -> usize),
    /// Releases up to 2.7 lack that function.
    ByType(Vec<(i32, u64)>),
}

impl ElementSizes {
    fn of(library: Library) -> Result<Self, Obstacle> {
        // SAFETY: the types follow the symbols, and the functions for the numbers only return a constant.
        unsafe {
            function(library, c"aoti_torch_dtype_element_size").map(Self::Asked).or_else(|obstacle| {
                let number = |symbol| function::<unsafe extern "C" fn() -> i32>(library, symbol).ok().map(|get| get());
                let sizes: Vec<_> =
                    ELEMENT_TYPES.iter().filter_map(|&(it, bytes)| Some((number(it)?, bytes))).collect();
                if sizes.is_empty() { Err(obstacle) } else { Ok(Self::ByType(sizes)) }
            })
        }
    }

    /// # Safety
    /// The type must be that of a tensor with elements.
    unsafe fn bytes(&self, element_type: i32) -> Option<u64> {
        match self {
            // SAFETY: passed on to the caller.
            Self::Asked(ask) => Some(unsafe { ask(element_type) } as u64),
            Self::ByType(sizes) => sizes.iter().find(|&&(its, _)| its == element_type).map(|&(_, bytes)| bytes),
        }
    }
}

/// A tensor's handle is the address of an `at::Tensor`, with which its [`Value`] begins. A result of 0 is success.
pub struct TensorSizes {
    input_count: unsafe extern "C" fn(Record) -> usize,
    elements: unsafe extern "C" fn(&Value, &mut i64) -> i32,
    element_type: unsafe extern "C" fn(&Value, &mut i32) -> i32,
    element_sizes: ElementSizes,
}

impl TensorSizes {
    pub fn of(library: Library) -> Result<Self, Obstacle> {
        // SAFETY: each field's type follows its symbol.
        unsafe {
            Ok(Self {
                input_count: function(library, c"_ZNK2at14RecordFunction10num_inputsEv")?,
                elements: function(library, c"aoti_torch_get_numel")?,
                element_type: function(library, c"aoti_torch_get_dtype")?,
                element_sizes: ElementSizes::of(library)?,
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
            u64::try_from(elements).ok()?.checked_mul(self.element_sizes.bytes(element_type)?)
        }
    }
}
