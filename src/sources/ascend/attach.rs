//! Puts the hooks in place as each of CANN's libraries appears.

use std::sync::Mutex;

use super::{aclnn, api, collective_hooks, copy_hooks, launch_hooks, memory, model_hooks, mspti, stream_hooks};
use guest::exports::Exports;
use guest::imports;
use guest::loader::LoadedModule;
use guest::panic_guard::lock;
use hooks::hook::Hook;
use hooks::interposer::Interposer;

pub const LIBRARY_NAME: &str = "libascendcl.so";
/// Every other needs it.
const BASE_LIBRARY_NAME: &str = "libruntime.so";
const RUNTIME_PREFIXES: [&str; 5] = [LIBRARY_NAME, "libacl_", BASE_LIBRARY_NAME, "libhccl.so", "libhcomm.so"];
const PROFILER_PREFIXES: [&str; 2] = ["libmsprofiler.so", mspti::LIBRARY_NAME];

static INTERPOSER: Interposer = Interposer::new("Ascend", LIBRARY_NAME);
/// Ours can be constructed ahead of a library, which then comes here a second time.
static ATTACHED_BIASES: Mutex<Vec<u64>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Runtime,
    Operators,
    /// MSPTI also has stand-ins of its own for the runtime's functions, which lead to ours.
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
    work.into_iter().chain([stream_hooks::HOOKS, memory::HOOKS]).flatten()
}

/// Only from the library's constructor.
pub fn arm() {
    if LoadedModule::with_file_name_prefix(BASE_LIBRARY_NAME).is_none() {
        return INTERPOSER.arm(false);
    }
    // SAFETY: while constructors run, either the program is starting or the loader's lock is held.
    let is_linked = unsafe { imports::is_linked_to(LIBRARY_NAME) || imports::is_linked_to("libacl_rt.so") };
    // PyTorch's plug-in looks most functions up, whether or not it links the library.
    let has_plug_in = LoadedModule::with_file_name_prefix("libtorch_npu.so").is_some();
    INTERPOSER.arm(has_plug_in || (INTERPOSER.library().is_some() && !is_linked));
    // Of two libraries with one function, the later is the one that the other leads to.
    LoadedModule::all().rev().for_each(|library| on_library_init(&library));
}

pub fn on_library_init(library: &LoadedModule) {
    if INTERPOSER.is_armed()
        && let Some(kind) = Kind::of(library)
        && !lock(&ATTACHED_BIASES).contains(&library.bias)
    {
        attach(library, kind);
    }
}

#[inline]
pub fn is_attached() -> bool {
    api::runtime_avma().is_some()
}

pub fn complain_if_missed() {
    INTERPOSER.complain_if_missed(is_attached());
}

fn attach(library: &LoadedModule, kind: Kind) {
    // SAFETY: constructors are running, so the library has been relocated. It is held below if we keep any of it.
    let exports = unsafe { Exports::of(library) };
    let function_avma = |name: &str| exports.function_avma(name);
    let wrapped = |hook: &Hook| hook.replacement_in(&exports);
    let (has_news, replacements) = match kind {
        Kind::Runtime => (api::learn(function_avma), runtime_hooks().filter_map(wrapped).collect()),
        Kind::Profiler => (mspti::learn(function_avma), mspti::HOOKS.iter().filter_map(wrapped).collect()),
        Kind::Operators => (false, aclnn::wrap_all(&exports)),
    };
    // A name such as `libruntime.so` may be anybody's.
    if !has_news && replacements.is_empty() {
        return;
    }
    library.keep_for_good();
    if is_attached() {
        crate::recorder().observe_operators();
    }
    lock(&ATTACHED_BIASES).push(library.bias);
    // SAFETY: constructors are running.
    unsafe { INTERPOSER.install(&exports, &replacements) };
}
