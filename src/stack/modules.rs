//! What the unwinder keeps of a loaded module, and how to tell that it is still there.

use std::os::unix::ffi::OsStringExt;

use object::read::elf::NoteIterator;
use object::{NativeEndian, elf};

use format::records::{Module, ModuleIdentity};
use guest::loader::{self, LoadedModule};

const SMALLEST_PAGE_BYTES: u64 = 4096;
const HASHED_TABLE_BYTES: usize = 256 << 10;

/// Evidence that a return address still means what it meant. After `dlclose`, another library can
/// put other code at the same address.
#[derive(Clone, Copy, PartialEq)]
pub enum Witness {
    BuildId {
        mapping_start_avma: u64,
        id_avma: u64,
        id_prefix: u64,
        code_avma: u64,
    },
    /// For a module without a build id, or an old glibc: nothing at all has been unloaded.
    UnloadCount(u64),
}

impl Witness {
    /// `None` for a module that stays until the process ends.
    ///
    /// # Safety
    /// The module must be loaded.
    pub unsafe fn of(module: &LoadedModule, unload_count: u64) -> Option<Self> {
        let extent = module.extent_avma();
        let permanent = [Self::holds as *const (), libc::gnu_get_libc_version as *const ()];
        if module.is_program()
            || module.is_kept_for_good()
            || permanent.iter().any(|&code| extent.contains(&(code as u64)))
        {
            return None;
        }
        let by_build_id = || {
            let mapping_start_avma = loader::mapping_start_avma(extent.start)?;
            // SAFETY: the caller keeps the module loaded.
            let id = unsafe { build_id(module) }?;
            let (id_avma, id_prefix) = (id.as_ptr() as u64, u64::from_ne_bytes(*id.first_chunk()?));
            let witness = Self::BuildId { mapping_start_avma, id_avma, id_prefix, code_avma: extent.start };
            (id_avma + 8 <= mapping_start_avma + SMALLEST_PAGE_BYTES).then_some(witness)
        };
        Some(by_build_id().unwrap_or(Self::UnloadCount(unload_count)))
    }

    /// The same evidence, sought through an address on the stack.
    pub fn through(mut self, frame_avma: u64) -> Self {
        if let Self::BuildId { code_avma, .. } = &mut self {
            *code_avma = frame_avma;
        }
        self
    }

    /// Ask from the leaf to the root, and stop at the first no: then each module that is read has a
    /// frame on this thread's stack, so no other thread can be unloading it.
    #[inline]
    pub fn holds(&self) -> bool {
        match *self {
            Self::BuildId { mapping_start_avma, id_avma, id_prefix, code_avma } => {
                loader::mapping_start_avma(code_avma) == Some(mapping_start_avma)
                    // SAFETY: a module is mapped there, and the address is in its first page.
                    && unsafe { (id_avma as *const u64).read_unaligned() } == id_prefix
            }
            Self::UnloadCount(count) => loader::unload_count() == count,
        }
    }
}

/// `None` if it has been unloaded.
pub fn describe_module(module: &LoadedModule) -> Option<Module> {
    let path = module.path().into_os_string().into_vec();
    // Sized beforehand, as nothing may be allocated while the module is being read.
    let mut id = Vec::with_capacity(module.segments_avma(libc::PT_NOTE).map(|notes| notes.count()).sum());
    // SAFETY: the module stays loaded meanwhile.
    let identity = module.while_loaded(|| match unsafe { (build_id(module), eh_frame_hdr(module)) } {
        (Some(its_id), _) => {
            id.extend_from_slice(its_id);
            ModuleIdentity::BuildId(std::mem::take(&mut id))
        }
        (None, Some(table)) => {
            let table = &table[..table.len().min(HASHED_TABLE_BYTES)];
            ModuleIdentity::FunctionTable {
                svma: (table.as_ptr() as u64).wrapping_sub(module.bias),
                bytes: table.len() as u64,
                hash: xxhash_rust::xxh3::xxh3_64(table),
            }
        }
        (None, None) => ModuleIdentity::Unknown,
    })?;
    Some(Module { path, identity, is_program: module.is_program() })
}

/// # Safety
/// The result may be read only while the module is loaded.
pub unsafe fn eh_frame_hdr(module: &LoadedModule) -> Option<&'static [u8]> {
    // SAFETY: passed on to the caller.
    unsafe { module.segment_bytes(libc::PT_GNU_EH_FRAME) }.next()
}

/// # Safety
/// The result may be read only while the module is loaded.
unsafe fn build_id(module: &LoadedModule) -> Option<&'static [u8]> {
    // SAFETY: passed on to the caller.
    unsafe { module.segment_bytes(libc::PT_NOTE) }.find_map(|bytes| {
        let notes = NoteIterator::<elf::FileHeader64<NativeEndian>>::new(NativeEndian, 4, bytes).ok()?;
        let mut notes = notes.map_while(Result::ok);
        let note =
            notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(NativeEndian) == elf::NT_GNU_BUILD_ID)?;
        Some(note.desc())
    })
}
