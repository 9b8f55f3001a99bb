//! A module's code, and where the GPU has it. A module that was linked from several binaries has a zebin for each.

use anyhow::{Context, Result};
use bytes::Bytes;
use eu_stall::{Binary, Gpu, Heap, Placement};
use recorder::attribution::drains::Code;
use rustc_hash::FxHashMap;
use symbols::zebin::Zebin;
use symbols::zebin::package::{compiled_forms, zebins_in};

use crate::api::{self, Handle};

/// This pseudo-kernel holds the functions that a zebin's kernels share, and those that it exports.
const SHARED_FUNCTIONS: &str = "Intel_Symbol_Table_Void_Program";

pub struct Module {
    binaries: Vec<Binary>,
    /// If two kernels have one name, the driver takes the first, and so does this map.
    kernels: FxHashMap<String, Entry>,
    /// All zebins of the module share it, because a kernel of one may call a function of another.
    instance: u64,
}

struct Entry {
    binary_index: usize,
    gpu_address: Option<u64>,
}

impl Module {
    /// Code that was at the module's addresses has not run since `vacated_ns`.
    pub fn fetch(handle: Handle, gpu: Gpu, vacated_ns: u64) -> Result<Self> {
        let native = Bytes::from(api::native_binary(handle).context("the driver does not give it out")?);
        let relocated = Bytes::from(api::loaded_binary(handle).unwrap_or_default());
        let (compiled, loaded) = (zebins_in(&native)?, zebins_in(&relocated).unwrap_or_default());
        let (forms, zebins) = match &loaded[..] {
            [] => (Vec::from_iter(compiled.iter().map(Zebin::bytes)), &compiled),
            _ => (compiled_forms(&loaded, &compiled), &loaded),
        };
        // Each binary shares the buffer that the driver filled, so that a large module is not held twice.
        let share = |form: &[u8]| {
            let buffer = if native.as_ptr_range().contains(&form.as_ptr()) { &native } else { &relocated };
            Binary::new(buffer.slice_ref(form), *crate::recorder()).context("not a zebin")
        };
        let binaries: Vec<_> = forms.into_iter().map(share).collect::<Result<_>>()?;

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

    /// Tells the stall sampler where the kernel's code is.
    pub fn place(&self, kernel: &str, gpu: Gpu, vacated_ns: u64) -> Option<Code> {
        self.place_entry(kernel, self.kernels.get(kernel)?, gpu, vacated_ns)
    }

    fn place_entry(&self, name: &str, entry: &Entry, gpu: Gpu, vacated_ns: u64) -> Option<Code> {
        let at = Placement { heap: Heap::LevelZero, gpu_address: entry.gpu_address?, instance: self.instance };
        gpu.place(&self.binaries[entry.binary_index], name, at, vacated_ns)
    }
}
