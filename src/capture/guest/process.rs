//! The process's names and environment.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

unsafe extern "C" {
    static program_invocation_name: *const c_char;
}

pub fn host_name() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: the length leaves the last byte as a terminator.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// As the program was called: `python`, not the `python3.11` that it links to.
pub fn program_name() -> String {
    // SAFETY: glibc points this at `argv[0]`, or at an empty string, before any constructor runs.
    let called = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(program_invocation_name) }.to_bytes()));
    // A recording's head has room for only so much, and a process can make its title any length.
    called.file_name().map_or("[unnamed]".into(), OsStr::to_string_lossy).chars().take(255).collect()
}

/// Only for the library's constructor, or to replace a variable that is already set: adding one
/// moves the environment under the feet of other threads.
pub fn set_variable(name: &str, value: &OsStr) {
    if let Ok(entry) = CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()) {
        // Not `setenv`: bash defines its own, and glibc's reuses strings that others have edited.
        // SAFETY: the entry is leaked, as putenv needs; see above for other threads.
        unsafe { libc_putenv()(entry.into_raw()) };
    }
}

type Putenv = unsafe extern "C" fn(*mut c_char) -> libc::c_int;

/// libc's own `putenv`. Bash exports one that edits its variable table, which it has yet to fill
/// from the environment when constructors run.
fn libc_putenv() -> Putenv {
    // SAFETY: the name is a C string, and whatever is exported under it has this signature.
    unsafe {
        std::mem::transmute::<*mut libc::c_void, Option<Putenv>>(libc::dlsym(libc::RTLD_NEXT, c"putenv".as_ptr()))
    }
    .unwrap_or(libc::putenv)
}
