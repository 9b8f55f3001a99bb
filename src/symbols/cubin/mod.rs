//! Parses cubins, NVIDIA's ELF images of compiled kernels: their headers, functions and relocations.
//!
//! In a cubin every function has a section of its own at address 0, so an `address` here is synthetic: the section's
//! index, then 32 bits of offset.

mod lines;
pub mod nvdisasm;

use anyhow::{Context, Result, ensure};
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian, SectionIndex, SymbolIndex};

pub use self::lines::CubinLines;
use crate::elf::budget::Budget;

type Header = FileHeader64<LittleEndian>;

const LE: LittleEndian = LittleEndian;

pub struct Cubin<'a> {
    bytes: &'a [u8],
    header: &'a Header,
    sections: SectionTable<'a, Header>,
    section_names: &'a [u8],
    symbols: SymbolTable<'a, Header>,
    symbol_names: &'a [u8],
}

impl<'a> Cubin<'a> {
    /// Reads only headers, since it runs in the profiled program on every module load. `bytes` may
    /// be unaligned.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = Header::parse(bytes).context("not a 64-bit ELF image")?;
        ensure!(header.is_little_endian() && header.e_machine(LE) == elf::EM_CUDA, "not a cubin");
        let sections = header.sections(LE, bytes)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB)?;
        let data = |index| sections.section(index).and_then(|section| section.data(LE, bytes));
        let section_names = data(header.section_strings_index(LE, bytes)?)?;
        let symbol_names = data(symbols.string_section()).unwrap_or_default();
        Ok(Self { bytes, header, sections, section_names, symbols, symbol_names })
    }

    /// Returns the architecture as nvdisasm's raw mode takes it: `SM90a`, `SM100`.
    pub fn architecture(&self) -> String {
        let flags = self.header.e_flags(LE).0;
        let (number, is_specific) = match self.header.e_ident().abi_version {
            ..8 => (flags & 0xff, flags & 0x800 != 0),
            // CUDA 12.8 sets a flag, and CUDA 13 moved it to an attribute.
            8.. => (flags >> 8 & 0xff, flags & 0x8 != 0 || self.has_specific_attribute()),
        };
        format!("SM{number}{}", if is_specific { "a" } else { "" })
    }

    fn has_specific_attribute(&self) -> bool {
        const FORMAT_SIZED: u8 = 4;
        const ACCELERATOR_TARGET: u8 = 9;
        let mut rest = self.section(".nv.compat").map_or(&[][..], |(_, data)| data);
        while let Some((&[format, attribute, low, high], after)) = rest.split_first_chunk() {
            if attribute == ACCELERATOR_TARGET {
                return low != 0;
            }
            let payload_bytes = if format == FORMAT_SIZED { u16::from_le_bytes([low, high]) } else { 0 };
            rest = after.get(payload_bytes.into()..).unwrap_or_default();
        }
        false
    }

    /// Returns every function's name and code. A kernel's code includes its `$kernel$callee` functions, since CUPTI
    /// counts their offsets from the kernel.
    pub fn functions(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.placed_functions().map(|(name, _, code)| (name, code))
    }

    fn placed_functions(&self) -> impl Iterator<Item = (&'a str, u64, &'a [u8])> {
        let mut budget = Budget::for_input(self.bytes.len());
        let symbols = self.symbols.enumerate().filter(|(_, symbol)| symbol.st_type() == elf::STT_FUNC);
        symbols.filter_map(move |(index, symbol)| {
            let (section, address) = self.place(index, symbol)?;
            let data = self.sections.section(section).ok()?.data(LE, self.bytes).ok()?;
            let code = match usize::try_from(symbol.st_value(LE)).ok()? {
                0 => data,
                start => data.get(start..)?.get(..usize::try_from(symbol.st_size(LE)).ok()?)?,
            };
            let name = budget.text_at(self.symbol_names, symbol.st_name(LE) as usize)?;
            Some((name, address, code)).filter(|_| !code.is_empty())
        })
    }

    fn section(&self, name: &str) -> Option<(SectionIndex, &'a [u8])> {
        let (index, section) = self.sections.enumerate().find(|(_, section)| {
            let rest = self.section_names.get(section.sh_name(LE) as usize..).unwrap_or_default();
            rest.strip_prefix(name.as_bytes()).is_some_and(|after| after.first() == Some(&0))
        })?;
        Some((index, section.data(LE, self.bytes).ok()?))
    }

    /// Returns a symbol's section and its synthetic address.
    fn place(&self, index: SymbolIndex, symbol: &Sym64<LittleEndian>) -> Option<(SectionIndex, u64)> {
        let section = self.symbols.symbol_section(LE, symbol, index).ok()??;
        Some((section, (section.0 as u64) << 32 | u64::from(u32::try_from(symbol.st_value(LE)).ok()?)))
    }

    /// Returns a section's relocated bytes, or no bytes if it is absent.
    fn relocated(&self, name: &str) -> Vec<u8> {
        let Some((index, data)) = self.section(name) else { return Vec::new() };
        let mut data = data.to_vec();
        let tables = || self.sections.iter().filter(|section| section.info_link(LE) == index);
        // Up to sm_89, a section can have both a REL and a RELA table.
        let rel = tables().find_map(|section| section.rel(LE, self.bytes).ok()?);
        let rela = tables().find_map(|section| section.rela(LE, self.bytes).ok()?);
        for &entry in rel.map_or(&[][..], |(entries, _)| entries) {
            self.relocate(&mut data, &entry.into(), true);
        }
        for entry in rela.map_or(&[][..], |(entries, _)| entries) {
            self.relocate(&mut data, entry, false);
        }
        data
    }

    fn relocate(&self, data: &mut [u8], entry: &elf::Rela64<LittleEndian>, addend_is_in_place: bool) -> Option<()> {
        const R_CUDA_32: u32 = 1;
        const R_CUDA_64: u32 = 2;
        let index = SymbolIndex(entry.r_sym(LE, false) as usize);
        let symbol = self.symbols.symbol(index).ok()?;
        let (width, value) = match entry.r_type(LE, false).0 {
            // A 32-bit relocation is an offset into another debug section.
            R_CUDA_32 => (4, symbol.st_value(LE)),
            R_CUDA_64 => (8, self.place(index, symbol)?.1),
            _ => return None,
        };
        let field = data.get_mut(usize::try_from(entry.r_offset(LE)).ok()?..)?.get_mut(..width)?;
        let mut addend = entry.r_addend(LE).to_le_bytes();
        if addend_is_in_place {
            addend[..width].copy_from_slice(field);
        }
        field.copy_from_slice(&value.wrapping_add(u64::from_le_bytes(addend)).to_le_bytes()[..width]);
        Some(())
    }
}
