//! Puts the hooks in place when Level Zero's loader appears, and hands them out for the driver's extensions.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering};

use super::api::{self, Handle, SUCCESS};
use super::{append_hooks, copies, event_hooks, graphs, kernels, list_hooks};
use guest::exports::Exports;
use guest::loader::LoadedModule;
use guest::{imports, log};
use hooks::hook::{Hook, noting};
use hooks::hooks;
use hooks::interposer::Interposer;

pub const LOADER_NAME: &str = "libze_loader.so.1";
/// A wheel adds a hash to the name.
const LOADER_PREFIX: &str = "libze_loader";

static INTERPOSER: Interposer = Interposer::new("Level Zero", LOADER_PREFIX);
static IS_ATTACHED: AtomicBool = AtomicBool::new(false);

fn all_hooks() -> impl Iterator<Item = &'static Hook> {
    let lists =
        [append_hooks::HOOKS, list_hooks::HOOKS, event_hooks::HOOKS, graphs::HOOKS, kernels::HOOKS, copies::HOOKS];
    lists.into_iter().chain([append_hooks::OTHER_HOOKS, HOOKS]).flatten()
}

/// Only from the library's constructor.
pub fn arm() {
    let Some(loader) = INTERPOSER.library() else { return INTERPOSER.arm(false) };
    // SAFETY: while constructors run, either the program is starting or the loader's lock is held.
    INTERPOSER.arm(!unsafe { imports::is_linked_to(LOADER_PREFIX) });
    attach(&loader);
}

pub fn on_library_init(library: &LoadedModule) {
    if INTERPOSER.is_armed() && library.file_name().starts_with(LOADER_PREFIX) {
        attach(library);
    }
}

pub fn complain_if_missed() {
    INTERPOSER.complain_if_missed(IS_ATTACHED.load(Ordering::Relaxed));
}

fn attach(library: &LoadedModule) {
    // SAFETY: constructors are running, so the library has been relocated, and it is held below.
    let exports = unsafe { Exports::of(library) };
    if IS_ATTACHED.swap(true, Ordering::Relaxed) {
        // Ours can be constructed ahead of the loader, which then comes here a second time.
        let is_ours = |hook: &Hook| exports.function_avma(hook.name).is_some_and(|avma| hook.has_entry_at(avma));
        if !all_hooks().any(is_ours) {
            log::info(format_args!("launches through a second loader are not recorded: {}", library.name.display()));
        }
        return;
    }
    api::learn(|name| exports.function_avma(name));
    library.keep_for_good();
    let replacements: Vec<_> = all_hooks().filter_map(|hook| hook.replacement_in(&exports)).collect();
    // SAFETY: constructors are running.
    unsafe { INTERPOSER.install(&exports, &replacements) };
}

hooks! {
    HOOKS, |next, forward, api|

    fn zeDriverGetExtensionFunctionAddress(driver: Handle, name: *const c_char, function_avma: *mut u64) {
        noting(forward(), || {
            // SAFETY: the driver has just read the one and written the other.
            let (name, function_avma) = unsafe { (CStr::from_ptr(name), &mut *function_avma) };
            let hooks = append_hooks::EXTENSION_HOOKS.iter().chain(all_hooks());
            let mut named = hooks.filter(|hook| hook.name.as_bytes() == name.to_bytes() && *function_avma != 0);
            *function_avma = named.find_map(|hook| hook.wrap(*function_avma, ()))?;
            graphs::extension_found(|name| {
                let mut avma = 0;
                (next(driver, name.as_ptr(), &mut avma) == SUCCESS && avma != 0).then_some(avma)
            });
            Some(())
        })
    }
}
