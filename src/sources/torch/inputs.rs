//! The types and shapes of an operator's inputs.
//!
//! Shapes are read from the tensors' memory. PyTorch's own function for them throws on symbolic sizes,
//! and runs the Python of tensor subclasses.

use std::ffi::CStr;

use format::{Input, Inputs};
use guest::loader::{Library, global_symbol_avma};

use crate::api::Record;
use crate::lookup::{Obstacle, function};
use crate::self_test::Fields;
use crate::strings::StringAbi;

pub const LOSS: &str = "operators have no input types or shapes";
const INPUT_TYPES: [&CStr; 2] = [
    c"_ZN5torch8profiler4impl10inputTypesB5cxx11ERKN2at14RecordFunctionE",
    c"_ZN5torch8profiler4impl10inputTypesERKN2at14RecordFunctionE",
];
const TENSOR_TAG: u32 = 1;
const MAX_INLINE_DIMENSIONS: usize = 5;
const MAX_DIMENSIONS: usize = 64;

/// A `std::vector<std::string>`.
#[repr(C)]
struct CppStrings {
    start_avma: usize,
    end_avma: usize,
    capacity_end_avma: usize,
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

    /// Call it only in a start callback. `count` comes from PyTorch, and confirms that the inputs are where we expect.
    pub fn inputs_of(record: &Record, count: usize, fields: Fields) -> Option<&[Self]> {
        let [values_avma, own_count] = [1, 2].map(|word| record.word(fields.sequence_number + word));
        // SAFETY: the inputs follow the sequence number, as their count confirms, and last for the callback.
        let values = || unsafe { std::slice::from_raw_parts(values_avma as *const Self, count) };
        if own_count != count as u64 {
            Obstacle::Other("keeps an operator's inputs in an unknown place").note_loss("shapes and sizes are missing");
            return None;
        }
        Some(if count == 0 { &[] } else { values() })
    }
}

type Delete = unsafe extern "C" fn(usize);

pub struct InputReader {
    types: unsafe extern "C" fn(Record) -> CppStrings,
    string_abi: StringAbi,
    destruct_string: unsafe extern "C" fn(usize),
    delete: Delete,
    /// The index of the word of a `TensorImpl` that counts its dimensions. The sizes follow, or a pointer to them.
    dimensions_index: usize,
}

impl InputReader {
    pub fn of(library: Library) -> Result<Self, Obstacle> {
        // SAFETY: each field's type follows its symbol.
        unsafe {
            let (types, string_abi) = StringAbi::function(library, INPUT_TYPES)?;
            // An allocator that the program brought comes before the library's own.
            let programs_delete = global_symbol_avma(c"_ZdlPv").map(|avma| std::mem::transmute::<u64, Delete>(avma));
            Ok(Self {
                types,
                string_abi,
                destruct_string: function(library, string_abi.destructor())?,
                delete: programs_delete.map_or_else(|| function(library, c"_ZdlPv"), Ok)?,
                dimensions_index: find_dimensions(library)?,
            })
        }
    }

    /// Call it only in a start callback that has asked for inputs.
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
            let CppStrings { start_avma, end_avma, .. } = (self.types)(record);
            let take = |string_avma| {
                let text = String::from_utf8_lossy(self.string_abi.text(string_avma)).into_owned();
                (self.destruct_string)(string_avma);
                text
            };
            let types = (start_avma..end_avma).step_by(self.string_abi.string_bytes()).map(take).collect();
            (self.delete)(start_avma);
            types
        }
    }
}

/// Finds where a tensor keeps its shape, by making one of an unlikely shape through PyTorch's stable C interface.
fn find_dimensions(library: Library) -> Result<usize, Obstacle> {
    type Handle = *const *const [i64; 16];
    type Create = unsafe extern "C" fn(i64, *const i64, *const i64, i32, i32, i32, *mut Handle) -> i32;
    const SIZES: [i64; 2] = [7919, 6007];
    const FLOAT: i32 = 6;
    const CPU: i32 = 0;
    const UNKNOWN: Obstacle = Obstacle::Other("lays out its tensors in an unknown way");
    // SAFETY: the functions have these signatures, a handle points to a tensor's pointer to its `TensorImpl`,
    // and that has more than 16 words.
    let words = unsafe {
        let create: Create = function(library, c"aoti_torch_empty_strided")?;
        let delete: unsafe extern "C" fn(Handle) -> i32 = function(library, c"aoti_torch_delete_tensor_object")?;
        let mut handle = std::ptr::null();
        (create(2, SIZES.as_ptr(), [0, 0].as_ptr(), FLOAT, CPU, -1, &mut handle) == 0).then_some(()).ok_or(UNKNOWN)?;
        let words = **handle;
        delete(handle);
        words
    };
    words.windows(3).position(|words| words == [2, SIZES[0], SIZES[1]]).ok_or(UNKNOWN)
}
