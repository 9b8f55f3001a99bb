//! Which module, or which generated code, is at an address of a process.

use std::ops::Range;
use std::path::PathBuf;

use guest::mappings::{self, Mapping};

use super::{ProcessMemory, RemoteModule};

const MAX_VDSO_BYTES: u64 = 128 << 10;
const MAX_MAPPINGS_BEFORE_CODE: usize = 8;

/// The modules of one program in one process. After `exec`, use a new one.
pub struct AddressSpace {
    pub memory: ProcessMemory,
    /// A module keeps its place in this list until one is unloaded.
    pub modules: Vec<RemoteModule>,
    /// It changes whenever a module has been unloaded.
    pub unload_count: u64,
    /// Each module's extent and index, in order of address.
    extents: Vec<(Range<u64>, usize)>,
    /// All that was executable at the last refresh, generated code too.
    code_avma: Vec<Range<u64>>,
    program: Option<PathBuf>,
}

impl AddressSpace {
    /// It knows no modules until it is refreshed.
    pub fn new(memory: ProcessMemory) -> Self {
        let program = std::fs::read_link(format!("/proc/{}/exe", memory.tid)).ok();
        let program = program.and_then(|path| mappings::file_path(path.as_os_str().as_encoded_bytes()));
        Self { memory, modules: Vec::new(), unload_count: 0, extents: Vec::new(), code_avma: Vec::new(), program }
    }

    /// Reads the list of mappings, which takes a millisecond in a large program. Returns whether any module is new.
    pub fn refresh(&mut self) -> bool {
        let all = mappings::parse(&std::fs::read(format!("/proc/{}/maps", self.memory.tid)).unwrap_or_default());
        if all.is_empty() {
            return false;
        }
        self.forget_unloaded(&all);
        let count = self.modules.len();
        self.code_avma.clear();
        for (index, code) in all.iter().enumerate().filter(|(_, mapping)| mapping.executable) {
            if self.module_at(code.avma.start).is_none()
                && let Some(module) = self.read_module(code, &all[..=index])
            {
                // Its code stays unknown too, so that the first stack in it asks for another refresh.
                if !module.is_mapped_whole(&all) {
                    continue;
                }
                let place = self.extents.partition_point(|(extent, _)| extent.start < module.extent_avma.start);
                self.extents.insert(place, (module.extent_avma.clone(), self.modules.len()));
                self.modules.push(module);
            }
            self.code_avma.push(code.avma.clone());
        }
        self.modules.len() > count
    }

    fn forget_unloaded(&mut self, all: &[Mapping]) {
        let (count, memory) = (self.modules.len(), self.memory);
        let are_all_in_place = are_in_place(&self.modules, memory);
        self.modules.retain(|module| {
            let first = all.binary_search_by_key(&module.extent_avma.start, |mapping| mapping.avma.start);
            let has_its_path = |path: &PathBuf| path.as_os_str().as_encoded_bytes() == module.description.path;
            first.is_ok_and(|first| all[first].path.as_ref().is_none_or(has_its_path))
                && (are_all_in_place || are_in_place([module], memory))
        });
        if self.modules.len() < count {
            self.unload_count += 1;
            self.extents = self.modules.iter().map(|module| module.extent_avma.clone()).zip(0..).collect();
            self.extents.sort_unstable_by_key(|(extent, _)| extent.start);
        }
    }

    /// `so_far` ends with the mapping of the code.
    fn read_module(&self, code: &Mapping, so_far: &[Mapping]) -> Option<RemoteModule> {
        if code.path.is_none() {
            let may_be_vdso = code.avma.end - code.avma.start <= MAX_VDSO_BYTES;
            return may_be_vdso.then(|| RemoteModule::read(code, self.memory, None))?;
        }
        // Several segments may begin in the file's first page, so each is tried, the lowest first.
        let near = &so_far[so_far.len().saturating_sub(MAX_MAPPINGS_BEFORE_CODE)..];
        let firsts = near.iter().filter(|it| it.path == code.path && it.file_offset == 0);
        let mut modules = firsts.filter_map(|first| RemoteModule::read(first, self.memory, self.program.as_deref()));
        modules.find(|module| module.code_avma.iter().any(|it| code.avma.contains(&it.start)))
    }

    /// Returns the index of the module that holds the address.
    pub fn module_at(&self, avma: u64) -> Option<usize> {
        let after = self.extents.partition_point(|(extent, _)| extent.start <= avma);
        self.extents[..after].last().filter(|(extent, _)| avma < extent.end).map(|&(_, index)| index)
    }

    /// Whether the address was executable at the last refresh.
    pub fn is_code(&self, avma: u64) -> bool {
        let after = self.code_avma.partition_point(|code| code.start <= avma);
        self.code_avma[..after].last().is_some_and(|code| avma < code.end)
    }

    /// Whether no other module has taken the place of any with these indexes.
    pub(super) fn still_has(&self, modules: impl Iterator<Item = usize>) -> bool {
        let mut distinct = Vec::with_capacity(16);
        for index in modules {
            distinct.extend((!distinct.contains(&index)).then_some(index));
        }
        are_in_place(distinct.into_iter().map(|index| &self.modules[index]), self.memory)
    }
}

/// It is true where memory may not be read at all.
fn are_in_place<'a>(modules: impl IntoIterator<Item = &'a RemoteModule>, memory: ProcessMemory) -> bool {
    let expected = Vec::from_iter(modules.into_iter().map(|module| module.witness));
    let mut found = Vec::from_iter(expected.iter().map(|&(avma, _)| (avma, [0; 16])));
    let mut parts = Vec::from_iter(found.iter_mut().map(|(avma, bytes)| (*avma, &mut bytes[..])));
    match memory.try_read_parts(&mut parts) {
        Err(error) if error.raw_os_error() != Some(libc::EFAULT) => true,
        _ => found == expected,
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use object::{Object, ObjectSegment};

    use super::*;

    #[test]
    fn a_library_is_not_read_while_the_loader_is_halfway_through_mapping_it() {
        let path = std::env::current_exe().unwrap();
        let (file, bytes) = (std::fs::File::open(&path).unwrap(), std::fs::read(&path).unwrap());
        let elf = object::File::parse(&*bytes).unwrap();
        let map = |avma: u64, length: u64, access, flags, offset: u64| {
            // SAFETY: it maps only into new memory, or over what it has mapped itself.
            unsafe {
                libc::mmap(avma as _, length as _, access, libc::MAP_PRIVATE | flags, file.as_raw_fd(), offset as _)
                    as u64
            }
        };
        let span = elf.segments().map(|segment| segment.address() + segment.size()).max().unwrap();
        let start_avma = map(0, span, libc::PROT_READ, 0, 0);
        let mut space = AddressSpace::new(ProcessMemory { tid: std::process::id() });
        let (mut known, code_avma) = (Vec::new(), start_avma + elf.entry());
        for segment in elf.segments() {
            let (svma, (offset, length)) = (segment.address(), segment.file_range());
            let is_code = (svma..svma + length).contains(&elf.entry());
            let (access, lead) = (libc::PROT_READ | if is_code { libc::PROT_EXEC } else { 0 }, svma % 4096);
            map(start_avma + svma - lead, length + lead, access, libc::MAP_FIXED, offset - lead);
            space.refresh();
            known.push((space.module_at(code_avma).is_some(), space.is_code(code_avma)));
        }
        assert_eq!(known.pop(), Some((true, true)));
        assert!(!known.is_empty() && known.iter().all(|&known| known == (false, false)), "{known:?}");
    }
}
