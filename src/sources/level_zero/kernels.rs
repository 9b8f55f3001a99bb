//! Kernels. A module's code is fetched when the first of its kernels is launched or recorded.

use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::recorder;
use rustc_hash::FxHashMap;

use super::api::{self, Handle, KernelDescription, Typed};
use super::devices::Device;
use super::modules::Module;
use eu_stall::{Binary, NO_SAMPLES};
use format::records::{Name, Work, WorkId};
use format::remedies::{Remedy, with_remedy};
use guest::clock::monotonic_ns;
use guest::fork::PerProcess;
use guest::panic_guard::{contained, lock};
use hooks::handle_map::HandleMap;
use hooks::hook::noting;
use hooks::hooks;
use recorder::attribution::drains::Code;

/// `None` until the kernel's first launch.
static KERNELS: PerProcess<HandleMap<Option<Kernel>>> = PerProcess::new();
static REGISTRY: PerProcess<Mutex<Registry>> = PerProcess::new();
static LAST_UNLOAD_NS: AtomicU64 = AtomicU64::new(0);

#[derive(PartialEq, Eq, Hash)]
pub struct Kernel {
    pub work: WorkId,
    pub code: Code,
    pub prints: bool,
}

#[derive(Default)]
struct Registry {
    /// With its module and name.
    unlaunched: FxHashMap<Handle, (Handle, String)>,
    modules: FxHashMap<Handle, Option<Module>>,
}

impl Kernel {
    /// It does not hand the kernel to the driver, which may yet refuse it.
    #[inline]
    pub fn announced(handle: Handle, device: &Device) -> Option<&'static Self> {
        KERNELS.existing().filter(|_| handle != 0)?.get(handle)?.as_ref().or_else(|| Self::describe(handle, device))
    }

    /// For one that the driver has accepted.
    #[inline]
    pub fn of(handle: Handle, device: Option<&Device>) -> &'static Self {
        let known =
            device.map_or_else(|| KERNELS.get().get(handle)?.as_ref(), |device| Self::announced(handle, device));
        known.unwrap_or_else(|| Self::remember(handle, &api::kernel_name(handle).unwrap_or_default(), None, None))
    }

    #[cold]
    fn describe(handle: Handle, device: &Device) -> Option<&'static Self> {
        let Registry { unlaunched, modules } = &mut *lock(REGISTRY.get());
        // Another thread may have been first.
        let Some((module, name)) = unlaunched.remove(&handle) else { return KERNELS.get().get(handle)?.as_ref() };
        let Some(gpu) = device.gpu else { return Some(Self::remember(handle, &name, None, None)) };
        let vacated_ns = LAST_UNLOAD_NS.load(Ordering::Relaxed);
        let explain = |error: &_| recorder().note(&format!("some {NO_SAMPLES}: cannot read their code: {error:#}"));
        let fetch = || Module::fetch(module, gpu, vacated_ns).inspect_err(explain).ok();
        let module = modules.entry(module).or_insert_with(fetch).as_ref();
        let code = module.and_then(|module| module.place(&name, gpu, vacated_ns));
        if code.is_none() && module.is_some() {
            let finding = format!("some {NO_SAMPLES}: the driver does not tell where their code is");
            recorder().note(&with_remedy(finding, Remedy::UpdateDriver));
        }
        Some(Self::remember(handle, &name, module.and_then(|module| module.binary_of(&name)), code))
    }

    fn remember(handle: Handle, name: &str, binary: Option<&Binary>, code: Option<Code>) -> &'static Self {
        let prints = binary.is_some_and(|binary| binary.prints(name));
        let name = recorder().define(Name(name.into()));
        let (binary, image) = (binary.map(|binary| binary.checksum), binary.and_then(|binary| binary.image));
        let work = recorder().define(Work::CompiledKernel { name, binary, image });
        let kernel = Self { work, code: code.unwrap_or(Code { name, binary }), prints };
        KERNELS.get().insert(handle, Some(kernel)).as_ref().expect("it has just been stored")
    }
}

hooks! {
    HOOKS, |next, forward, api|

    fn zeKernelCreate(module: Handle, description: *const Typed<KernelDescription>, kernel: *mut Handle) {
        noting(forward(), || {
            // SAFETY: the driver has just read the one and written the other.
            let (kernel, name) = unsafe { (*kernel, CStr::from_ptr((*description).fields.name)) };
            lock(REGISTRY.get()).unlaunched.insert(kernel, (module, name.to_string_lossy().into()));
            KERNELS.get().insert(kernel, None)
        })
    }

    fn zeKernelDestroy(kernel: Handle) {
        contained(|| lock(REGISTRY.get()).unlaunched.remove(&kernel));
        forward()
    }

    fn zeModuleDestroy(module: Handle) {
        contained(|| lock(REGISTRY.get()).modules.remove(&module).map(|_| LAST_UNLOAD_NS.store(monotonic_ns(), Ordering::Relaxed)));
        forward()
    }
}
