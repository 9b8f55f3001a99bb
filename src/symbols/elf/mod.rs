//! Reads what host and device binaries have in common: ELF, its function symbols, DWARF and CPU instructions.

pub(crate) mod budget;
pub(crate) mod cpu;
pub(crate) mod dwarf;

use std::io;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, SymbolKind};

use self::budget::Budget;
use format::regular_file;

pub fn map_file(path: &Path) -> io::Result<Mmap> {
    let file = regular_file::open(path)?;
    // SAFETY: binaries are replaced, not edited in place; the dynamic loader relies on the same.
    unsafe { Mmap::map(&file) }
}

pub struct Function {
    pub svma: Range<u64>,
    pub name: String,
}

pub struct Functions(Vec<Function>);

impl Functions {
    pub fn of(elf: &object::File) -> Self {
        let mut budget = Budget::for_input(name_bytes(elf));
        let mut functions: Vec<_> = (elf.symbols().chain(elf.dynamic_symbols()))
            .filter(is_function)
            .map_while(|symbol| {
                let name = symbol.name_bytes().ok()?;
                budget.spend(name.len()).map(|()| (symbol, name))
            })
            .filter_map(|(symbol, name)| {
                let start = symbol_svma(elf, &symbol);
                let unversioned = name.split(|&byte| byte == b'@').next()?;
                let name = String::from_utf8_lossy(unversioned).into_owned();
                Some(Function { svma: start..start.checked_add(symbol.size())?, name })
            })
            .collect();
        // Of several names for one function, the shortest is usually the public one.
        functions
            .sort_unstable_by(|a, b| (a.svma.start, a.name.len(), &a.name).cmp(&(b.svma.start, b.name.len(), &b.name)));
        functions.dedup_by_key(|function| function.svma.start);
        Self(functions)
    }

    /// Never falls back to the nearest symbol, because in a stripped library that would be a wrong name.
    pub fn containing(&self, svma: u64) -> Option<&Function> {
        let after = self.0.partition_point(|function| function.svma.start <= svma);
        self.0[..after].last().filter(|function| function.svma.contains(&svma))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Function> {
        self.0.iter()
    }
}

pub(crate) fn is_function(symbol: &object::Symbol) -> bool {
    symbol.kind() == SymbolKind::Text && symbol.section_index().is_some() && symbol.size() > 0
}

/// Returns the size of the tables that hold the symbols' names.
pub(crate) fn name_bytes(elf: &object::File) -> usize {
    [".strtab", ".dynstr"].into_iter().filter_map(|name| Some(elf.section_by_name(name)?.data().ok()?.len())).sum()
}

/// Returns a symbol's address. In a JIT image, a relocatable file, the value counts from the section's address.
pub(crate) fn symbol_svma(elf: &object::File, symbol: &object::Symbol) -> u64 {
    let section = symbol.section_index().filter(|_| elf.kind() == ObjectKind::Relocatable);
    let base = section.and_then(|index| elf.section_by_index(index).ok()).map_or(0, |section| section.address());
    base.wrapping_add(symbol.address())
}

/// Returns the loaded bytes from `svma` to the end of their section.
pub(crate) fn bytes_at<'a>(elf: &object::File<'a>, svma: u64) -> Option<&'a [u8]> {
    elf.sections().filter(|section| section.address() != 0).find_map(|section| {
        let offset = usize::try_from(svma.checked_sub(section.address())?).ok()?;
        section.data().ok()?.get(offset..).filter(|bytes| !bytes.is_empty())
    })
}

/// Returns the kernel's name if this is the wrapper in which PoCL runs one work-group of it.
pub fn pocl_kernel_name(function: &str) -> Option<&str> {
    function.strip_prefix("_pocl_kernel_")?.strip_suffix("_workgroup")
}
