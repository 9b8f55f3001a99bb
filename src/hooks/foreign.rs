//! Calls into a runtime's C library, which is not linked.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

/// The functions of CUDA, OpenCL, Level Zero and CANN all return a code of this size.
pub type Status = u32;
pub const SUCCESS: Status = 0;

/// An output parameter of a hook, which may be null. Read it only after the runtime has written it.
pub type Out<'a, T> = Option<&'a Cell<T>>;

#[inline]
pub fn checked(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

/// Returns the value that a function wrote to its one output parameter.
#[inline]
pub fn written<T: Default>(call: impl FnOnce(&mut T) -> Status) -> Result<T, Status> {
    let mut value = T::default();
    checked(call(&mut value)).map(|()| value)
}

/// This is [`written`] for callers that have no use for the cause of a failure.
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

/// Defines a table of functions that a library must all have. `unsafe` marks those that a bad argument can crash.
#[macro_export]
macro_rules! required_functions {
    ($table:ident { $($visibility:vis $field:ident = $($unsafe:ident)? $symbol:literal($($parameter:ty),*);)* }) => {
        pub struct $table {
            $($visibility $field: $($unsafe)? extern "C" fn($($parameter),*) -> Status),*
        }

        impl $table {
            /// The error is the name of a function that the library lacks.
            pub fn of(function_avma: impl Fn(&str) -> Option<u64>) -> Result<Self, &'static str> {
                Ok(Self { $($field: {
                    let avma = function_avma($symbol).ok_or($symbol)?;
                    // SAFETY: the function of this name has this signature.
                    unsafe { std::mem::transmute::<u64, $($unsafe)? extern "C" fn($($parameter),*) -> Status>(avma) }
                }),* })
            }
        }
    };
}

/// A call returns this value if the runtime lacks the function.
pub trait Absent {
    const ABSENT: Self;
}

impl Absent for Status {
    /// This is Level Zero's code for an unsupported feature. CANN does not use the number.
    const ABSENT: Self = 0x7800_0003;
}

impl Absent for *const c_char {
    const ABSENT: Self = std::ptr::null();
}

/// Defines functions that a release may lack, and `learn`, which must find them before hooks replace them.
#[macro_export]
macro_rules! optional_functions {
    ($($visibility:vis $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        #[expect(non_upper_case_globals, reason = "the runtime's names")]
        mod avmas {
            $(pub static $name: std::sync::OnceLock<u64> = std::sync::OnceLock::new();)*
        }

        $(
            #[inline]
            #[expect(non_snake_case, reason = "the runtime's names")]
            $visibility fn $name($($argument: $kind),*) -> $result {
                let Some(&avma) = avmas::$name.get() else { return $crate::foreign::Absent::ABSENT };
                // SAFETY: the function of this name has this signature, and its library stays. Callers pass buffers of
                // the sizes that they state.
                unsafe { std::mem::transmute::<u64, unsafe extern "C" fn($($kind),*) -> $result>(avma)($($argument),*) }
            }
        )*

        /// Stores the addresses of the library's functions. Returns whether any of them was new.
        pub fn learn(function_avma: impl Fn(&str) -> Option<u64>) -> bool {
            false $(| function_avma(stringify!($name)).is_some_and(|avma| avmas::$name.set(avma).is_ok()))*
        }
    };
}
