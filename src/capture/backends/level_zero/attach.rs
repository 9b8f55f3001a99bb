//! Puts the hooks in place when Level Zero's loader appears, and hands them out for the driver's extensions.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering};

use super::api::{Handle, LOADER, Loader, SUCCESS};
use super::{append_hooks, event_hooks, graphs, kernels, list_hooks, memory};
use crate::capture::backends::hook::{Hook, hooks, noting};
use crate::capture::guest::exports::Exports;
use crate::capture::guest::loader::LoadedModule;
use crate::capture::guest::{imports, log};

pub const LOADER_NAME: &str = "libze_loader.so.1";
/// A wheel adds a hash to the name.
const LOADER_PREFIX: &str = "libze_loader";
const CAME_LATE: &str = "the program opened Level Zero before aiflame was loaded, so its launches may go unseen. \
    Preload, link or import aiflame first";
const UNSEEN: &str = "Level Zero is not recorded: aiflame did not learn of its loading. Open aiflame with RTLD_GLOBAL, \
    and build the program without -pg";

static IS_ARMED: AtomicBool = AtomicBool::new(false);
static CAME_AFTER_LOOKUPS: AtomicBool = AtomicBool::new(false);

fn all_hooks() -> impl Iterator<Item = &'static Hook> {
    let lists =
        [append_hooks::HOOKS, list_hooks::HOOKS, event_hooks::HOOKS, graphs::HOOKS, kernels::HOOKS, memory::HOOKS];
    lists.into_iter().chain([append_hooks::OTHER_HOOKS, HOOKS]).flatten()
}

/// Only from the library's constructor.
pub fn arm() {
    IS_ARMED.store(true, Ordering::Relaxed);
    if let Some(loader) = LoadedModule::with_file_name_prefix(LOADER_PREFIX) {
        // SAFETY: while constructors run, either the program is starting or the loader's lock is held.
        let is_linked = unsafe { imports::is_linked_to(LOADER_PREFIX) };
        // Whoever opened it has the addresses of its functions where we cannot find them.
        CAME_AFTER_LOOKUPS.store(!is_linked, Ordering::Relaxed);
        attach(&loader);
    }
}

pub fn on_library_init(library: &LoadedModule) {
    if IS_ARMED.load(Ordering::Relaxed) && library.file_name().starts_with(LOADER_PREFIX) {
        attach(library);
    }
}

pub fn complain_if_missed() {
    if CAME_AFTER_LOOKUPS.load(Ordering::Relaxed) {
        log::info(CAME_LATE);
    } else if IS_ARMED.load(Ordering::Relaxed)
        && LOADER.get().is_none()
        && LoadedModule::with_file_name_prefix(LOADER_PREFIX).is_some()
    {
        log::info(UNSEEN);
    }
}

fn attach(library: &LoadedModule) {
    // SAFETY: constructors are running, so the library has been relocated, and it is held below.
    let mut exports = unsafe { Exports::of(library) };
    if LOADER.set(Loader::of(|name| exports.function_avma(name))).is_err() {
        // Ours can be constructed ahead of the loader, which then comes here a second time.
        let is_ours = |hook: &Hook| exports.function_avma(hook.name) == Some((hook.entry_point)());
        if !all_hooks().any(is_ours) {
            log::info(format_args!("launches through a second loader are not recorded: {}", library.name.display()));
        }
        return;
    }
    library.keep_for_good();
    for hook in all_hooks() {
        if let Some(ours_avma) = exports.function_avma(hook.name).and_then(|avma| hook.wrap(avma))
            && !exports.replace(hook.name, ours_avma)
        {
            return log::info("Level Zero is not recorded: the system forbids changing its loader's symbols in memory");
        }
    }
    // SAFETY: while constructors run, either the program is starting or the loader's lock is held.
    unsafe { exports.rebind_importers() };
}

hooks! {
    HOOKS, |next, api|

    fn zeDriverGetExtensionFunctionAddress(driver: Handle, name: *const c_char, function_avma: *mut u64) {
        noting(next(driver, name, function_avma), || {
            // SAFETY: the driver has just read the one and written the other.
            let (name, function_avma) = unsafe { (CStr::from_ptr(name), &mut *function_avma) };
            let hook = all_hooks().find(|hook| hook.name.as_bytes() == name.to_bytes() && *function_avma != 0)?;
            *function_avma = hook.wrap(*function_avma)?;
            graphs::extension_found(|name| {
                let mut avma = 0;
                (next(driver, name.as_ptr(), &mut avma) == SUCCESS && avma != 0).then_some(avma)
            });
            Some(())
        })
    }
}
