//! Reads the functions, lines and inlined calls of the kernels in a zebin.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Zebin;
use crate::elf::dwarf::{self, ImageDwarf};
use format::symbols::{Instruction, Scope};

/// This symbol marks the end of each kernel's prologue. Old compilers make it a function that covers the rest.
const ENTRY_SYMBOL: &str = "_entry";

pub struct ZebinLines {
    /// The ranges exclude the kernels' padding.
    kernels: FxHashMap<String, Range<u64>>,
    /// Lists the functions that were not inlined, sorted by address. Each lies inside the range of a kernel.
    callees: Vec<(Range<u64>, String)>,
    dwarf: Option<ImageDwarf>,
}

impl ZebinLines {
    pub fn of(zebin: &Zebin) -> Self {
        let sections = zebin.placed_kernels().map(|(address, kernel)| {
            (kernel.name.to_owned(), address..address.saturating_add(kernel.code.len() as u64))
        });
        let (mut kernels, mut callees): (FxHashMap<_, _>, _) = (sections.collect(), Vec::new());
        let symbols = zebin.symbols().unwrap_or_default();
        for symbol in symbols.iter().filter(|symbol| symbol.is_function && !symbol.addresses.is_empty()) {
            match kernels.get_mut(symbol.name) {
                Some(kernel) if kernel.start == symbol.addresses.start => {
                    kernel.end = kernel.end.min(symbol.addresses.end);
                }
                _ if symbol.name == ENTRY_SYMBOL => {}
                _ => callees.push((symbol.addresses.clone(), symbol.name.to_owned())),
            }
        }
        callees.sort_by_key(|(addresses, _)| addresses.start);
        let dwarf = zebin.has_lines().then(|| dwarf::of_sections(|name| zebin.relocated(name, &symbols))).flatten();
        Self { kernels, callees, dwarf }
    }

    /// Resolves an offset in the kernel's section. Inside a function that the kernel calls, that is the first scope.
    pub fn instruction(&self, kernel: &str, offset: u64) -> Instruction {
        let bare = || (vec![Scope { symbol: kernel.into(), line: None }], false);
        let (scopes, line_is_guessed) = self.scopes(kernel, offset).unwrap_or_else(bare);
        Instruction { scopes, line_is_guessed, offset, ..Instruction::default() }
    }

    /// Returns the path of the file in which the kernel itself was written.
    pub fn file_of(&self, kernel: &str) -> Option<String> {
        let addresses = self.kernels.get(kernel)?;
        let mut rows = self.dwarf.as_ref()?.find_location_range(addresses.start, addresses.end).ok()?;
        let (first_address, _, _) = rows.find(|(_, _, location)| dwarf::has_line(location))?;
        let (scopes, _) = self.scopes(kernel, first_address.saturating_sub(addresses.start))?;
        Some(scopes.into_iter().next()?.line?.0)
    }

    /// Returns the scopes, and whether their line is a guess.
    fn scopes(&self, kernel: &str, offset: u64) -> Option<(Vec<Scope>, bool)> {
        let addresses = self.kernels.get(kernel)?;
        let address = addresses.start.checked_add(offset).filter(|address| addresses.contains(address))?;
        let before = &self.callees[..self.callees.partition_point(|(callee, _)| callee.start <= address)];
        let (start, symbol) = match before.last().filter(|(callee, _)| callee.contains(&address)) {
            Some((callee, symbol)) => (callee.start, &**symbol),
            None => (addresses.start, kernel),
        };
        let dwarf = self.dwarf.as_ref();
        let frames = |address| dwarf?.find_frames(address).skip_all_loads().ok();
        let (line_address, line_is_guessed) =
            dwarf.and_then(|dwarf| dwarf::nearest_line(dwarf, start, address)).unwrap_or((address, false));

        // A subroutine shares its caller's registers and has no symbol, so only DWARF tells it from the code around it.
        let outermost = |address| dwarf::scopes(frames(address), None).into_iter().next().map(|scope| scope.symbol);
        let subroutine = outermost(line_address).filter(|name| !name.is_empty());
        let subroutine = subroutine.filter(|name| outermost(start).is_some_and(|holder| holder != *name));
        Some((dwarf::scopes(frames(line_address), Some(subroutine.as_deref().unwrap_or(symbol))), line_is_guessed))
    }
}
