//! Parses zebins, Intel's ELF images of compiled GPU kernels: their headers, symbols and relocations.
//!
//! As compiled, every kernel has a section of its own at address 0, so an `address` here is synthetic: the section's
//! index, then 32 bits of offset. In the copy that the driver relocates for debuggers, it is the GPU's address.

pub mod isa;
mod lines;
pub mod package;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym};
use object::{LittleEndian, SectionIndex};
use rustc_hash::FxHashMap;

pub use self::lines::ZebinLines;
use crate::elf::budget::Budget;

type Header = FileHeader64<LittleEndian>;

const LE: LittleEndian = LittleEndian;
const EM_INTELGT: u16 = 205;
const CODE_PREFIX: &str = ".text.";

pub struct Zebin<'a> {
    bytes: &'a [u8],
    is_relocated: bool,
    sections: SectionTable<'a, Header>,
    section_names: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ZebinKernel<'a> {
    pub name: &'a str,
    /// This is the whole section: the kernel, the functions that were compiled with it, and padding.
    pub code: &'a [u8],
    pub gpu_address: Option<u64>,
}

struct Symbol<'a> {
    name: &'a str,
    addresses: Range<u64>,
    is_function: bool,
}

impl<'a> Zebin<'a> {
    pub(crate) const ARCHITECTURE_PREFIX: &'static str = "xe";

    /// Reads only headers, since it runs in the profiled program on every module load. `bytes` may be unaligned.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = Header::parse(bytes).context("not a 64-bit ELF image")?;
        ensure!(header.is_little_endian() && header.e_machine(LE).0 == EM_INTELGT, "not a zebin");
        let sections = header.sections(LE, bytes)?;
        let section_names = sections.section(header.section_strings_index(LE, bytes)?)?.data(LE, bytes)?;
        Ok(Self { bytes, is_relocated: header.e_type(LE) == elf::ET_EXEC, sections, section_names })
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Returns a name with the major version of the graphics IP, as in `xe20`. Old compilers leave the version out.
    pub fn architecture(&self) -> String {
        const NOTE_IP_VERSION: u32 = 6;
        let version = self.note(NOTE_IP_VERSION).and_then(<[u8]>::first_chunk);
        match version.map_or(0, |&version| u32::from_le_bytes(version) >> 22) {
            0 => Self::ARCHITECTURE_PREFIX.into(),
            major => format!("{}{major}", Self::ARCHITECTURE_PREFIX),
        }
    }

    /// Finds a note. `object` cannot: the notes are aligned to 4 bytes, but the driver marks their section with 8.
    fn note(&self, wanted: u32) -> Option<&'a [u8]> {
        let mut rest = self.section(".note.intelgt.compat")?.1;
        loop {
            let (header, body) = rest.split_first_chunk::<12>()?;
            let [name_bytes, value_bytes, kind] =
                [0, 1, 2].map(|field| u32::from_le_bytes(header.as_chunks().0[field]));
            let (name, body) = body.split_at_checked((name_bytes as usize).next_multiple_of(4))?;
            if kind == wanted && name.starts_with(b"IntelGT") {
                return body.get(..value_bytes as usize);
            }
            rest = body.get((value_bytes as usize).next_multiple_of(4)..)?;
        }
    }

    pub fn has_lines(&self) -> bool {
        self.section(".debug_line").is_some_and(|(_, table)| !table.is_empty())
    }

    /// Returns whether the kernel has a buffer for `printf`. The compiler writes its YAML with one key a line.
    pub fn prints(&self, kernel: &str) -> bool {
        let text = String::from_utf8_lossy(self.section(".ze_info").map_or(&[], |(_, text)| text));
        let mut entries = text.split("\n  - name:").skip(1);
        let entry =
            entries.find(|entry| entry.lines().next().is_some_and(|name| name.trim().trim_matches('\'') == kernel));
        entry.is_some_and(|entry| entry.contains("printf_buffer"))
    }

    /// The result includes `Intel_Symbol_Table_Void_Program`, a section that holds the functions that kernels share.
    pub fn kernels(&self) -> impl Iterator<Item = ZebinKernel<'a>> {
        self.placed_kernels().map(|(_, kernel)| kernel)
    }

    fn placed_kernels(&self) -> impl Iterator<Item = (u64, ZebinKernel<'a>)> {
        let mut budget = Budget::for_input(self.section_names.len());
        // The total is limited, because overlapping sections would make a caller copy the file many times over.
        let mut unclaimed_bytes = self.bytes.len();
        self.sections.enumerate().filter_map(move |(index, section)| {
            self.name_after(section, CODE_PREFIX)?;
            let name = budget.text_at(self.section_names, section.sh_name(LE) as usize + CODE_PREFIX.len())?;
            let code = section.data(LE, self.bytes).ok().filter(|code| !code.is_empty())?;
            unclaimed_bytes = unclaimed_bytes.checked_sub(code.len())?;
            let gpu_address = self.is_relocated.then(|| section.sh_addr(LE));
            Some((gpu_address.unwrap_or(synthetic_address(index)), ZebinKernel { name, code, gpu_address }))
        })
    }

    /// Returns the symbols in the table's order, since relocations refer to them by index.
    fn symbols(&self) -> Option<Vec<Symbol<'a>>> {
        let table = self.sections.symbols(LE, self.bytes, elf::SHT_SYMTAB).ok()?;
        let names = self.sections.section(table.string_section()).ok()?.data(LE, self.bytes).ok()?;
        let mut budget = Budget::for_input(names.len());
        let kernels: FxHashMap<_, _> = self.placed_kernels().map(|(address, kernel)| (kernel.name, address)).collect();
        let is_code = |&index: &SectionIndex| {
            self.sections.section(index).is_ok_and(|section| self.name_after(section, CODE_PREFIX).is_some())
        };
        let symbols = table.enumerate().map(|(index, symbol)| {
            let name = budget.text_at(names, symbol.st_name(LE) as usize).unwrap_or_default();
            let code_section = table.symbol_section(LE, symbol, index).ok().flatten().filter(is_code);
            // DWARF refers to code through symbols that lie in a debug section but are named after the code's section.
            let named_section = || kernels.get(name.strip_prefix(CODE_PREFIX)?).copied();
            let base = code_section.map(synthetic_address).or_else(named_section).filter(|_| !self.is_relocated);
            let start = base.unwrap_or(0).wrapping_add(symbol.st_value(LE));
            let is_function = code_section.is_some() && symbol.st_type() == elf::STT_FUNC;
            Symbol { name, addresses: start..start.saturating_add(symbol.st_size(LE)), is_function }
        });
        Some(symbols.collect())
    }

    /// Returns a section's relocated bytes, or no bytes if it is absent.
    fn relocated(&self, name: &str, symbols: &[Symbol]) -> Vec<u8> {
        let Some((index, data)) = self.section(name) else { return Vec::new() };
        let mut data = data.to_vec();
        let mut tables = self.sections.iter().filter(|section| !self.is_relocated && section.info_link(LE) == index);
        let table = tables.find_map(|section| section.rela(LE, self.bytes).ok()?);
        for entry in table.map_or(&[][..], |(entries, _)| entries) {
            relocate(&mut data, entry, symbols);
        }
        data
    }

    fn section(&self, name: &str) -> Option<(SectionIndex, &'a [u8])> {
        let is_named = |section| self.name_after(section, name).is_some_and(|rest| rest.first() == Some(&0));
        let (index, section) = self.sections.enumerate().find(|&(_, section)| is_named(section))?;
        Some((index, section.data(LE, self.bytes).ok()?))
    }

    /// If the section's name starts with the prefix, returns the rest of the name table after that prefix.
    fn name_after(&self, section: &SectionHeader64<LittleEndian>, prefix: &str) -> Option<&'a [u8]> {
        self.section_names.get(section.sh_name(LE) as usize..)?.strip_prefix(prefix.as_bytes())
    }
}

fn synthetic_address(section: SectionIndex) -> u64 {
    (section.0 as u64) << 32
}

fn relocate(data: &mut [u8], entry: &elf::Rela64<LittleEndian>, symbols: &[Symbol]) -> Option<()> {
    const R_ZE_SYM_ADDR: u32 = 1;
    const R_ZE_SYM_ADDR_32: u32 = 2;
    const R_ZE_SYM_ADDR_32_HI: u32 = 3;
    let symbol = symbols.get(entry.r_sym(LE, false) as usize)?;
    let value = symbol.addresses.start.wrapping_add_signed(entry.r_addend(LE)).to_le_bytes();
    let value = match entry.r_type(LE, false).0 {
        R_ZE_SYM_ADDR => &value[..],
        R_ZE_SYM_ADDR_32 => &value[..4],
        R_ZE_SYM_ADDR_32_HI => &value[4..],
        _ => return None,
    };
    data.get_mut(usize::try_from(entry.r_offset(LE)).ok()?..)?.get_mut(..value.len())?.copy_from_slice(value);
    Some(())
}
