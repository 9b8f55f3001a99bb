//! Reads the function symbols of a host binary. PyTorch has 70 MB of names, so each name is read only on demand.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use memmap2::{Mmap, UncheckedAdvice};
use object::{Object, ObjectSymbol, ObjectSymbolTable, SymbolIndex};
use rustc_hash::FxHashMap;

use crate::elf::budget::Budget;
use crate::elf::{self, Function, is_function, symbol_svma};

/// The kernel maps many pages around each one that is touched, so the pages are released after this many uses.
const USES_BETWEEN_RELEASES: u32 = 16;

/// A mapped binary that is read at scattered offsets, and of which little stays resident.
pub struct SparselyRead {
    file: Mmap,
    uses: Cell<u32>,
}

impl SparselyRead {
    pub fn new(file: Mmap) -> Self {
        let this = Self { file, uses: Cell::new(0) };
        this.release();
        this
    }

    pub fn elf(&self) -> Option<object::File<'_>> {
        self.uses.set((self.uses.get() + 1) % USES_BETWEEN_RELEASES);
        if self.uses.get() == 0 {
            self.release();
        }
        object::File::parse(&*self.file).ok()
    }

    fn release(&self) {
        // SAFETY: the mapping is of a file and is never written, so a page that is touched again has the same bytes.
        let _ = unsafe { self.file.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

struct Symbol {
    svma: Range<u64>,
    index: u32,
    is_dynamic: bool,
}

pub struct HostFunctions {
    file: SparselyRead,
    symbols: Vec<Symbol>,
    /// Caches the end and the chosen name of the function at each start address.
    named: RefCell<FxHashMap<u64, Option<(u64, String)>>>,
    budget: RefCell<Budget>,
}

impl HostFunctions {
    pub fn of(file: Mmap) -> Self {
        let (mut symbols, mut name_bytes) = (Vec::new(), 0);
        if let Ok(elf) = object::File::parse(&*file) {
            name_bytes = elf::name_bytes(&elf);
            let all = elf.symbols().map(|it| (it, false)).chain(elf.dynamic_symbols().map(|it| (it, true)));
            symbols.extend(all.filter(|(symbol, _)| is_function(symbol)).filter_map(|(symbol, is_dynamic)| {
                let (start, index) = (symbol_svma(&elf, &symbol), symbol.index().0.try_into().ok()?);
                Some(Symbol { svma: start..start.checked_add(symbol.size())?, index, is_dynamic })
            }));
        }
        watchdog::add_binary(name_bytes as u64);
        symbols.sort_unstable_by_key(|symbol| symbol.svma.start);
        let (named, budget) = (RefCell::default(), Budget::for_input(name_bytes).into());
        Self { file: SparselyRead::new(file), symbols, named, budget }
    }

    /// Never falls back to the nearest symbol, because in a stripped library that would be a wrong name.
    pub fn containing(&self, svma: u64) -> Option<Function> {
        let begun = &self.symbols[..self.symbols.partition_point(|symbol| symbol.svma.start <= svma)];
        let start = begun.last()?.svma.start;
        let aliases = &begun[begun.partition_point(|symbol| symbol.svma.start < start)..];
        let mut named = self.named.borrow_mut();
        let (end, name) = named.entry(start).or_insert_with(|| self.choose(aliases)).as_ref()?;
        (svma < *end).then(|| Function { svma: start..*end, name: name.clone() })
    }

    /// Returns the end and the name of the alias with the shortest name, which is usually the public one.
    fn choose(&self, aliases: &[Symbol]) -> Option<(u64, String)> {
        let (elf, mut budget) = (self.file.elf()?, self.budget.borrow_mut());
        let (full, dynamic) = (elf.symbol_table(), elf.dynamic_symbol_table());
        let names = aliases.iter().map_while(|alias| {
            budget.spend(0)?;
            let table = if alias.is_dynamic { &dynamic } else { &full };
            let name = table.as_ref()?.symbol_by_index(SymbolIndex(alias.index as usize)).ok()?.name_bytes().ok()?;
            budget.spend(name.len())?;
            Some((name.split(|&byte| byte == b'@').next()?, alias.svma.end))
        });
        let (name, end) = names.min_by_key(|&(name, _)| (name.len(), name))?;
        Some((end, String::from_utf8_lossy(name).into_owned()))
    }
}
