//! Replaces a runtime's exported functions with hooks as its libraries load, where it has no interface for tools.

use std::sync::atomic::{AtomicBool, Ordering};

use guest::exports::Exports;
use guest::loader::LoadedModule;
use guest::log;

pub struct Interposer {
    runtime: &'static str,
    /// The file name of the library that programs open begins with this.
    file_name_prefix: &'static str,
    is_armed: AtomicBool,
    came_late: AtomicBool,
}

impl Interposer {
    pub const fn new(runtime: &'static str, file_name_prefix: &'static str) -> Self {
        Self { runtime, file_name_prefix, is_armed: AtomicBool::new(false), came_late: AtomicBool::new(false) }
    }

    /// We `came_late` if the program has opened the runtime with `dlopen` already. It then holds the addresses of the
    /// runtime's functions in places that we cannot find.
    pub fn arm(&self, came_late: bool) {
        self.is_armed.store(true, Ordering::Relaxed);
        self.came_late.store(came_late, Ordering::Relaxed);
    }

    pub fn is_armed(&self) -> bool {
        self.is_armed.load(Ordering::Relaxed)
    }

    pub fn library(&self) -> Option<LoadedModule> {
        LoadedModule::with_file_name_prefix(self.file_name_prefix)
    }

    /// Each replacement is a function's name, and the address of its hook.
    ///
    /// # Safety
    /// Call it only while constructors run, when either the program is starting or the loader's lock is held.
    pub unsafe fn install(&self, exports: &Exports, replacements: &[(&str, u64)]) {
        // SAFETY: passed on to the caller.
        if !unsafe { exports.replace(replacements) } {
            let runtime = self.runtime;
            log::info(format_args!(
                "{runtime} is not recorded: the system forbids changing its libraries' symbols in memory"
            ));
        }
    }

    pub fn complain_if_missed(&self, is_attached: bool) {
        let runtime = self.runtime;
        if self.came_late.load(Ordering::Relaxed) {
            log::info(format_args!(
                "the program opened {runtime}'s libraries before aiflame was loaded, so its launches may go unseen. \
                 Preload, link or import aiflame first"
            ));
        } else if self.is_armed() && !is_attached && self.library().is_some() {
            log::info(format_args!(
                "{runtime} is not recorded: aiflame did not learn of its loading. Open aiflame with RTLD_GLOBAL, and \
                 build the program without -pg"
            ));
        }
    }
}
