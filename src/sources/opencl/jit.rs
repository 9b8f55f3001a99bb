//! Copies the code that a runtime has compiled into anonymous memory, from the list that it keeps for GDB. This
//! happens when kernels are created, because the runtime may free the code before its samples are read.

use std::sync::Mutex;

use guest::clock::monotonic_ns;
use guest::loader::LoadedModule;
use guest::memory::{read_bytes, read_words};
use guest::panic_guard::lock;
use object::{Object, ObjectSymbol};
use recorder::GeneratedCode;
use rustc_hash::FxHashSet;
use symbols::elf::map_file;

use crate::recorder;

const MAX_IMAGE_BYTES: u64 = 256 << 20;
/// This limit ends the walk if the runtime has just made the list circular.
const MAX_NEW_ENTRIES: usize = 10_000;

pub struct JitList {
    descriptor_avma: u64,
    /// An entry is known by its address, its successor and the hash of its image, because freed addresses are reused.
    seen: Mutex<FxHashSet<(u64, u64, u64)>>,
}

impl JitList {
    /// The descriptor is a local symbol, which `dlsym` does not find.
    pub fn in_library(file_name_prefix: &str) -> Option<Self> {
        let module = LoadedModule::with_file_name_prefix(file_name_prefix)?;
        let file = map_file(&module.path()).ok()?;
        let elf = object::File::parse(&*file).ok()?;
        let descriptor = elf.symbols().chain(elf.dynamic_symbols()).find(|symbol| {
            symbol.is_definition() && symbol.size() == 24 && symbol.name_bytes() == Ok(b"__jit_debug_descriptor")
        })?;
        Some(Self { descriptor_avma: module.bias + descriptor.address(), seen: Mutex::default() })
    }

    /// The runtime may edit the list meanwhile, so it is read with calls that cannot fault.
    pub fn copy_new_images(&self) -> Option<()> {
        let (mut seen, mut images) = (lock(&self.seen), Vec::new());
        let copied_ns = monotonic_ns();
        let [_version_and_action, _relevant_entry, mut entry] = read_words(self.descriptor_avma)?;
        // New entries are at the head.
        for _ in 0..MAX_NEW_ENTRIES {
            let Some([next, _previous, image_avma, image_bytes]) = read_words(entry) else { break };
            if let Some(bytes) =
                (image_bytes <= MAX_IMAGE_BYTES).then(|| read_bytes(image_avma, image_bytes as usize)).flatten()
            {
                if !seen.insert((entry, next, xxhash_rust::xxh3::xxh3_64(&bytes))) {
                    break;
                }
                images.push(bytes);
            }
            entry = next;
        }
        for bytes in images.iter().rev() {
            recorder().report_generated_code(&GeneratedCode::Image { bytes, copied_ns });
        }
        Some(())
    }
}
