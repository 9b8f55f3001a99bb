//! Tracks the loaded cubins, and which of them each kernel came from. CUPTI names a launch's kernel but not its binary,
//! and an autotuner loads many binaries with one kernel name.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use format::records::{Function, FunctionId, Image, ImageId, Name, NameId, Work, WorkId};
use format::remedies::{Remedy, with_remedy};
use guest::allocator::ensure_room_for;
use guest::log;
use guest::panic_guard::{lock, without_cancellation};
use hooks::handle_map::HandleMap;
use recorder::attribution::drains::Code;
use recorder::options::Sampling;
use recorder::reports::Kernel;
use rustc_hash::FxHashMap;
use symbols::cubin::Cubin;
use xxhash_rust::xxh3::xxh3_64;

use crate::layout::Handle;
use crate::recorder;

/// Cubins are copied up to this total, since each is readable only while it loads and may be sampled later.
const MAX_KEPT_BYTES: usize = 512 << 20;
/// A larger cubin stays out of the recording, and its kernels go without lines.
const MAX_IMAGE_BYTES: usize = 64 << 20;
/// Samples and reports of a cubin still come after it has been unloaded.
const KEPT_AFTER_UNLOAD: usize = 256;
/// A function belongs to a kernel or module, and that to a library.
const MAX_OWNERS: usize = 3;
const TOO_MUCH_CODE: &str = "the program loaded more than 512 MiB of device code, so some instructions have no line \
    or mnemonic";

#[derive(Default)]
pub struct Kernels {
    /// Every launch reads this. The driver reuses handles, so an unload empties it.
    by_handle: HandleMap<Kernel>,
    registry: Mutex<Registry>,
    has_unloaded: AtomicBool,
    unknown_batch: OnceLock<WorkId>,
}

struct Binary {
    /// This is empty if the cubin is not needed, or would pass `MAX_KEPT_BYTES`.
    cubin: Vec<u8>,
    has_lines: bool,
    image: Option<ImageId>,
    loads: u32,
    name_hashes: Vec<u64>,
}

#[derive(Clone, Copy, Default)]
struct Provenance {
    owner: Option<Handle>,
    binary: Option<u64>,
}

/// A binary's key is CUPTI's checksum, because samples carry that.
#[derive(Default)]
struct Registry {
    binaries: FxHashMap<u64, Binary>,
    by_module_id: FxHashMap<u32, u64>,
    /// Maps the hash of a function's name to the binaries that define it, in the order of loading.
    defining: FxHashMap<u64, Vec<u64>>,
    handles: FxHashMap<Handle, Provenance>,
    unloaded: VecDeque<u64>,
    kept_bytes: usize,
    names: FxHashMap<u64, NameId>,
    name_hashes: FxHashMap<NameId, u64>,
    by_name: FxHashMap<u64, Kernel>,
    works: FxHashMap<Code, WorkId>,
    functions: FxHashMap<Code, FunctionId>,
}

impl Kernels {
    pub fn loaded(&self, module_id: u32, crc: u64, cubin: &[u8], can_sample: bool) {
        let mut registry = lock(&self.registry);
        if !registry.binaries.contains_key(&crc) {
            registry.add(crc, cubin, can_sample);
        }
        registry.binaries.entry(crc).and_modify(|binary| binary.loads += 1);
        registry.by_module_id.insert(module_id, crc);
    }

    pub fn unloading(&self, module_id: u32) {
        self.by_handle.clear();
        self.has_unloaded.store(true, Ordering::Relaxed);
        let mut registry = lock(&self.registry);
        let Some(crc) = registry.by_module_id.remove(&module_id) else { return };
        registry.binaries.entry(crc).and_modify(|binary| binary.loads -= 1);
        registry.unloaded.push_back(crc);
        if registry.unloaded.len() > KEPT_AFTER_UNLOAD {
            registry.forget_oldest_unloaded();
        }
    }

    pub fn take_unloaded_flag(&self) -> bool {
        self.has_unloaded.swap(false, Ordering::Relaxed)
    }

    /// Notes a handle that the driver has returned, and any binary that it loaded to do so.
    pub fn received(&self, handle: Handle, owner: Option<Handle>, binary: Option<u64>) {
        let mut registry = lock(&self.registry);
        let known = registry.handles.get(&handle).filter(|known| owner.is_some() && known.owner == owner);
        let binary = binary.or(known.and_then(|known| known.binary));
        registry.handles.insert(handle, Provenance { owner, binary });
        registry.loaded_for(handle, binary);
    }

    /// `loaded_now` is a binary that the driver loaded during this launch.
    #[inline]
    pub fn launched<'a>(
        &self,
        function: Handle,
        name: impl FnOnce() -> &'a [u8],
        loaded_now: Option<u64>,
    ) -> &'static Kernel {
        self.by_handle.get(function).unwrap_or_else(|| self.first_launched(function, name(), loaded_now))
    }

    #[cold]
    fn first_launched(&self, function: Handle, name: &[u8], loaded_now: Option<u64>) -> &'static Kernel {
        let kernel = without_cancellation(|| lock(&self.registry).identify(function, name, loaded_now));
        self.by_handle.insert(function, kernel)
    }

    /// Returns the last loaded kernel of this name, for a record that says nothing else about its binary.
    pub fn named(&self, name: &[u8]) -> Kernel {
        let mut registry = lock(&self.registry);
        registry.by_name.get(&xxh3_64(name)).copied().unwrap_or_else(|| {
            let kernel = registry.identify(0, name, None);
            registry.by_name.insert(xxh3_64(name), kernel);
            kernel
        })
    }

    pub fn binary_of(&self, function: Handle, loaded_now: Option<u64>) -> Option<u64> {
        let mut registry = lock(&self.registry);
        registry.loaded_for(function, loaded_now);
        registry.traced(function).next()
    }

    /// Returns the binary's kernel of the same name. An update can give a node another kernel, so there may be none,
    /// and then `kernel` stays.
    pub fn same_name_in(&self, crc: u64, kernel: Kernel) -> Kernel {
        if kernel.code.binary == Some(crc) {
            return kernel;
        }
        let mut registry = lock(&self.registry);
        let defining = registry.name_hashes.get(&kernel.code.name).and_then(|hash| registry.defining.get(hash));
        let is_there = defining.is_some_and(|binaries| binaries.contains(&crc));
        if is_there { registry.kernel(Code { binary: Some(crc), ..kernel.code }) } else { kernel }
    }

    pub fn sampled(&self, crc: u64, name: &[u8]) -> (Code, FunctionId) {
        let mut registry = lock(&self.registry);
        let code = Code { name: registry.name(name), binary: Some(crc) };
        let function =
            registry.functions.get(&code).copied().unwrap_or_else(|| registry.define_function(code, crc, name));
        (code, function)
    }

    pub fn unknown_batch(&self) -> WorkId {
        *self.unknown_batch.get_or_init(|| {
            let name = recorder().define(Name("[unreported kernels]".into()));
            recorder().define(Work::CompiledKernel { name, binary: None, image: None })
        })
    }
}

impl Registry {
    fn add(&mut self, crc: u64, bytes: &[u8], can_sample: bool) {
        let cubin =
            Cubin::parse(bytes).inspect_err(|error| log::debug(format_args!("cannot read a cubin: {error:#}"))).ok();
        let name_hashes: Vec<_> =
            cubin.iter().flat_map(Cubin::functions).map(|(name, _)| xxh3_64(name.as_bytes())).collect();
        for hash in &name_hashes {
            self.defining.entry(*hash).or_default().push(crc);
            self.by_name.remove(hash);
        }
        let has_lines = cubin.as_ref().is_some_and(Cubin::has_lines) && bytes.len() <= MAX_IMAGE_BYTES;
        let is_needed =
            has_lines || (cubin.is_some() && can_sample && recorder().settings().options.sampling != Sampling::Off);
        let fits = self.kept_bytes + bytes.len() <= MAX_KEPT_BYTES;
        if is_needed && !fits {
            recorder().note(&with_remedy(TOO_MUCH_CODE, Remedy::LoadModulesLazily));
        }
        let kept = if is_needed && fits { bytes } else { &[] };
        ensure_room_for(kept.len());
        let cubin = kept.to_vec();
        self.kept_bytes += cubin.len();
        log::debug(format_args!("loaded a cubin of {} bytes; keeping {} in all", bytes.len(), self.kept_bytes));
        self.binaries.insert(crc, Binary { cubin, has_lines: has_lines && fits, image: None, loads: 0, name_hashes });
    }

    fn forget_oldest_unloaded(&mut self) -> Option<()> {
        let crc = self.unloaded.pop_front().filter(|crc| !self.unloaded.contains(crc))?;
        self.binaries.get(&crc).filter(|binary| binary.loads == 0)?;
        let binary = self.binaries.remove(&crc)?;
        self.kept_bytes -= binary.cubin.len();
        for hash in binary.name_hashes {
            self.defining.entry(hash).and_modify(|binaries| binaries.retain(|&other| other != crc));
        }
        Some(())
    }

    fn with_owners(&self, handle: Handle) -> impl Iterator<Item = Handle> {
        std::iter::successors(Some(handle), |handle| self.handles.get(handle)?.owner).take(MAX_OWNERS + 1)
    }

    /// Gives the binary to the handle's owners too: a lazy driver loads a module only when a function of it is needed.
    fn loaded_for(&mut self, handle: Handle, binary: Option<u64>) {
        for handle in self.with_owners(handle).collect::<Vec<_>>() {
            self.handles.entry(handle).and_modify(|known| known.binary = known.binary.or(binary));
        }
    }

    fn traced(&self, function: Handle) -> impl Iterator<Item = u64> {
        self.with_owners(function).filter_map(|handle| self.handles.get(&handle)?.binary)
    }

    fn identify(&mut self, function: Handle, name: &[u8], loaded_now: Option<u64>) -> Kernel {
        self.loaded_for(function, loaded_now);
        let defining = self.defining.get(&xxh3_64(name)).map_or(&[][..], Vec::as_slice);
        let traced = loaded_now.into_iter().chain(self.traced(function)).find(|crc| defining.contains(crc));
        let binary = traced.or(defining.last().copied());
        let name = self.name(name);
        self.kernel(Code { name, binary })
    }

    fn kernel(&mut self, code @ Code { name, binary }: Code) -> Kernel {
        let image = binary.and_then(|crc| self.image(crc));
        let define = || recorder().define(Work::CompiledKernel { name, binary, image });
        Kernel { work: *self.works.entry(code).or_insert_with(define), code }
    }

    fn name(&mut self, name: &[u8]) -> NameId {
        let hash = xxh3_64(name);
        *self.names.entry(hash).or_insert_with(|| {
            let id = recorder().define(Name(String::from_utf8_lossy(name).into()));
            self.name_hashes.insert(id, hash);
            id
        })
    }

    fn image(&mut self, crc: u64) -> Option<ImageId> {
        let binary = self.binaries.get_mut(&crc).filter(|binary| binary.has_lines)?;
        Some(*binary.image.get_or_insert_with(|| {
            ensure_room_for(binary.cubin.len());
            recorder().define(Image(binary.cubin.clone()))
        }))
    }

    /// A library's cubin holds hundreds of kernels, so only the sampled one's code is recorded.
    fn define_function(&mut self, code: Code, crc: u64, name: &[u8]) -> FunctionId {
        let image = self.image(crc);
        let cubin = self.binaries.get(&crc).and_then(|binary| Cubin::parse(&binary.cubin).ok());
        let found = cubin.iter().flat_map(Cubin::functions).find(|(its_name, _)| its_name.as_bytes() == name);
        let function = recorder().define(Function {
            name: code.name,
            architecture: cubin.as_ref().map(Cubin::architecture).unwrap_or_default(),
            code: found.map(|(_, bytes)| bytes.to_vec()).unwrap_or_default(),
            image,
        });
        self.functions.insert(code, function);
        function
    }
}
