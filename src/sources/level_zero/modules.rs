//! A module's code, and where the GPU has it. A module that was linked from several binaries has a zebin for each.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::api::{self, Handle};
use eu_stall::{Binary, Gpu, Heap};
use guest::allocator::ensure_room_for;
use recorder::attribution::drains::Code;
use symbols::zebin::Zebin;
use symbols::zebin::package::{compiled_forms, zebins_in};

/// Holds the functions that a zebin's kernels share, and those that it exports.
const SHARED_FUNCTIONS: &str = "Intel_Symbol_Table_Void_Program";

pub struct Module {
    binaries: Vec<Binary>,
    /// Of two with one name, the driver takes the first.
    kernels: FxHashMap<String, Entry>,
    /// One for all of its zebins, since a kernel of one may call a function of another.
    instance: u64,
}

struct Entry {
    binary_index: usize,
    gpu_address: Option<u64>,
}

impl Module {
    /// Whatever lay at its addresses has not run since `vacated_ns`.
    pub fn fetch(handle: Handle, gpu: Gpu, vacated_ns: u64) -> Result<Self> {
        let native = api::native_binary(handle).context("the driver does not give it out")?;
        let (compiled, loaded) = (zebins_in(&native)?, api::loaded_binary(handle).unwrap_or_default());
        let loaded = zebins_in(&loaded).unwrap_or_default();
        let (forms, zebins) = match &loaded[..] {
            [] => (Vec::from_iter(compiled.iter().map(Zebin::bytes)), &compiled),
            _ => (compiled_forms(&loaded, &compiled), &loaded),
        };
        let copy = |bytes: &[u8]| {
            ensure_room_for(bytes.len());
            Binary::new(bytes.to_vec(), *crate::recorder()).context("not a zebin")
        };
        let binaries: Vec<_> = forms.into_iter().map(copy).collect::<Result<_>>()?;

        let first_address = zebins.iter().flat_map(Zebin::kernels).filter_map(|kernel| kernel.gpu_address).min();
        let instance = binaries.iter().fold(first_address.unwrap_or(0), |sum, its| sum.wrapping_add(its.checksum));
        let mut module = Self { binaries, kernels: FxHashMap::default(), instance };
        for (binary_index, zebin) in zebins.iter().enumerate() {
            for kernel in zebin.kernels() {
                let entry = Entry { binary_index, gpu_address: kernel.gpu_address };
                if kernel.name == SHARED_FUNCTIONS {
                    module.place_entry(kernel.name, &entry, gpu, vacated_ns);
                }
                module.kernels.entry(kernel.name.into()).or_insert(entry);
            }
        }
        Ok(module)
    }

    pub fn binary_of(&self, kernel: &str) -> Option<&Binary> {
        Some(&self.binaries[self.kernels.get(kernel)?.binary_index])
    }

    /// Tells the sampler of the kernel.
    pub fn place(&self, kernel: &str, gpu: Gpu, vacated_ns: u64) -> Option<Code> {
        self.place_entry(kernel, self.kernels.get(kernel)?, gpu, vacated_ns)
    }

    fn place_entry(&self, name: &str, entry: &Entry, gpu: Gpu, vacated_ns: u64) -> Option<Code> {
        let placed = self.binaries[entry.binary_index].place(name, entry.gpu_address?, self.instance)?;
        Some(gpu.loaded(Heap::LevelZero, placed, vacated_ns))
    }
}
