//! Learns the names of the code that oneDNN generates. oneDNN passes them to the library that INTEL_JIT_PROFILER64
//! names, through two functions whose names are too common for a preloaded library to export. So we redirect its
//! `getenv` and `dlsym`, and answer for that variable and those functions.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use guest::loader::{Library, LoadedModule};
use guest::panic_guard::contained;
use guest::{imports, losses};
use recorder::GeneratedCode;

use crate::{SOURCE, recorder};

const COLLECTOR_VARIABLE: &CStr = c"INTEL_JIT_PROFILER64";
const METHOD_LOADED: c_int = 13;
const SAMPLING_IS_ON: c_int = 1;
const NOT_REDIRECTED: &str =
    "this PyTorch's oneDNN cannot be asked for the names of the code that it generates, so that reads [jit]";

/// The naked [`dlsym`] reads this by its address, so it is no field of the source.
static OWN_HANDLE: AtomicUsize = AtomicUsize::new(usize::MAX - 1);

/// The start of `iJIT_Method_Load`.
#[repr(C)]
struct Method {
    id: u32,
    name: *const c_char,
    start_avma: u64,
    bytes: u32,
}

/// Call it before the library generates its first function.
///
/// # Safety
/// The library must have been relocated, and must stay loaded.
pub unsafe fn watch_jit(library: &LoadedModule) {
    let Some(own_path) = guest::loader::own_library_path() else {
        return losses::add("aiflame is not a shared library here, so the code that oneDNN generates reads [jit]");
    };
    let redirections = [(c"dlsym", dlsym as *const () as usize), (c"getenv", getenv as *const () as usize)];
    // SAFETY: passed on to the caller.
    if store_own_library(own_path).is_none() || !unsafe { imports::redirect_in(library, &redirections) }.is_empty() {
        losses::add(NOT_REDIRECTED);
    }
}

fn store_own_library(path: PathBuf) -> Option<()> {
    OWN_HANDLE.store(Library::open(&path).ok()?.handle(), Ordering::Relaxed);
    let _ = SOURCE.own_path.set(CString::new(path.into_os_string().into_vec()).ok()?);
    Some(())
}

unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: the library's own argument.
    let (value, name) = unsafe { (libc::getenv(name), CStr::from_ptr(name)) };
    SOURCE.own_path.get().filter(|_| value.is_null() && name == COLLECTOR_VARIABLE).map_or(value, |path| path.as_ptr())
}

/// It jumps instead of calling, because the real `dlsym` chooses where to search by its return address.
#[unsafe(naked)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    guest::jump_by_first_argument!(OWN_HANDLE, collector_function, libc::dlsym)
}

unsafe extern "C" fn collector_function(_: *mut c_void, name: *const c_char) -> *const () {
    extern "C" fn initialize() -> c_int {
        SAMPLING_IS_ON
    }
    // SAFETY: the library's own argument.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"Initialize" => initialize as *const (),
        b"NotifyEvent" => notify as *const (),
        _ => std::ptr::null(),
    }
}

unsafe extern "C" fn notify(event: c_int, data: *const Method) -> c_int {
    contained(|| {
        (event == METHOD_LOADED).then_some(())?;
        // SAFETY: the event says what the data is.
        let method = unsafe { data.as_ref() }.filter(|method| !method.name.is_null())?;
        // SAFETY: the name is a C string.
        let name = unsafe { CStr::from_ptr(method.name) }.to_string_lossy();
        let avma = method.start_avma..method.start_avma + u64::from(method.bytes);
        recorder().report_generated_code(&GeneratedCode::Function { name: &name, avma });
        Some(())
    });
    1
}
