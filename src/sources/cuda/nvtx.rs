//! Records NVTX ranges. Each library that uses NVTX has a function table of its own, which it lets us fill.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};

use guest::panic_guard::{contained, has_failed, lock};
use hooks::foreign;
use rustc_hash::FxHashSet;

use crate::{SOURCE, recorder};

pub const INJECTION_VARIABLE: &str = "NVTX_INJECTION64_PATH";
const CALLBACKS_TABLE: u32 = 1;
const CORE_MODULE: u32 = 1;
const DOMAIN_MODULE: u32 = 5;
const DEFAULT_DOMAIN: u64 = 0;
/// NVTX's functions return these when no tool tracks nesting, and for a pop without a push.
const NOT_TRACKED: c_int = -2;
const NOTHING_TO_POP: c_int = -1;

/// The registered strings and the names of domains. The address of each is its handle.
pub type Strings = FxHashSet<&'static CStr>;
pub type GetExportTable = unsafe extern "C" fn(u32) -> *const Callbacks;

#[repr(C)]
pub struct Callbacks {
    size: usize,
    get_module_table: unsafe extern "C" fn(u32, *mut *const *mut usize, *mut u32) -> c_int,
}

/// This mirrors `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    category_colour_and_payload: [u64; 4],
    message_kind: u32,
    message: *const c_void,
}

/// The three ways in which a call can pass a name.
trait Message: Copy {
    /// # Safety
    /// The pointer must be null, or as NVTX specifies.
    unsafe fn text<'a>(self) -> Cow<'a, [u8]>;
}

type Narrow = *const c_char;
type Wide = *const u32;
type Described = *const Attributes;

impl Message for Narrow {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the caller guarantees it.
        unsafe { foreign::text(self) }.unwrap_or_default().into()
    }
}

impl Message for Wide {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the caller guarantees it. Nothing after the terminator is read.
        let units =
            (0..).map_while(|index| (!self.is_null()).then(|| unsafe { *self.add(index) }).filter(|&unit| unit != 0));
        let text: String = units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
        text.into_bytes().into()
    }
}

impl Message for Described {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the caller guarantees it. A registered string's handle is its address.
        unsafe {
            match self.as_ref() {
                Some(Attributes { message_kind: 1 | 3, message, .. }) => message.cast::<c_char>().text(),
                Some(Attributes { message_kind: 2, message, .. }) => message.cast::<u32>().text(),
                _ => Cow::default(),
            }
        }
    }
}

/// # Safety
/// The argument must be NVTX's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(get_export_table: GetExportTable) -> c_int {
    let core: [(u32, *const ()); 8] = [
        (4, start::<Described> as _),
        (5, start::<Narrow> as _),
        (6, start::<Wide> as _),
        (7, end as _),
        (8, push::<Described> as _),
        (9, push::<Narrow> as _),
        (10, push::<Wide> as _),
        (11, pop as _),
    ];
    let in_domains: [(u32, *const ()); 8] = [
        (2, start_in_domain as _),
        (3, end_in_domain as _),
        (4, push_in_domain::<Described> as _),
        (5, pop_in_domain as _),
        (10, register_in_domain::<Narrow> as _),
        (11, register_in_domain::<Wide> as _),
        (12, register::<Narrow> as _),
        (13, register::<Wide> as _),
    ];
    // SAFETY: NVTX returns null or its table of callbacks.
    let Some(callbacks) = (unsafe { get_export_table(CALLBACKS_TABLE).as_ref() }) else { return 0 };
    for (module, functions) in [(CORE_MODULE, core), (DOMAIN_MODULE, in_domains)] {
        let (mut table, mut entries) = (std::ptr::null(), 0);
        // SAFETY: on success the table has that many entries, each null or the place for one function.
        unsafe {
            if (callbacks.get_module_table)(module, &mut table, &mut entries) != 0 {
                for (id, function) in functions.into_iter().filter(|&(id, _)| id < entries) {
                    if let Some(place) = (*table.add(id as usize)).as_mut() {
                        *place = function.addr();
                    }
                }
            }
        }
    }
    1
}

fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    if has_failed() || crate::SOURCE.recorder.get().is_none() { None } else { contained(work) }
}

unsafe extern "C" fn push<M: Message>(message: M) -> c_int {
    // SAFETY: the program passes what NVTX specifies.
    unsafe { push_in_domain(DEFAULT_DOMAIN, message) }
}

unsafe extern "C" fn push_in_domain<M: Message>(domain: u64, message: M) -> c_int {
    // SAFETY: the program passes what NVTX specifies.
    guarded(|| recorder().push_range(domain, &unsafe { message.text() }) as c_int).unwrap_or(NOT_TRACKED)
}

extern "C" fn pop() -> c_int {
    pop_in_domain(DEFAULT_DOMAIN)
}

extern "C" fn pop_in_domain(domain: u64) -> c_int {
    guarded(|| recorder().pop_range(domain).map_or(NOTHING_TO_POP, |depth| depth as c_int)).unwrap_or(NOT_TRACKED)
}

unsafe extern "C" fn start<M: Message>(message: M) -> u64 {
    // SAFETY: the program passes what NVTX specifies.
    guarded(|| recorder().start_range(&unsafe { message.text() })).unwrap_or(0)
}

unsafe extern "C" fn start_in_domain(_domain: u64, message: Described) -> u64 {
    // SAFETY: the program passes what NVTX specifies.
    unsafe { start(message) }
}

extern "C" fn end(ticket: u64) {
    guarded(|| recorder().end_range(ticket));
}

extern "C" fn end_in_domain(_domain: u64, ticket: u64) {
    end(ticket);
}

unsafe extern "C" fn register<M: Message>(message: M) -> *const c_char {
    let handle = guarded(|| {
        // SAFETY: the program passes what NVTX specifies.
        let text = std::ffi::CString::new(unsafe { message.text() }).unwrap_or_default();
        let mut registered = lock(SOURCE.nvtx_strings.get());
        let kept = registered.get(&*text).copied().unwrap_or_else(|| Box::leak(text.into_boxed_c_str()));
        registered.insert(kept);
        kept.as_ptr()
    });
    handle.unwrap_or_default()
}

unsafe extern "C" fn register_in_domain<M: Message>(_domain: u64, message: M) -> *const c_char {
    // SAFETY: the program passes what NVTX specifies.
    unsafe { register(message) }
}
