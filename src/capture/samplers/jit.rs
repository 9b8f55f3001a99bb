//! Copies of code that a runtime compiled into anonymous memory, from the list it keeps for GDB.
//!
//! They are taken when kernels are created, because the runtime may free the code before its
//! samples are read.

use std::sync::Mutex;

use object::{Object, ObjectSymbol};
use rustc_hash::FxHashSet;

use guest::clock::monotonic_ns;
use guest::fork::PerProcess;
use guest::loader::LoadedModule;
use guest::memory::{read_bytes, read_words};
use guest::panic_guard::lock;
use symbols::elf::map_file;

const MAX_IMAGE_BYTES: u64 = 256 << 20;
/// Ends the walk of a list that its owner has just made circular.
const MAX_NEW_ENTRIES: usize = 10_000;

static COPIES: PerProcess<Mutex<Copies>> = PerProcess::new();

/// An ELF image whose sections carry their run-time addresses.
pub struct JitImage {
    pub copied_ns: u64,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
struct Copies {
    /// Entries, by address, successor and the hash of their image: freed addresses come back.
    seen: FxHashSet<(u64, u64, u64)>,
    unclaimed: Vec<JitImage>,
}

pub struct JitList {
    descriptor_avma: u64,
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
        Some(Self { descriptor_avma: module.bias + descriptor.address() })
    }

    /// The runtime may edit the list meanwhile, so it is read with calls that cannot fault.
    pub fn copy_new_images(&self) -> Option<()> {
        let mut copies = lock(COPIES.get());
        let first_new = copies.unclaimed.len();
        let copied_ns = monotonic_ns();
        let [_version_and_action, _relevant_entry, mut entry] = read_words(self.descriptor_avma)?;
        // New entries are at the head.
        for _ in 0..MAX_NEW_ENTRIES {
            let Some([next, _previous, image_avma, image_bytes]) = read_words(entry) else { break };
            if let Some(bytes) =
                (image_bytes <= MAX_IMAGE_BYTES).then(|| read_bytes(image_avma, image_bytes as usize)).flatten()
            {
                if !copies.seen.insert((entry, next, xxhash_rust::xxh3::xxh3_64(&bytes))) {
                    break;
                }
                copies.unclaimed.insert(first_new, JitImage { copied_ns, bytes });
            }
            entry = next;
        }
        Some(())
    }
}

/// Oldest first.
pub(super) fn claim_images() -> Vec<JitImage> {
    std::mem::take(&mut lock(COPIES.get()).unclaimed)
}
