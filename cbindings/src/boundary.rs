//! What every function of the C API goes through: no panic gets out, and no bad struct gets in.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};

use guest::panic_guard::contained;
use recorder::session::Refusal;

/// Success.
pub const AIFLAME_OK: c_int = 0;
/// A NULL, a bad value, a bad `size`, or a number that aiflame did not hand out.
pub const AIFLAME_ERROR_INVALID_ARGUMENT: c_int = 1;
/// A start after a start, a stop without one, or a pop without a push.
pub const AIFLAME_ERROR_WRONG_STATE: c_int = 2;
/// The program used a runtime before the library was loaded, so that runtime cannot be recorded.
pub const AIFLAME_ERROR_BACKEND_MISSED: c_int = 3;
/// The run folder cannot be written.
pub const AIFLAME_ERROR_IO: c_int = 4;
/// Nothing has been recorded that the view could show.
pub const AIFLAME_ERROR_NO_DATA: c_int = 5;
/// A bug in aiflame, or a system out of threads.
pub const AIFLAME_ERROR_INTERNAL: c_int = 6;

/// This is far more than any struct will grow to, so a larger size is an uninitialised one.
const MAX_STRUCT_BYTES: usize = 4096;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Returns the reason for this thread's last failed call, or "". The text is never NULL, and stays valid until the next
/// failure on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn aiflame_last_error() -> *const c_char {
    contained(|| LAST_ERROR.try_with(|error| error.borrow().as_ptr()).ok())
        .flatten()
        .unwrap_or(c"the reason is lost, as the thread is ending".as_ptr())
}

/// The library's version, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn aiflame_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

pub fn entry(work: impl FnOnce() -> Result<(), Refusal>) -> c_int {
    let (code, message) = match contained(work).unwrap_or_else(|| Err(Refusal::Internal("a bug in aiflame".into()))) {
        Ok(()) => return AIFLAME_OK,
        Err(Refusal::InvalidArgument(message)) => (AIFLAME_ERROR_INVALID_ARGUMENT, message),
        Err(Refusal::WrongState(message)) => (AIFLAME_ERROR_WRONG_STATE, message),
        Err(Refusal::BackendMissed(message)) => (AIFLAME_ERROR_BACKEND_MISSED, message),
        Err(Refusal::Io(message)) => (AIFLAME_ERROR_IO, message),
        Err(Refusal::NoData(message)) => (AIFLAME_ERROR_NO_DATA, message),
        Err(Refusal::Internal(message)) => (AIFLAME_ERROR_INTERNAL, message),
    };
    // A thread that is ending has lost its thread-locals, so it gets only the code.
    contained(|| LAST_ERROR.try_with(|error| error.replace(CString::new(message).unwrap_or_default())));
    code
}

pub fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::InvalidArgument(message.into())
}

/// # Safety
/// The pointer must be null, or a C string for as long as the result is used.
pub unsafe fn optional_text<'a>(pointer: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: passed on to the caller.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// # Safety
/// As for [`optional_text`].
pub unsafe fn required_text<'a>(pointer: *const c_char, what: &str) -> Result<&'a [u8], Refusal> {
    // SAFETY: passed on to the caller.
    unsafe { optional_text(pointer) }.ok_or_else(|| invalid(format!("{what} is NULL")))
}

/// Reads a struct of any release. Fields that the caller's lacks are zero.
///
/// # Safety
/// The pointer must be null, or to as many bytes as its first field says. `T` must be valid for any bytes.
pub unsafe fn read_sized<T: Default>(pointer: *const T, what: &str) -> Result<T, Refusal> {
    // SAFETY: passed on to the caller.
    let size = *unsafe { pointer.cast::<usize>().as_ref() }.ok_or_else(|| invalid(format!("{what} is NULL")))?;
    if !(1..=MAX_STRUCT_BYTES).contains(&size) || !size.is_multiple_of(size_of::<usize>()) {
        return Err(invalid(format!("the size of {what} is {size}: set it to the struct's sizeof")));
    }
    // SAFETY: passed on to the caller.
    let (known, later) =
        unsafe { std::slice::from_raw_parts(pointer.cast::<u8>(), size) }.split_at(size.min(size_of::<T>()));
    if later.iter().any(|&byte| byte != 0) {
        let version = env!("CARGO_PKG_VERSION");
        return Err(invalid(format!("{what} sets a field that needs a later aiflame than {version}")));
    }
    let mut value = T::default();
    // SAFETY: `known` is no longer than the value, for which any bytes are valid.
    unsafe { known.as_ptr().copy_to_nonoverlapping((&raw mut value).cast(), known.len()) };
    Ok(value)
}
