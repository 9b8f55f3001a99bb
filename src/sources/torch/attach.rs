//! Finds PyTorch's libraries as they are loaded, and puts our observers and redirections in them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::inputs::InputReader;
use super::{TORCH, Torch, backward, memory, observer, process_group_hooks, torch};
use super::{accelerator, generated, onednn, option, switch};
use crate::PyTorch;
use crate::recorder;
use guest::loader::{Library, LoadedModule};
use guest::{exit, imports, log, next};
use recorder::ending::late_interposers;
use text::is_inductor_output;

const CORE_LIBRARY: &str = "libtorch_cpu.so";
const BINDINGS_LIBRARY: &str = "libtorch_python.so";
const ALLOCATORS_PREFIX: &str = "libc10";
/// Each registers operators of its own for the collectives of its device.
const DEVICE_LIBRARIES: [&str; 2] = ["libtorch_npu.so", "libtorch_xpu.so"];
/// Once one of these is being initialised, the core is ready.
const DEPENDENTS: [&str; 2] = ["libtorch.so", BINDINGS_LIBRARY];
const NO_OPERATORS: &str = "its operators show only as native frames";

static CORE: OnceLock<Library> = OnceLock::new();
static IS_ATTACHING: AtomicBool = AtomicBool::new(false);
static REDIRECTED_LIBRARIES: AtomicUsize = AtomicUsize::new(0);

pub fn on_library_init(library: &LoadedModule) {
    let file_name = library.file_name();
    if DEPENDENTS.contains(&&*file_name) {
        // Another thread may have counted it before it was relocated.
        REDIRECTED_LIBRARIES.store(0, Ordering::Relaxed);
        attach();
        // Its frames then need no check that it is still there.
        library.keep_for_good();
    } else if DEVICE_LIBRARIES.contains(&&*file_name) && torch().is_some() {
        // SAFETY: it is about to run its constructors.
        unsafe { process_group_hooks::watch_device(library) };
    } else if is_inductor_output(&file_name) && torch().is_some() {
        // SAFETY: it is about to run its constructors.
        unsafe { generated::watch_generated_kernel(library) };
    }
}

/// Does nothing without PyTorch. Call it again when more of PyTorch may have been loaded.
pub fn attach() -> Option<()> {
    (option() != PyTorch::Off).then_some(())?;
    let core = LoadedModule::with_file_name_prefix(CORE_LIBRARY)?;
    // This waits for a `dlopen` that is still relocating it, and keeps it for good. A later call may come at exit.
    let library = CORE.get().copied().or_else(|| Library::open(&core.name).ok())?;
    let _ = CORE.set(library);
    if !IS_ATTACHING.swap(true, Ordering::SeqCst) {
        let torch = Torch::of(library).inspect_err(|obstacle| {
            // Without operators there may be no launch, and so no recording to hold the note.
            log::once(obstacle.sentence(NO_OPERATORS));
            obstacle.costs(NO_OPERATORS);
        });
        let torch = TORCH.get_or_init(|| torch.ok()).as_ref()?;
        core.keep_for_good();
        observer::observe_ranges(&torch.api);
        exit::before_runtime_teardown(switch::stop_switching);
        // SAFETY: the library is open for good.
        unsafe {
            onednn::watch_jit(&core);
            process_group_hooks::watch_core(library, &core);
        }
        if let Err(obstacle) = torch.tensor_sizes.as_ref()
            && process_group_hooks::is_built_in(library)
        {
            obstacle.costs("collectives have no sizes");
        }
        for device in DEVICE_LIBRARIES.into_iter().filter_map(LoadedModule::with_file_name_prefix) {
            // SAFETY: opening the core has waited for its relocation, and PyTorch is never unloaded.
            unsafe { process_group_hooks::watch_device(&device) };
        }
    }
    let torch = torch()?;
    if option() == PyTorch::Shapes && torch.input_reader.get().is_none() {
        let _ = torch.input_reader.set(InputReader::of(library));
    }
    torch.has_accelerator.store(accelerator::is_present(), Ordering::Relaxed);
    switch::report_framework(torch);
    redirect_imports(library);
    recorder().join_window(switch::join);
    Some(())
}

/// It goes through all of several libraries' imports, so it does nothing until there are more of them.
fn redirect_imports(core: Library) {
    let is_redirected = |name: &str| name == BINDINGS_LIBRARY || name.starts_with(ALLOCATORS_PREFIX);
    let loaded = LoadedModule::all().filter(|module| is_redirected(&module.file_name())).count();
    if REDIRECTED_LIBRARIES.swap(loaded, Ordering::Relaxed) == loaded {
        return;
    }
    memory::watch_allocators(core);
    if let Some(bindings) = LoadedModule::with_file_name_prefix(BINDINGS_LIBRARY) {
        // SAFETY: PyTorch is never unloaded.
        unsafe {
            backward::watch_engine(core, &bindings);
            process_group_hooks::watch_new_groups(core, &bindings);
            // A loader's persistent workers are ended by a signal, whose handler calls `_exit`.
            if !next::are_interposed() {
                imports::redirect_in(&bindings, &late_interposers());
            }
        }
    }
}
