//! Kernels. A module's code is fetched when the first of its kernels is launched or recorded.

use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use eu_stall::{Binary, NO_SAMPLES};
use format::records::{Name, Work, WorkId};
use format::remedies::{Remedy, with_remedy};
use guest::clock::monotonic_ns;
use guest::panic_guard::{contained, lock};
use hooks::handle_map::HandleMap;
use hooks::hook::noting;
use hooks::hooks;
use recorder::attribution::drains::Code;
use rustc_hash::FxHashMap;

use crate::api::{self, Handle, In, KernelDescription, Out};
use crate::devices::Device;
use crate::modules::Module;
use crate::{SOURCE, process, recorder};

#[derive(Default)]
pub struct Kernels {
    /// A value is `None` until the kernel's first launch.
    by_handle: HandleMap<Option<Kernel>>,
    registry: Mutex<Registry>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Kernel {
    pub work: WorkId,
    pub code: Code,
    pub prints: bool,
}

#[derive(Default)]
struct Registry {
    /// The values are the module and name of each kernel that has not been launched yet.
    unlaunched: FxHashMap<Handle, (Handle, String)>,
    modules: FxHashMap<Handle, Option<Module>>,
}

impl Kernel {
    /// Finds a kernel whose creation we saw. It does not pass the handle to the driver, which may yet refuse it.
    #[inline]
    pub fn tracked(handle: Handle, device: &Device) -> Option<&'static Self> {
        let known = SOURCE.process.existing().filter(|_| handle != 0)?.kernels.by_handle.get(handle)?;
        known.as_ref().or_else(|| Self::describe(handle, device))
    }

    /// Describes any kernel whose handle the driver has accepted.
    #[inline]
    pub fn of(handle: Handle, device: Option<&Device>) -> &'static Self {
        let described = || process().kernels.by_handle.get(handle)?.as_ref();
        let known = device.map_or_else(described, |device| Self::tracked(handle, device));
        known.unwrap_or_else(|| Self::remember(handle, &api::kernel_name(handle).unwrap_or_default(), None, None))
    }

    #[cold]
    fn describe(handle: Handle, device: &Device) -> Option<&'static Self> {
        let Registry { unlaunched, modules } = &mut *lock(&process().kernels.registry);
        // Another thread may have described it while this one waited for the lock.
        let Some((module, name)) = unlaunched.remove(&handle) else {
            return process().kernels.by_handle.get(handle)?.as_ref();
        };
        let Some(gpu) = device.gpu else { return Some(Self::remember(handle, &name, None, None)) };
        let vacated_ns = SOURCE.last_unload_ns.load(Ordering::Relaxed);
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
        process().kernels.by_handle.insert(handle, Some(kernel)).as_ref().expect("it has just been stored")
    }
}

hooks! {
    HOOKS, |next, forward, api|

    fn zeKernelCreate(module: Handle, description: In<KernelDescription>, kernel: Out<Handle>) {
        noting(forward(), || {
            // SAFETY: the driver has just read the name.
            let (kernel, name) = (kernel?.get(), unsafe { CStr::from_ptr(description?.fields.name) });
            lock(&process().kernels.registry).unlaunched.insert(kernel, (module, name.to_string_lossy().into()));
            Some(process().kernels.by_handle.insert(kernel, None))
        })
    }

    fn zeKernelDestroy(kernel: Handle) {
        contained(|| lock(&process().kernels.registry).unlaunched.remove(&kernel));
        forward()
    }

    fn zeModuleDestroy(module: Handle) {
        let unloaded = |_| SOURCE.last_unload_ns.store(monotonic_ns(), Ordering::Relaxed);
        contained(|| lock(&process().kernels.registry).modules.remove(&module).map(unloaded));
        forward()
    }
}
