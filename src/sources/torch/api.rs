//! The private C++ functions of PyTorch's observers, by their mangled names.

use std::ffi::{CStr, c_char, c_int};

use guest::loader::Library;

use crate::lookup::{Obstacle, function};

/// An `at::RecordFunction`, during a callback for it.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Record(u64);

/// An observer's start callback, from [`start_callback`]. It returns a `unique_ptr`, which C++ does in memory.
#[repr(transparent)]
pub struct StartCallback(pub *const ());

/// Makes a [`StartCallback`] of a function that takes the place for its result first, and returns that place.
macro_rules! start_callback {
    ($function:path) => {{
        let _: extern "C" fn(&mut usize, Record) -> &mut usize = $function;
        $crate::api::StartCallback(guest::returning_in_memory!($function))
    }};
}
pub(crate) use start_callback;

pub type EndCallback = extern "C" fn(Record, usize);

/// `at::RecordScope`.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Scope {
    Function = 0,
    BackwardFunction = 1,
    TorchScriptFunction = 2,
    User = 7,
}

/// `at::RecordFunctionCallback`.
#[repr(C)]
pub struct Callbacks {
    start: StartCallback,
    end: EndCallback,
    probability: f64,
    scopes: [bool; 10],
    needs_inputs: bool,
    /// These zeros switch off whatever a later release adds.
    rest: [u8; 61],
}

impl Callbacks {
    pub fn new(scopes: &[Scope], start: StartCallback, end: EndCallback, needs_inputs: bool) -> Self {
        let scopes = std::array::from_fn(|index| scopes.iter().any(|&scope| scope as usize == index));
        Self { start, end, probability: 1.0, scopes, needs_inputs, rest: [0; 61] }
    }
}

/// A `std::variant` that holds its first choice, a `std::string_view`.
#[repr(C)]
struct NameVariant {
    length: usize,
    text: *const c_char,
    choice: u8,
}

#[derive(Clone, Copy)]
enum Before {
    Variant(unsafe extern "C" fn(u64, NameVariant, i64)),
    Text(unsafe extern "C" fn(u64, *const c_char, i64)),
}

pub struct Api {
    /// Call it only once the self-test has shown that PyTorch reads the structure as we write it.
    pub add_global_callback: extern "C" fn(Callbacks) -> u64,
    pub add_thread_callback: extern "C" fn(Callbacks) -> u64,
    /// PyTorch only warns of an unknown handle.
    pub remove_callback: extern "C" fn(u64),
    construct: unsafe extern "C" fn(u64, Scope),
    destruct: unsafe extern "C" fn(u64),
    before: Before,
    set_async: unsafe extern "C" fn(u64),
    /// Whether the work goes on after the call that began it has returned.
    pub is_async: extern "C" fn(Record) -> bool,
    name: unsafe extern "C" fn(Record) -> *const c_char,
    /// Returns PyTorch's own number for the calling thread.
    pub thread_id: extern "C" fn() -> u64,
    pub in_parallel_region: extern "C" fn() -> bool,
    number_in_team: extern "C" fn() -> c_int,
}

/// This is ample room for a record, which has a few hundred bytes.
type RecordWords = [u64; 256];

impl Api {
    pub fn of(library: Library) -> Result<Self, Obstacle> {
        const BEFORE: &CStr =
            c"_ZN2at14RecordFunction6beforeESt7variantIJSt17basic_string_viewIcSt11char_traitsIcEESt17\
            reference_wrapperIKN3c1014FunctionSchemaEEEEl";
        // SAFETY: each field's type follows its symbol.
        unsafe {
            let old_before = || function(library, c"_ZN2at14RecordFunction6beforeEPKcl").map(Before::Text);
            Ok(Self {
                add_global_callback: function(library, c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?,
                add_thread_callback: function(library, c"_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE")?,
                remove_callback: function(library, c"_ZN2at14removeCallbackEm")?,
                construct: function(library, c"_ZN2at14RecordFunctionC1ENS_11RecordScopeE")?,
                destruct: function(library, c"_ZN2at14RecordFunctionD1Ev")?,
                before: function(library, BEFORE).map(Before::Variant).or_else(|_| old_before())?,
                set_async: function(library, c"_ZN2at14RecordFunction9_setAsyncEv")?,
                is_async: function(library, c"_ZNK2at14RecordFunction7isAsyncEv")?,
                name: function(library, c"_ZNK2at14RecordFunction4nameEv")?,
                thread_id: function(library, c"_ZN2at14RecordFunction15currentThreadIdEv")?,
                in_parallel_region: function(library, c"_ZN2at18in_parallel_regionEv")?,
                number_in_team: function(library, c"_ZN2at14get_thread_numEv")?,
            })
        }
    }

    /// Makes and ends a record. Returns its memory before and after it was marked asynchronous.
    pub fn make_record(&self, scope: Scope, name: &CStr, sequence_number: i64) -> [RecordWords; 2] {
        let mut words: RecordWords = [0; 256];
        let record = &raw mut words;
        let avma = record.expose_provenance() as u64;
        let variant = NameVariant { length: name.count_bytes(), text: name.as_ptr(), choice: 0 };
        // SAFETY: there is room for it, and it is constructed first and destructed last.
        unsafe {
            (self.construct)(avma, scope);
            match self.before {
                Before::Variant(before) => before(avma, variant, sequence_number),
                Before::Text(before) => before(avma, name.as_ptr(), sequence_number),
            }
            let begun = record.read();
            (self.set_async)(avma);
            let marked = record.read();
            (self.destruct)(avma);
            [begun, marked]
        }
    }

    #[inline]
    pub fn name<'a>(&self, record: &'a Record) -> &'a [u8] {
        // SAFETY: the record lives during its callback, and owns the name or a schema that does.
        unsafe { CStr::from_ptr((self.name)(*record)) }.to_bytes()
    }

    /// Whether the thread runs a part of an `at::parallel_for` that another thread began. In any other parallel
    /// region, PyTorch gives each thread the number 0.
    pub fn is_pool_worker(&self) -> bool {
        (self.number_in_team)() != 0
    }
}

impl Record {
    #[inline]
    pub fn avma(self) -> u64 {
        self.0
    }

    /// The index must not be past those that the self-test found.
    #[inline]
    pub fn word(self, index: usize) -> u64 {
        // SAFETY: the record lives during its callback, and the self-test saw PyTorch write at or past the index.
        unsafe { (self.0 as *const u64).add(index).read() }
    }

    /// Whether the record is a local variable of the function that began it. Such records nest.
    #[inline]
    pub fn is_on_stack(self) -> bool {
        const NEAR_BYTES: u64 = 16 << 10;
        let here = 0_u8;
        self.0.wrapping_sub(std::hint::black_box(&raw const here).addr() as u64) < NEAR_BYTES
    }
}
