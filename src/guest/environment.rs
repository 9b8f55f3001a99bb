//! The variables by which runtimes and child processes find us.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::mem::transmute;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use super::imports;
use super::loader::{LoadedModule, look_up};

/// The variables that we set, as `NAME=value`. They are copies, because a runtime may edit the string that it gets.
static OWN_VARIABLES: [OnceLock<CString>; 8] = [const { OnceLock::new() }; 8];

unsafe extern "C" {
    fn secure_getenv(name: *const c_char) -> *mut c_char;
}

/// Call it only from the library's constructor, or to replace a variable that is already set. Adding one moves the
/// environment while other threads may be reading it.
pub fn set_variable(name: &str, value: &OsStr) {
    if let Ok(entry) = CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()) {
        OWN_VARIABLES.iter().any(|slot| *slot.get_or_init(|| entry.clone()) == entry);
        // `setenv` would not do: bash defines its own, and glibc's reuses strings that others have edited.
        // SAFETY: the entry is leaked, as putenv needs; see above for other threads.
        unsafe { libc_putenv()(entry.into_raw()) };
    }
}

type Putenv = unsafe extern "C" fn(*mut c_char) -> libc::c_int;

/// Returns libc's own `putenv`. Bash exports one that edits its variable table, which it has yet to fill from the
/// environment when constructors run.
fn libc_putenv() -> Putenv {
    // SAFETY: the handle is always valid, and whatever is exported under the name has this signature.
    unsafe { look_up(libc::RTLD_NEXT, c"putenv", None).map_or(libc::putenv, |avma| transmute::<u64, Putenv>(avma)) }
}

/// Lets one library read the variables that we have set, even after the program has cleared its environment.
///
/// # Safety
/// The library must have been relocated, and must stay loaded meanwhile.
pub unsafe fn keep_ours_for(library: &LoadedModule) {
    unsafe extern "C" fn plain(name: *const c_char) -> *mut c_char {
        // SAFETY: the library passes a C string.
        unsafe { or_ours(libc::getenv(name), name) }
    }
    unsafe extern "C" fn secure(name: *const c_char) -> *mut c_char {
        // SAFETY: the library passes a C string.
        unsafe { or_ours(secure_getenv(name), name) }
    }
    let redirections = [(c"getenv", plain as *const () as usize), (c"secure_getenv", secure as *const () as usize)];
    // SAFETY: passed on to the caller.
    unsafe { imports::redirect_in(library, &redirections) };
}

/// # Safety
/// The name must be a C string.
unsafe fn or_ours(found: *mut c_char, name: *const c_char) -> *mut c_char {
    // SAFETY: passed on to the caller. getauxval only reads the process's auxiliary vector.
    let (name, is_privileged) = unsafe { (CStr::from_ptr(name).to_bytes(), libc::getauxval(libc::AT_SECURE) != 0) };
    let value_in = |entry: &CString| CString::new(entry.to_bytes().strip_prefix(name)?.strip_prefix(b"=")?).ok();
    if !found.is_null() || is_privileged {
        return found;
    }
    OWN_VARIABLES.iter().map_while(OnceLock::get).find_map(value_in).map_or(found, CString::into_raw)
}
