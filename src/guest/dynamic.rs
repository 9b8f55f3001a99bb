//! The tables by which the dynamic loader links a module, as they lie in memory.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use object::NativeEndian;
use object::elf::{self, Dyn64, FileHeader64, Rela64, Sym64};
use object::pod::{from_bytes, slice_from_all_bytes, slice_from_bytes};
use object::read::elf::{GnuHashTable, Sym};

use super::arch::linking::{IMPORT_RELOCATIONS, code_guard};
use super::loader::LoadedModule;
use super::memory;

pub(super) struct Tables<'a> {
    module: &'a LoadedModule,
    dynamic: &'a [Dyn64<NativeEndian>],
}

impl<'a> Tables<'a> {
    /// # Safety
    /// The module must stay loaded while the result lives.
    pub unsafe fn of(module: &'a LoadedModule) -> Option<Self> {
        // SAFETY: passed on to the caller.
        let dynamic = unsafe { module.segment_bytes(libc::PT_DYNAMIC) }.next()?;
        Some(Self { module, dynamic: slice_from_all_bytes(dynamic).ok()? })
    }

    fn values(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        let entries = self.dynamic.iter().filter(move |entry| entry.d_tag.get(NativeEndian) == tag);
        entries.map(|entry| entry.d_val.get(NativeEndian))
    }

    /// Returns the memory from the table's start to the end of its segment.
    fn table(&self, tag: elf::DynamicTag) -> &'a [u8] {
        // SAFETY: `of` has been promised that the module stays. glibc has relocated these addresses.
        self.values(tag).next().and_then(|avma| unsafe { self.module.bytes_from(avma) }).unwrap_or_default()
    }

    pub fn needs(&self, library: &str) -> bool {
        let mut names = self.values(elf::DT_NEEDED).filter_map(|name| self.table(elf::DT_STRTAB).get(name as usize..));
        names.any(|name| name.starts_with(library.as_bytes()))
    }

    /// Returns each import's name, as the string table from there on, and the address of the slot that it is bound in.
    pub fn imports(&self) -> impl Iterator<Item = (&'a [u8], u64)> {
        let (strings, symbols) = (self.table(elf::DT_STRTAB), self.table(elf::DT_SYMTAB));
        let tables = [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)];
        let relocations = tables.into_iter().filter_map(|(start, size)| {
            let table = self.table(start).get(..self.values(size).next()? as usize)?;
            slice_from_all_bytes::<Rela64<NativeEndian>>(table).ok()
        });
        relocations.flatten().filter_map(move |relocation| {
            IMPORT_RELOCATIONS.contains(&relocation.r_type(NativeEndian, false)).then_some(())?;
            let symbol_offset = relocation.r_sym(NativeEndian, false) as usize * size_of::<Sym64<NativeEndian>>();
            let (symbol, _) = from_bytes::<Sym64<NativeEndian>>(symbols.get(symbol_offset..)?).ok()?;
            let name = strings.get(symbol.st_name.get(NativeEndian) as usize..)?;
            Some((name, self.module.bias.wrapping_add(relocation.r_offset.get(NativeEndian))))
        })
    }

    /// Returns each export's name, as the string table from there on, and its symbol.
    pub fn exports(&self) -> impl Iterator<Item = (&'a [u8], &'a Sym64<NativeEndian>)> {
        let (strings, gnu_hashes) = (self.table(elf::DT_STRTAB), self.table(elf::DT_GNU_HASH));
        let hashed = || {
            let (first, count) = if gnu_hashes.is_empty() {
                (0, word(self.table(elf::DT_HASH), 1)?)
            } else {
                let hashes = GnuHashTable::<FileHeader64<NativeEndian>>::parse(NativeEndian, gnu_hashes).ok()?;
                (hashes.symbol_base() as usize, hashes.symbol_table_length(NativeEndian)? as usize)
            };
            slice_from_bytes::<Sym64<NativeEndian>>(self.table(elf::DT_SYMTAB), count).ok()?.0.get(first..)
        };
        let symbols = hashed().unwrap_or_default().iter().filter(|symbol| !symbol.is_undefined(NativeEndian));
        symbols.filter_map(move |symbol| Some((strings.get(symbol.st_name.get(NativeEndian) as usize..)?, symbol)))
    }

    /// Returns the value of a symbol that the module defines.
    pub fn definition_svma(&self, name: &CStr) -> Option<u64> {
        let (strings, symbols) = (self.table(elf::DT_STRTAB), self.table(elf::DT_SYMTAB));
        self.candidates(name)?.find_map(|index| {
            let offset = index * size_of::<Sym64<NativeEndian>>();
            let (symbol, _) = from_bytes::<Sym64<NativeEndian>>(symbols.get(offset..)?).ok()?;
            let its_name = strings.get(symbol.st_name.get(NativeEndian) as usize..)?;
            (its_name.starts_with(name.to_bytes_with_nul()) && !symbol.is_undefined(NativeEndian))
                .then(|| symbol.st_value.get(NativeEndian))
        })
    }

    /// Returns the indexes of the symbols in the name's bucket, or of all where there is only the older hash table.
    fn candidates(&self, name: &CStr) -> Option<Range<usize>> {
        let table = self.table(elf::DT_GNU_HASH);
        if table.is_empty() {
            return Some(0..word(self.table(elf::DT_HASH), 1)?);
        }
        let (bucket_count, first_hashed, buckets) = (word(table, 0)?, word(table, 1)?, 4 + 2 * word(table, 2)?);
        let first = word(table, buckets + (elf::gnu_hash(name.to_bytes()) as usize).checked_rem(bucket_count)?)?;
        let chain = buckets + bucket_count + first.checked_sub(first_hashed).filter(|_| first != 0)?;
        // The lowest bit of a hash ends its bucket.
        let last = (chain..).map_while(|index| word(table, index)).position(|hash| hash & 1 != 0)?;
        Some(first..first + last + 1)
    }
}

/// Reads a 32-bit word of a hash table.
fn word(table: &[u8], index: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*table.as_chunks().0.get(index)?) as usize)
}

/// Writes each `(address, value)`, even to a read-only page. Words that follow each other on a page cost one pair of
/// system calls. Returns false if the system forbids any write.
///
/// # Safety
/// Each address must be that of an aligned word in one of the module's [`Tables`].
pub(super) unsafe fn overwrite(module: &LoadedModule, words: impl Iterator<Item = (u64, u64)>) -> bool {
    let page_bytes = memory::page_bytes();
    let page_of = |avma: u64| avma & !(page_bytes as u64 - 1);
    let (mut words, mut is_allowed) = (words.peekable(), true);
    while let Some(&(first_avma, _)) = words.peek() {
        let mut sealed = module.segments_avma(libc::PT_GNU_RELRO).map(|avma| page_of(avma.start)..page_of(avma.end));
        let is_sealed = sealed.any(|pages| pages.contains(&first_avma));
        let mut access = if is_sealed { libc::PROT_READ } else { module.access_at(first_avma) };
        if access & libc::PROT_EXEC != 0 {
            // SAFETY: the caller has the module's tables, so it is loaded.
            access |= unsafe { module.segment_bytes(elf::PT_GNU_PROPERTY.0) }.next().map_or(0, code_guard);
        }
        // SAFETY: the page is the module's, and gets back the protection that the loader gave it.
        let protect = |access| unsafe { libc::mprotect(page_of(first_avma) as *mut _, page_bytes, access) } == 0;
        let was_writable = access & libc::PROT_WRITE != 0;
        // Without the lock, another thread of ours could make the page read-only again before the write.
        super::loader::under_loader_lock(|| {
            let is_writable = was_writable || protect(access | libc::PROT_WRITE);
            while let Some((avma, value)) = words.next_if(|&(avma, _)| page_of(avma) == page_of(first_avma)) {
                if is_writable {
                    // SAFETY: the word is aligned and writable. Other threads read the old value or the new.
                    unsafe { AtomicU64::from_ptr(avma as *mut u64) }.store(value, Ordering::Release);
                }
            }
            if is_writable && !was_writable {
                protect(access);
            }
            is_allowed &= is_writable;
        });
    }
    is_allowed
}
