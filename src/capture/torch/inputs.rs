//! The types and shapes of an operator's inputs.
//!
//! Shapes are read from the tensors' memory. PyTorch's own function for them throws on symbolic sizes,
//! and runs the Python of tensor subclasses.

use super::api::{Record, function};
use super::self_test::Fields;
use crate::capture::guest::loader::{Library, global_symbol_avma};
use crate::profile::{Input, Inputs};

const TENSOR_TAG: u32 = 1;
const MAX_INLINE_DIMENSIONS: usize = 5;
const MAX_DIMENSIONS: usize = 64;

/// libstdc++'s.
#[repr(C)]
struct CppStrings {
    start: *mut CppString,
    end: *mut CppString,
    capacity_end: *mut CppString,
}

#[repr(C)]
struct CppString {
    text: *mut u8,
    length: usize,
    inline_text: [u8; 16],
}

/// `c10::IValue`. A tensor's payload is its `TensorImpl`.
#[repr(C)]
pub struct Value {
    payload: *const i64,
    tag: u32,
}

impl Value {
    pub fn is_tensor(&self) -> bool {
        self.tag == TENSOR_TAG
    }

    /// Only in a start callback. `count` is PyTorch's own, which confirms that they are where we expect them.
    pub fn inputs_of(record: &Record, count: usize, fields: Fields) -> Option<&[Self]> {
        let [values_avma, own_count] = [1, 2].map(|word| record.word(fields.sequence_number + word));
        // SAFETY: the inputs follow the sequence number, as their count confirms, and last for the callback.
        let values = || unsafe { std::slice::from_raw_parts(values_avma as *const Self, count) };
        (own_count == count as u64).then(|| if count == 0 { &[] } else { values() })
    }
}

type Delete = unsafe extern "C" fn(*mut u8);

pub struct InputReader {
    types: unsafe extern "C" fn(Record) -> CppStrings,
    delete: Delete,
    /// The word of a `TensorImpl` that counts its dimensions. The sizes follow, or a pointer to them.
    dimensions_index: usize,
}

impl InputReader {
    pub fn of(library: Library) -> Option<Self> {
        // SAFETY: each field's type follows its symbol.
        unsafe {
            // An allocator that the program brought comes before the library's own.
            let programs_delete = global_symbol_avma(c"_ZdlPv").map(|avma| std::mem::transmute::<u64, Delete>(avma));
            Some(Self {
                types: function(library, "_ZN5torch8profiler4impl10inputTypesB5cxx11ERKN2at14RecordFunctionE").ok()?,
                delete: programs_delete.or_else(|| function(library, "_ZdlPv").ok())?,
                dimensions_index: find_dimensions(library)?,
            })
        }
    }

    /// Only in a start callback that has asked for inputs.
    pub fn read(&self, record: Record, fields: Fields) -> Option<Inputs> {
        let types = self.types(record);
        let values = Value::inputs_of(&record, types.len(), fields)?;
        let inputs = types.into_iter().zip(values).map(|(type_name, value)| {
            // Other values have names such as Int, and undefined tensors none.
            let is_tensor = value.is_tensor() && type_name.starts_with(|c: char| c.is_ascii_lowercase());
            // SAFETY: both the tag and PyTorch say that it is a tensor, and the caller of the operator holds it.
            Input { type_name, shape: if is_tensor { unsafe { self.shape(value.payload) } } else { Vec::new() } }
        });
        Some(Inputs(inputs.collect()))
    }

    /// # Safety
    /// The pointer must be to a live `TensorImpl`.
    unsafe fn shape(&self, tensor: *const i64) -> Vec<i64> {
        // SAFETY: passed on to the caller.
        unsafe {
            let (dimensions, next) =
                (*tensor.add(self.dimensions_index) as usize, tensor.add(self.dimensions_index + 1));
            let sizes = if dimensions <= MAX_INLINE_DIMENSIONS { next } else { *next as *const i64 };
            std::slice::from_raw_parts(sizes, dimensions.min(MAX_DIMENSIONS)).to_vec()
        }
    }

    fn types(&self, record: Record) -> Vec<String> {
        // SAFETY: the record lives during its callback. The result is ours to free.
        unsafe {
            let CppStrings { start, end, .. } = (self.types)(record);
            let take = |index| {
                let name = &*start.add(index);
                let text = String::from_utf8_lossy(std::slice::from_raw_parts(name.text, name.length)).into_owned();
                if name.text.cast_const() != name.inline_text.as_ptr() {
                    (self.delete)(name.text);
                }
                text
            };
            let types = (0..(end.addr() - start.addr()) / size_of::<CppString>()).map(take).collect();
            (self.delete)(start.cast());
            types
        }
    }
}

/// Makes a tensor of one element and an unlikely shape, through PyTorch's stable C interface.
fn find_dimensions(library: Library) -> Option<usize> {
    type Handle = *const *const [i64; 16];
    type Create = unsafe extern "C" fn(i64, *const i64, *const i64, i32, i32, i32, *mut Handle) -> i32;
    const SIZES: [i64; 2] = [7919, 6007];
    const FLOAT: i32 = 6;
    const CPU: i32 = 0;
    // SAFETY: the functions have these signatures, a handle points to a tensor's pointer to its `TensorImpl`,
    // and that has more than 16 words.
    let words = unsafe {
        let create: Create = function(library, "aoti_torch_empty_strided").ok()?;
        let delete: unsafe extern "C" fn(Handle) -> i32 = function(library, "aoti_torch_delete_tensor_object").ok()?;
        let mut handle = std::ptr::null();
        (create(2, SIZES.as_ptr(), [0, 0].as_ptr(), FLOAT, CPU, -1, &mut handle) == 0).then_some(())?;
        let words = **handle;
        delete(handle);
        words
    };
    words.windows(3).position(|words| words == [2, SIZES[0], SIZES[1]])
}
