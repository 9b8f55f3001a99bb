//! Follows the run into a child that is started with an environment of its own, as by `env -i`.
//!
//! The parent appends our variables after a marker. The child's constructor cuts them off again, so that the program
//! finds the environment that it was given.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::ptr::null;
use std::sync::OnceLock;

use super::next::Strings;

const MARKER: &CStr = c"AIFLAME_INTERNAL_APPENDED=1";
const OUR_PREFIX: &[u8] = b"AIFLAME_";
const PRELOAD_PREFIX: &[u8] = b"LD_PRELOAD=";
/// The new environment is built on the stack, since a child of `vfork` must not allocate.
const MAX_VARIABLES: usize = 512;
const MAX_PRELOAD_BYTES: usize = 2048;

unsafe extern "C" {
    static mut environ: Strings;
}

struct Injection {
    library: CString,
    /// Each is `NAME=value`.
    variables: Vec<CString>,
}

static INJECTION: OnceLock<Injection> = OnceLock::new();

/// Call it from the library's constructor, once that has set its variables.
pub fn carry_to_children(library: &OsStr) {
    let ours = std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(OUR_PREFIX));
    let entries = ours.filter_map(|(name, value)| CString::new([name.into_vec(), value.into_vec()].join(&b'=')).ok());
    let variables = entries.filter(|entry| entry.as_c_str() != MARKER).collect();
    // The loader would split such a path.
    if let Some(library) = CString::new(library.as_bytes()).ok().filter(|path| !path.as_bytes().contains(&b' ')) {
        INJECTION.get_or_init(|| Injection { library, variables });
    }
}

pub fn current_environment() -> Strings {
    // SAFETY: it only copies the pointer.
    unsafe { environ }
}

/// # Safety
/// The array must be null or end with a null, and stay as it is while the result is used.
unsafe fn entries<'a>(array: Strings) -> impl Iterator<Item = &'a CStr> + Clone {
    // SAFETY: passed on to the caller.
    let pointers = (0..).map(move |index| if array.is_null() { null() } else { unsafe { *array.add(index) } });
    // SAFETY: as above.
    pointers.take_while(|entry| !entry.is_null()).map(|entry| unsafe { CStr::from_ptr(entry) })
}

/// Calls `start` with the environment for a child. An environment that has a variable of ours is passed as it is: it
/// has inherited ours, and whoever took the library out of it meant to.
///
/// # Safety
/// The environment must be as `execve` takes it.
pub unsafe fn with_ours<T>(environment: Strings, start: impl FnOnce(Strings) -> T) -> T {
    // SAFETY: passed on to the caller.
    let theirs = unsafe { entries(environment) };
    let is_ours = |entry: &CStr| entry.to_bytes().starts_with(b"AIFLAME_INTERNAL");
    match INJECTION.get().filter(|_| !theirs.clone().any(is_ours)) {
        Some(injection) => injection.append_to(theirs, |extended| start(extended.unwrap_or(environment))),
        None => start(environment),
    }
}

impl Injection {
    #[inline(never)]
    fn append_to<'a, T>(
        &self,
        theirs: impl Iterator<Item = &'a CStr> + Clone,
        start: impl FnOnce(Option<Strings>) -> T,
    ) -> T {
        // The loader takes the last of two entries.
        let their_preload = theirs.clone().filter_map(|entry| entry.to_bytes().strip_prefix(PRELOAD_PREFIX)).last();
        let parts = [PRELOAD_PREFIX, their_preload.unwrap_or_default(), b":", self.library.as_bytes_with_nul()];
        let (mut preload, mut array) = ([0_u8; MAX_PRELOAD_BYTES], [null::<c_char>(); MAX_VARIABLES]);
        let has_preload = fill(&mut preload, parts.into_iter().flatten().copied());
        let ours = [MARKER.as_ptr(), preload.as_ptr().cast()].into_iter();
        let all = theirs.map(CStr::as_ptr).chain(ours).chain(self.variables.iter().map(|entry| entry.as_ptr()));
        // In another root the library may be absent, and the loader would complain.
        // SAFETY: the path is a C string.
        let is_there = unsafe { libc::access(self.library.as_ptr(), libc::R_OK) } == 0;
        let is_whole = is_there && has_preload && fill(&mut array, all.chain([null()]));
        start(is_whole.then_some(array.as_ptr()))
    }
}

/// Returns false if the items do not fit.
fn fill<T>(places: &mut [T], mut items: impl Iterator<Item = T>) -> bool {
    places.iter_mut().zip(&mut items).for_each(|(place, item)| *place = item);
    items.next().is_none()
}

/// The environment that the parent meant this process to have, if it has appended ours.
pub struct OriginalEnvironment(Vec<*const c_char>);

impl OriginalEnvironment {
    /// Call it from the library's constructor, before that sets any variable.
    pub fn take() -> Option<Self> {
        // SAFETY: no other thread runs yet.
        let all = unsafe { entries(current_environment()) };
        let count = all.clone().position(|entry| entry == MARKER)?;
        // The constructors before ours may have added variables.
        let is_appended = |entry: &CStr| [OUR_PREFIX, PRELOAD_PREFIX].iter().any(|it| entry.to_bytes().starts_with(it));
        let given = all.enumerate().filter(|&(index, entry)| index < count || !is_appended(entry));
        Some(Self(given.map(|(_, entry)| entry.as_ptr()).chain([null()]).collect()))
    }

    /// Call it from the library's constructor. The old array stays whole: Go finds the auxiliary vector after it.
    pub fn restore(self) {
        // SAFETY: no other thread runs yet, and the array is leaked.
        unsafe { environ = self.0.leak().as_ptr() };
    }
}
