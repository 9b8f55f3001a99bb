//! Puts the hooks in place when Level Zero's loader appears, and hands them out for the driver's extensions.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering;

use guest::exports::Exports;
use guest::loader::LoadedModule;
use guest::{imports, log};
use hooks::hook::{Hook, noting};
use hooks::hooks;

use crate::api::{self, Handle, Out, SUCCESS};
use crate::{SOURCE, append_hooks, copies, event_hooks, graphs, kernels, list_hooks};

pub const LOADER_NAME: &str = "libze_loader.so.1";
/// Only this much of the file name is fixed, because a Python wheel adds a hash to it.
pub const LOADER_PREFIX: &str = "libze_loader";

fn all_hooks() -> impl Iterator<Item = &'static Hook> {
    let lists =
        [append_hooks::HOOKS, list_hooks::HOOKS, event_hooks::HOOKS, graphs::HOOKS, kernels::HOOKS, copies::HOOKS];
    lists.into_iter().chain([append_hooks::OTHER_HOOKS, HOOKS]).flatten()
}

/// Only our library's constructor may call it.
pub fn arm() {
    let Some(loader) = SOURCE.interposer.library() else { return SOURCE.interposer.arm(false) };
    // SAFETY: while constructors run, either the program is starting or the loader's lock is held.
    SOURCE.interposer.arm(!unsafe { imports::is_linked_to(LOADER_PREFIX) });
    attach(&loader);
}

pub fn on_library(library: &LoadedModule) {
    if SOURCE.interposer.is_armed() && library.file_name().starts_with(LOADER_PREFIX) {
        attach(library);
    }
}

fn attach(library: &LoadedModule) {
    // SAFETY: constructors are running, so the library has been relocated, and it is held below.
    let exports = unsafe { Exports::of(library) };
    if SOURCE.is_attached.swap(true, Ordering::Relaxed) {
        // Our constructor can run before the loader's, and then the same loader comes here a second time.
        let is_ours = |hook: &Hook| exports.function_avma(hook.name).is_some_and(|avma| hook.has_entry_at(avma));
        if !all_hooks().any(is_ours) {
            let path = library.name.display();
            log::info(format_args!("launches through a second loader are not recorded: {path}"));
        }
        return;
    }
    api::learn(|name| exports.function_avma(name));
    library.keep_for_good();
    let replacements: Vec<_> = all_hooks().filter_map(|hook| hook.replacement_in(&exports)).collect();
    // SAFETY: constructors are running.
    unsafe { SOURCE.interposer.install(&exports, &replacements) };
}

hooks! {
    HOOKS, |next, forward, api|

    fn zeDriverGetExtensionFunctionAddress(driver: Handle, name: *const c_char, function_avma: Out<u64>) {
        noting(forward(), || {
            let found = function_avma.filter(|avma| avma.get() != 0)?;
            // SAFETY: the driver has just read the name.
            let name = unsafe { CStr::from_ptr(name) }.to_bytes();
            let mut named = append_hooks::EXTENSION_HOOKS.iter().chain(all_hooks()).filter(|hook| hook.name.as_bytes() == name);
            found.set(named.find_map(|hook| hook.wrap(found.get(), ()))?);
            graphs::extension_found(|name| {
                let avma = Cell::new(0);
                (next(driver, name.as_ptr(), Some(&avma)) == SUCCESS && avma.get() != 0).then(|| avma.get())
            });
            Some(())
        })
    }
}
