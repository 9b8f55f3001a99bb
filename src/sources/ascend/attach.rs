//! Puts the hooks in place as each of CANN's libraries appears.

use std::path::PathBuf;

use guest::exports::Exports;
use guest::imports;
use guest::loader::{Library, LoadedModule};
use guest::panic_guard::lock;
use hooks::hook::Hook;

use crate::mspti::Mspti;
use crate::{
    SOURCE, aclnn, api, client_hooks, collective_hooks, copy_hooks, launch_hooks, memory_hooks, model_hooks, mspti,
    recorder, stream_hooks,
};

pub const LIBRARY_NAME: &str = "libascendcl.so";
/// Every other library of CANN's needs this one.
const BASE_LIBRARY_NAME: &str = "libruntime.so";
const RUNTIME_PREFIXES: [&str; 5] = [LIBRARY_NAME, "libacl_", BASE_LIBRARY_NAME, "libhccl.so", "libhcomm.so"];
const PROFILER_PREFIXES: [&str; 2] = ["libmsprofiler.so", mspti::LIBRARY_NAME];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Runtime,
    Operators,
    /// MSPTI interposes the runtime's functions too. Its versions lead to our hooks, so they get none.
    Profiler,
}

impl Kind {
    fn of(library: &LoadedModule) -> Option<Self> {
        let name = library.file_name();
        let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        match () {
            () if is_among(&RUNTIME_PREFIXES) => Some(Self::Runtime),
            () if is_among(&PROFILER_PREFIXES) => Some(Self::Profiler),
            () => (name.contains("opapi") || is_among(&["libaclnn"])).then_some(Self::Operators),
        }
    }
}

fn runtime_hooks() -> impl Iterator<Item = &'static Hook> {
    let work = [launch_hooks::HOOKS, copy_hooks::HOOKS, collective_hooks::HOOKS, model_hooks::HOOKS];
    work.into_iter().chain([stream_hooks::HOOKS, memory_hooks::HOOKS]).flatten()
}

/// Attaches to the libraries that are loaded already. Call it only from our library's constructor.
pub fn arm() {
    if LoadedModule::with_file_name_prefix(BASE_LIBRARY_NAME).is_none() {
        return SOURCE.interposer.arm(false);
    }
    // SAFETY: while constructors run, either the program is starting or the loader's lock is held.
    let is_linked = unsafe { imports::is_linked_to(LIBRARY_NAME) || imports::is_linked_to("libacl_rt.so") };
    // PyTorch's plug-in looks most functions up, whether or not it links the library.
    let has_plug_in = LoadedModule::with_file_name_prefix("libtorch_npu.so").is_some();
    SOURCE.interposer.arm(has_plug_in || (SOURCE.interposer.library().is_some() && !is_linked));
    // Where two libraries have one function, the earlier forwards to the later, which must get the hook.
    LoadedModule::all().rev().for_each(|library| on_library_init(&library));
}

pub fn on_library_init(library: &LoadedModule) {
    if SOURCE.interposer.is_armed()
        && let Some(kind) = Kind::of(library)
        && !lock(&SOURCE.attached_biases).contains(&library.bias)
    {
        attach(library, kind);
    }
}

fn attach(library: &LoadedModule, kind: Kind) {
    // SAFETY: constructors are running, so the library has been relocated. It is held below if we keep any of it.
    let exports = unsafe { Exports::of(library) };
    let function_avma = |name: &str| exports.function_avma(name);
    let wrapped = |hook: &Hook| hook.replacement_in(&exports);
    let (has_new_functions, replacements) = match kind {
        Kind::Runtime => (api::learn(function_avma), runtime_hooks().filter_map(wrapped).collect()),
        Kind::Profiler => (learn_mspti(function_avma), client_hooks::HOOKS.iter().filter_map(wrapped).collect()),
        Kind::Operators => (false, aclnn::wrap_all(&exports)),
    };
    // A name such as `libruntime.so` may be anybody's.
    if !has_new_functions && replacements.is_empty() {
        return;
    }
    library.keep_for_good();
    if api::runtime_avma().is_some() {
        recorder().observe_operators();
    }
    lock(&SOURCE.attached_biases).push(library.bias);
    // SAFETY: constructors are running.
    unsafe { SOURCE.interposer.install(&exports, &replacements) };
}

/// Takes MSPTI's functions before our hooks replace some. Returns false if it lacks any, or we have them already.
fn learn_mspti(function_avma: impl Fn(&str) -> Option<u64>) -> bool {
    Mspti::of(function_avma).is_some_and(|mspti| SOURCE.mspti.set(mspti).is_ok())
}

/// Loads MSPTI unless the program has. It belongs to one release of CANN, so the copy beside the runtime comes first.
pub fn open_mspti() -> Result<&'static Mspti, String> {
    if SOURCE.mspti.get().is_none() {
        let runtime = api::runtime_avma().and_then(LoadedModule::containing).map(|runtime| runtime.path());
        let beside = runtime.map(|runtime| runtime.with_file_name(mspti::LIBRARY_NAME)).filter(|path| path.exists());
        let library = Library::open(&beside.unwrap_or_else(|| PathBuf::from(mspti::LIBRARY_NAME)))?;
        // We do not hear of its loading unless we are in the program's global scope.
        learn_mspti(|name| library.symbol_avma(name));
    }
    SOURCE.mspti.get().ok_or_else(|| "it is too old".into())
}
