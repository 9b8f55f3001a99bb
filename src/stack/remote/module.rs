//! A module of another process, as its program headers describe it.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use format::records::{Module, ModuleIdentity};
use guest::arch::frames::ENTRY_CODE_BYTES;
use guest::mappings::Mapping;
use object::read::elf::ProgramHeader;
use object::{NativeEndian, elf, pod};

use super::ProcessMemory;
use super::function_index::FunctionIndex;
use crate::modules::HASHED_TABLE_BYTES;
use crate::witness::build_id_in;

/// The program headers and the notes lie within this many bytes of a module's start.
const HEAD_BYTES: usize = 4096;
/// The loader's entry makes its calls within this many bytes.
const LOADER_ENTRY_BYTES: u64 = 160;
/// A longer chain in a table of symbols is taken for damage.
const MAX_CHAIN: u64 = 1024;

pub struct RemoteModule {
    pub description: Module,
    /// Modules of any processes have the same key only if they have the same code.
    pub(super) key: u64,
    pub bias: u64,
    pub extent_avma: Range<u64>,
    pub(super) code_avma: Vec<Range<u64>>,
    /// Where `.eh_frame_hdr` is.
    pub(super) index_avma: Option<u64>,
    entry_avma: u64,
    /// These bytes at this address tell the module from one that takes its place.
    pub(super) witness: (u64, [u8; 16]),
    dynamic_avma: Option<Range<u64>>,
    /// The addresses of each segment that is in the file, and its offset there.
    segments: Vec<(Range<u64>, u64)>,
    /// It is open only where the process's memory may not be read.
    file: Option<File>,
}

impl RemoteModule {
    /// `first` maps the start of the file.
    pub(super) fn read(first: &Mapping, memory: ProcessMemory, program: Option<&Path>) -> Option<Self> {
        let (mut head, mut file) = (vec![0; HEAD_BYTES], None);
        if memory.read_prefix(first.avma.start, &mut head).is_err() {
            let path = first.path.as_deref()?;
            file.insert(open(path, Some(path) == program, memory)?).read_at(&mut head, 0).ok()?;
        }
        let (header, _) = pod::from_bytes::<elf::FileHeader64<NativeEndian>>(&head).ok()?;
        head.starts_with(b"\x7fELF\x02").then_some(())?;
        let table = head.get(header.e_phoff.get(NativeEndian) as usize..)?;
        let count = header.e_phnum.get(NativeEndian).into();
        let (headers, _) = pod::slice_from_bytes::<elf::ProgramHeader64<NativeEndian>>(table, count).ok()?;
        let of_kind = |kind| headers.iter().filter(move |it| it.p_type(NativeEndian) == kind);
        let lowest = of_kind(elf::PT_LOAD).next()?;
        let bias =
            first.avma.start.wrapping_sub(lowest.p_vaddr(NativeEndian).wrapping_sub(lowest.p_offset(NativeEndian)));
        let avma_of = |it: &elf::ProgramHeader64<NativeEndian>| {
            let start = bias.wrapping_add(it.p_vaddr(NativeEndian));
            start..start.saturating_add(it.p_memsz(NativeEndian))
        };
        let path = first.path.as_deref().unwrap_or(Path::new(Module::VDSO));
        let mut module = Self {
            description: Module {
                path: path.as_os_str().as_bytes().into(),
                identity: ModuleIdentity::Unknown,
                is_program: Some(path) == program,
            },
            key: 0,
            bias,
            extent_avma: first.avma.start..of_kind(elf::PT_LOAD).map(|it| avma_of(it).end).max()?,
            code_avma: of_kind(elf::PT_LOAD)
                .filter(|it| it.p_flags(NativeEndian) & elf::PF_X == elf::PF_X)
                .map(avma_of)
                .collect(),
            index_avma: None,
            entry_avma: bias.wrapping_add(header.e_entry.get(NativeEndian)),
            // Without a build id, the place of the section headers differs the most between files.
            witness: (first.avma.start + 32, *head[32..].first_chunk()?),
            dynamic_avma: of_kind(elf::PT_DYNAMIC).next().map(avma_of),
            segments: of_kind(elf::PT_LOAD)
                .filter(|it| it.p_filesz(NativeEndian) > 0)
                .map(|it| (avma_of(it), it.p_offset(NativeEndian)))
                .collect(),
            file,
        };
        module.identify(of_kind(elf::PT_NOTE).map(avma_of), of_kind(elf::PT_GNU_EH_FRAME).next().map(avma_of), memory);
        // Where nothing tells one build from another, what is learnt serves this process alone.
        let owner = (module.description.identity == ModuleIdentity::Unknown).then_some(memory.tid);
        module.key = BuildHasherDefault::<DefaultHasher>::new().hash_one((&module.description, &head[..1024], owner));
        Some(module)
    }

    fn identify(&mut self, notes: impl Iterator<Item = Range<u64>>, index: Option<Range<u64>>, memory: ProcessMemory) {
        self.index_avma = index.as_ref().map(|index| index.start);
        for note in notes {
            let bytes = self.copy(note.clone(), HEAD_BYTES, memory);
            if let Some(id) = build_id_in(&bytes) {
                // An id may be as short as eight bytes, so these are counted from its end.
                let end = id.as_ptr_range().end.addr() - bytes.as_ptr().addr();
                self.witness = bytes[..end].last_chunk().map_or(self.witness, |&it| (note.start + end as u64 - 16, it));
                return self.description.identity = ModuleIdentity::BuildId(id.into());
            }
        }
        if let Some(index) = index {
            let (svma, table) = (index.start.wrapping_sub(self.bias), self.copy(index, HASHED_TABLE_BYTES, memory));
            let (bytes, hash) = (table.len() as u64, xxhash_rust::xxh3::xxh3_64(&table));
            self.description.identity = ModuleIdentity::FunctionTable { svma, bytes, hash };
        }
    }

    fn copy(&self, avma: Range<u64>, max_bytes: usize, memory: ProcessMemory) -> Vec<u8> {
        let mut bytes = vec![0; (avma.end - avma.start).min(max_bytes as u64) as usize];
        let length = self.read_constant(avma.start, &mut bytes, memory);
        bytes.truncate(length);
        bytes
    }

    /// Reads code or tables, which are the same in the file and in memory. Returns how many bytes there are.
    pub fn read_constant(&self, avma: u64, buffer: &mut [u8], memory: ProcessMemory) -> usize {
        let Some(file) = &self.file else { return memory.read_prefix(avma, buffer).unwrap_or(0) };
        self.file_offset(avma).and_then(|offset| file.read_at(buffer, offset).ok()).unwrap_or(0)
    }

    /// Like [`Self::read_constant`], but returns `None` if the module has gone, or may not be read any more.
    pub(super) fn read_in_place(&self, avma: u64, buffer: &mut [u8], memory: ProcessMemory) -> Option<usize> {
        if self.file.is_some() {
            return Some(self.read_constant(avma, buffer, memory));
        }
        let mut found = [0; 16];
        let length = memory.read_parts(&mut [(self.witness.0, &mut found), (avma, buffer)]).checked_sub(found.len());
        length.filter(|_| found == self.witness.1)
    }

    /// Returns `None` if the process has gone. The index is empty if the file has gone, or has no table.
    pub(super) fn index_functions(&self, memory: ProcessMemory) -> Option<FunctionIndex> {
        let path = Path::new(OsStr::from_bytes(&self.description.path));
        let is_the_same = |file: &File| {
            let (mut found, offset) = ([0; 16], self.file_offset(self.witness.0));
            offset.is_some_and(|offset| file.read_exact_at(&mut found, offset).is_ok()) && found == self.witness.1
        };
        match open(path, self.description.is_program, memory).filter(is_the_same) {
            Some(file) => Some(FunctionIndex::read(file).unwrap_or_default()),
            None => self.read_in_place(self.extent_avma.start, &mut [], memory).map(|_| FunctionIndex::default()),
        }
    }

    /// Whether the loader has come to the last segment. Until then, other bytes of the file lie in the place of the data.
    pub(super) fn is_mapped_whole(&self, all: &[Mapping]) -> bool {
        let Some((last, offset)) = self.segments.last() else { return false };
        let Some(mapping) = all.iter().find(|mapping| mapping.avma.contains(&last.start)) else { return false };
        mapping.path.as_ref().is_none_or(|path| path.as_os_str().as_bytes() != self.description.path)
            || mapping.file_offset + (last.start - mapping.avma.start) == *offset
    }

    /// A segment is mapped from the start of its page, so the bytes just before it are the file's too.
    fn file_offset(&self, avma: u64) -> Option<u64> {
        let (segment, offset) = self.segments.iter().rfind(|(segment, _)| segment.start & !0xfff <= avma)?;
        Some(offset.wrapping_add(avma.wrapping_sub(segment.start)))
    }

    pub(super) fn place(&self, avma: u64) -> (u64, u64) {
        (self.key, avma.wrapping_sub(self.bias))
    }

    /// The loader's entry has no unwind table, nor has the program's with older C libraries.
    pub(super) fn is_entry(&self, avma: u64) -> bool {
        let offset = avma.wrapping_sub(self.entry_avma);
        (self.description.is_program && offset < ENTRY_CODE_BYTES)
            || (self.file_name().starts_with("ld-") && offset < LOADER_ENTRY_BYTES)
    }

    pub(super) fn has_code_at(&self, avma: u64) -> bool {
        self.code_avma.iter().any(|code| code.contains(&avma))
    }

    /// Returns where the function at an address starts, as the unwind tables have it.
    pub fn function_avma(&self, avma: u64, memory: ProcessMemory) -> Option<u64> {
        struct Tables<'a>(&'a RemoteModule, ProcessMemory);
        impl crate::unwind::Memory for Tables<'_> {
            fn word(&mut self, avma: u64) -> Option<u64> {
                let mut word = [0; 8];
                (self.0.read_constant(avma, &mut word, self.1) == word.len()).then(|| u64::from_ne_bytes(word))
            }
        }
        crate::unwind::locate_function(avma, self.index_avma?, &mut Tables(self, memory)).map(|(start, _)| start)
    }

    pub fn file_name(&self) -> &str {
        Path::new(OsStr::from_bytes(&self.description.path)).file_name().and_then(OsStr::to_str).unwrap_or_default()
    }

    /// Returns the address of a symbol that the module exports.
    pub fn symbol_avma(&self, name: &str, memory: ProcessMemory) -> Option<u64> {
        let dynamic = self.copy(self.dynamic_avma.clone()?, HEAD_BYTES, memory);
        let entries = dynamic.as_chunks::<8>().0.as_chunks::<2>().0.iter().map(|entry| entry.map(u64::from_ne_bytes));
        let table_avma = |tag: u64| {
            let [_, value] = entries.clone().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?;
            // Only glibc relocates these addresses.
            Some(if self.extent_avma.contains(&value) { value } else { value.wrapping_add(self.bias) })
        };
        const DT_STRTAB: u64 = 5;
        const DT_SYMTAB: u64 = 6;
        const DT_GNU_HASH: u64 = 0x6fff_fef5;
        let (strings, symbols, hashes) = (table_avma(DT_STRTAB)?, table_avma(DT_SYMTAB)?, table_avma(DT_GNU_HASH)?);
        let half = |table: u64, index: u64| Some(memory.words::<1>(table.checked_add(4 * index)?)?[0] & 0xffff_ffff);
        let (bucket_count, first_symbol, filter_words) = (half(hashes, 0)?, half(hashes, 1)?, half(hashes, 2)?);
        let (buckets, hash) = (hashes + 16 + 8 * filter_words, u64::from(elf::gnu_hash(name.as_bytes())));
        let first = half(buckets, hash.checked_rem(bucket_count)?)?;
        for index in first..first + MAX_CHAIN {
            let link = half(buckets + 4 * bucket_count, index.checked_sub(first_symbol)?)?;
            if link | 1 == hash | 1 {
                let [name_and_section, svma] = memory.words(symbols.checked_add(24 * index)?)?;
                let found = memory.bytes(strings.checked_add(name_and_section & 0xffff_ffff)?, name.len() + 1)?;
                if found.strip_suffix(b"\0") == Some(name.as_bytes()) && name_and_section >> 48 != 0 {
                    return Some(svma.wrapping_add(self.bias));
                }
            }
            (link & 1 == 0).then_some(())?;
        }
        None
    }
}

/// Opens a file as the process sees it. Its program can be opened even after it has been deleted.
fn open(path: &Path, is_program: bool, memory: ProcessMemory) -> Option<File> {
    let process = Path::new("/proc").join(memory.tid.to_string());
    let path = if is_program { process.join("exe") } else { process.join("root").join(path.strip_prefix("/").ok()?) };
    format::regular_file::open(&path).ok()
}
