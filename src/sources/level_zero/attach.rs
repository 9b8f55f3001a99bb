//! Puts the hooks in place when Level Zero's loader appears, and hands them out for the driver's extensions.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering};

use guest::exports::Exports;
use guest::loader::LoadedModule;
use guest::{imports, log};
use hooks::hook::{Hook, noting};
use hooks::hooks;
use hooks::interposer::Interposer;

use crate::api::{self, Handle, Out, SUCCESS};
use crate::{append_hooks, copies, event_hooks, graphs, kernels, list_hooks};

pub const LOADER_NAME: &str = "libze_loader.so.1";
/// Only this much of the file name is fixed, because a Python wheel adds a hash to it.
const LOADER_PREFIX: &str = "libze_loader";

pub struct Attachment {
    interposer: Interposer,
    is_attached: AtomicBool,
}

fn all_hooks() -> impl Iterator<Item = &'static Hook> {
    let lists =
        [append_hooks::HOOKS, list_hooks::HOOKS, event_hooks::HOOKS, graphs::HOOKS, kernels::HOOKS, copies::HOOKS];
    lists.into_iter().chain([append_hooks::OTHER_HOOKS, HOOKS]).flatten()
}

impl Attachment {
    pub const fn new() -> Self {
        Self { interposer: Interposer::new("Level Zero", LOADER_PREFIX), is_attached: AtomicBool::new(false) }
    }

    /// Only our library's constructor may call it.
    pub fn arm(&self) {
        let Some(loader) = self.interposer.library() else { return self.interposer.arm(false) };
        // SAFETY: while constructors run, either the program is starting or the loader's lock is held.
        self.interposer.arm(!unsafe { imports::is_linked_to(LOADER_PREFIX) });
        self.attach(&loader);
    }

    pub fn on_library(&self, library: &LoadedModule) {
        if self.interposer.is_armed() && library.file_name().starts_with(LOADER_PREFIX) {
            self.attach(library);
        }
    }

    pub fn complain_if_missed(&self) {
        self.interposer.complain_if_missed(self.is_attached.load(Ordering::Relaxed));
    }

    fn attach(&self, library: &LoadedModule) {
        // SAFETY: constructors are running, so the library has been relocated, and it is held below.
        let exports = unsafe { Exports::of(library) };
        if self.is_attached.swap(true, Ordering::Relaxed) {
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
        unsafe { self.interposer.install(&exports, &replacements) };
    }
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
