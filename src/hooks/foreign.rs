//! Calls into a runtime's C library, which is not linked.

use std::ffi::{CStr, c_char};

use guest::loader::Library;

/// What the functions of CUDA, Level Zero and CANN return.
pub type Status = u32;
pub const SUCCESS: Status = 0;

#[inline]
pub fn checked(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

/// What a function wrote to its one result.
#[inline]
pub fn written<T: Default>(call: impl FnOnce(&mut T) -> Status) -> Result<T, Status> {
    let mut value = T::default();
    checked(call(&mut value)).map(|()| value)
}

/// The same, where the cause of a failure is of no use.
#[inline]
pub fn queried<T: Default>(call: impl FnOnce(&mut T) -> Status) -> Option<T> {
    written(call).ok()
}

/// # Safety
/// `items` must be null, or hold `count` of them for as long as the result is used.
pub unsafe fn list<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: passed on to the caller.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}

/// # Safety
/// The pointer must be null, or a C string for as long as the result is used.
#[inline]
pub unsafe fn text<'a>(pointer: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: passed on to the caller.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// Finds the address of a function by its name.
pub fn functions_of(library: Library) -> impl Fn(&str) -> Option<u64> {
    move |name| library.symbol_avma(name).map(|avma| avma as u64)
}

/// Defines a table of functions, without any one of which the library is of no use.
#[macro_export]
macro_rules! required_functions {
    ($table:ident { $($visibility:vis $field:ident = $symbol:literal($($parameter:ty),*);)* }) => {
        pub struct $table {
            $($visibility $field: unsafe extern "C" fn($($parameter),*) -> Status),*
        }

        impl $table {
            /// The error is the name of a function that the library lacks.
            pub fn of(function_avma: impl Fn(&str) -> Option<u64>) -> Result<Self, &'static str> {
                Ok(Self { $($field: {
                    let avma = function_avma($symbol).ok_or($symbol)?;
                    // SAFETY: the function of this name has this signature.
                    unsafe { std::mem::transmute::<u64, unsafe extern "C" fn($($parameter),*) -> Status>(avma) }
                }),* })
            }
        }
    };
}

/// What a call gives if the runtime lacks the function.
pub trait Absent {
    const ABSENT: Self;
}

impl Absent for Status {
    /// Level Zero's code for an unsupported feature, which is none of CANN's.
    const ABSENT: Self = 0x7800_0003;
}

impl Absent for *const c_char {
    const ABSENT: Self = std::ptr::null();
}

/// Defines functions that a release may lack, and `learn`, which finds them before any hook stands in for them.
#[macro_export]
macro_rules! optional_functions {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        #[expect(non_upper_case_globals, reason = "the runtime's names")]
        mod avmas {
            $(pub static $name: std::sync::OnceLock<u64> = std::sync::OnceLock::new();)*
        }

        $(
            #[inline]
            #[expect(non_snake_case, reason = "the runtime's names")]
            fn $name($($argument: $kind),*) -> $result {
                let Some(&avma) = avmas::$name.get() else { return $crate::foreign::Absent::ABSENT };
                // SAFETY: the function of this name has this signature, and its library stays. Callers pass buffers of
                // the sizes that they state.
                unsafe { std::mem::transmute::<u64, unsafe extern "C" fn($($kind),*) -> $result>(avma)($($argument),*) }
            }
        )*

        /// Takes the functions that a library has. False if it has none that we lacked.
        pub fn learn(function_avma: impl Fn(&str) -> Option<u64>) -> bool {
            false $(| function_avma(stringify!($name)).is_some_and(|avma| avmas::$name.set(avma).is_ok()))*
        }
    };
}
