//! What PyTorch knows of a launch: its operators, ranges, steps and memory. Nothing is linked.

mod annotations;
mod api;
mod backward;
mod inductor;
mod inputs;
mod memory;
mod observer;
mod self_test;
mod tensor_sizes;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use self::api::Api;
use self::inputs::InputReader;
use self::self_test::Fields;
use self::tensor_sizes::TensorSizes;
use super::backends::cpu;
use super::guest::fork::PerProcess;
use super::guest::loader::{Library, LoadedModule};
use super::guest::shield::{contained, lock, lock_within};
use super::guest::{exit, imports, log};
use super::lifecycle::exit_redirection;
use super::recorder::options::PyTorch;
use super::recorder::reports::Reports;
use super::recorder::{Recorder, Tracer, window};
use super::settings::settings;
use crate::text::is_inductor_output;

const CORE_LIBRARY: &str = "libtorch_cpu.so";
const BINDINGS_LIBRARY: &str = "libtorch_python.so";
/// Once one of these is being initialised, the core is ready.
const DEPENDENTS: [&str; 2] = ["libtorch.so", BINDINGS_LIBRARY];

static CORE: OnceLock<Library> = OnceLock::new();
/// Holds `None` if PyTorch has failed its test.
static TORCH: OnceLock<Option<Torch>> = OnceLock::new();
static IS_ATTACHING: AtomicBool = AtomicBool::new(false);
static FOLLOWER: PerProcess<Follower> = PerProcess::new();

struct Torch {
    api: Api,
    fields: Fields,
    tensor_sizes: Option<TensorSizes>,
    /// Made when inputs are first asked for.
    input_reader: OnceLock<Option<InputReader>>,
    /// Those of the callbacks for operators, or 0 while there are none. A forked child inherits them.
    operator_callbacks: [AtomicU64; 2],
    wants_inputs: AtomicBool,
    /// False in a recording that was started with `pytorch` off.
    is_wanted: AtomicBool,
}

#[inline]
fn torch() -> Option<&'static Torch> {
    TORCH.get()?.as_ref()
}

pub fn on_library_init(library: &LoadedModule) {
    let file_name = library.file_name();
    if DEPENDENTS.contains(&&*file_name) {
        attach();
        // Its frames then need no check that it is still there.
        library.keep_for_good();
    } else if is_inductor_output(&file_name) && torch().is_some() {
        // SAFETY: it is about to run its constructors.
        unsafe { cpu::watch_generated_kernel(library) };
    }
}

/// Does nothing without PyTorch. Call it again when more of PyTorch may have been loaded.
pub fn attach() -> Option<()> {
    (settings().options.pytorch != PyTorch::Off).then_some(())?;
    let core = LoadedModule::with_file_name_prefix(CORE_LIBRARY)?;
    // This waits for a `dlopen` that is still relocating it, and keeps it for good. A later call may come at exit.
    let library = CORE.get().copied().or_else(|| Library::open(&core.name).ok())?;
    let _ = CORE.set(library);
    if !IS_ATTACHING.swap(true, Ordering::SeqCst) {
        let torch = Torch::of(library).inspect_err(|cause| {
            log::info(format_args!("this PyTorch {cause}, so its operators show only as native frames"));
        });
        let torch = TORCH.get_or_init(|| torch.ok()).as_ref()?;
        core.keep_for_good();
        observer::observe_ranges(&torch.api);
        exit::before_runtime_teardown(stop_switching);
        // SAFETY: the library is open for good.
        unsafe { cpu::watch_jit(&core) };
    }
    let (torch, options) = (torch()?, &settings().options);
    if options.pytorch == PyTorch::Shapes && torch.input_reader.get().is_none() {
        let _ = torch.input_reader.set(InputReader::of(library));
    }
    cpu::look_for_accelerator();
    cpu::configure(options);
    memory::watch_allocators(library);
    if let Some(bindings) = LoadedModule::with_file_name_prefix(BINDINGS_LIBRARY) {
        // SAFETY: PyTorch is never unloaded.
        unsafe {
            backward::watch_engine(library, &bindings);
            // A loader's persistent workers are ended by a signal, whose handler calls this.
            imports::redirect_in(&bindings, &[exit_redirection()]);
        }
    }
    follow_window();
    Some(())
}

impl Torch {
    fn input_reader(&self) -> Option<&InputReader> {
        self.input_reader.get()?.as_ref()
    }

    /// The error completes the words "this PyTorch".
    fn of(library: Library) -> Result<Self, String> {
        let api = Api::of(library).map_err(|symbol| format!("lacks {symbol}"))?;
        let fields = self_test::run(&api)?;
        let (input_reader, operator_callbacks, wants_inputs) = Default::default();
        let (tensor_sizes, is_wanted) = (TensorSizes::of(library), AtomicBool::new(true));
        Ok(Self { api, fields, tensor_sizes, input_reader, operator_callbacks, wants_inputs, is_wanted })
    }
}

/// Keeps the callbacks for operators in place only while the window is open, since they cost PyTorch its
/// fast path.
#[derive(Default)]
struct Follower {
    is_added: AtomicBool,
    python_files_seen: AtomicUsize,
    /// Held while the callbacks change.
    is_exiting: Mutex<bool>,
}

/// PyTorch's list of callbacks is about to be destroyed.
extern "C" fn stop_switching() {
    contained(|| {
        lock_within(&FOLLOWER.get().is_exiting, Duration::from_secs(1)).map(|mut is_exiting| *is_exiting = true)
    });
}

/// A forked child has a recorder of its own, so each process calls it.
#[inline]
fn follow_window() {
    let follower = FOLLOWER.get();
    if !follower.is_added.load(Ordering::Relaxed) && !follower.is_added.swap(true, Ordering::Relaxed) {
        Recorder::get().add_tracer(follower);
    }
}

/// Whether what happens now goes into the recording. A process that only feeds a GPU's leaves none.
#[inline]
fn is_recording() -> bool {
    if window::is_asleep() {
        return false;
    }
    follow_window();
    // With no operator to start the collector, nothing else would open the window.
    if !window::is_open() && cpu::is_on() {
        window::admits_call();
    }
    window::is_open()
        && torch().is_some_and(|torch| torch.is_wanted.load(Ordering::Relaxed))
        && Recorder::started().is_some()
}

impl Tracer for Follower {
    fn set_tracing(&self, on: bool) {
        let (is_exiting, options) = (lock(&self.is_exiting), &settings().options);
        let Some(torch) = torch().filter(|_| !*is_exiting) else { return };
        cpu::configure(options);
        torch.is_wanted.store(options.pytorch != PyTorch::Off, Ordering::Relaxed);
        let (on, wants_inputs) = (on && options.pytorch != PyTorch::Off, options.pytorch == PyTorch::Shapes);
        let is_on = torch.operator_callbacks[0].load(Ordering::Relaxed) != 0;
        if on == is_on && wants_inputs == torch.wants_inputs.load(Ordering::Relaxed) {
            return;
        }
        torch.wants_inputs.store(wants_inputs, Ordering::Relaxed);
        if on {
            memory::forget_blocks();
        }
        if on && wants_inputs && torch.input_reader().is_none() {
            Recorder::get().note("this PyTorch does not say what its operators' inputs are");
        }
        let added = if on { observer::observe_operators(&torch.api, wants_inputs) } else { [0; 2] };
        for (handle, added) in torch.operator_callbacks.iter().zip(added) {
            if let old @ 1.. = handle.swap(added, Ordering::Relaxed) {
                torch.api.remove_callback(old);
            }
        }
    }

    fn collect(&self, _: &mut Reports, _: bool) {
        let recorder = Recorder::get();
        let files = recorder.python_files(self.python_files_seen.load(Ordering::Relaxed));
        self.python_files_seen.fetch_add(files.len(), Ordering::Relaxed);
        files.into_iter().for_each(|(file, path)| inductor::define_calls(file, &path, recorder));
    }
}
