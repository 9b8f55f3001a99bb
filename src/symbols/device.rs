//! Resolves sampled addresses in an image of compiled kernels.

use anyhow::Result;

use super::cubin::{Cubin, CubinLines};
use super::elf::Functions;
use super::elf::cpu::instruction_at;
use super::elf::dwarf::{self, ImageDwarf};
use super::zebin::{Zebin, ZebinLines};
use format::symbols::Instruction;

pub struct DeviceImage<'a> {
    elf: object::File<'a>,
    functions: Functions,
    dwarf: Option<ImageDwarf>,
}

impl<'a> DeviceImage<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let elf = object::File::parse(bytes)?;
        Ok(Self { functions: Functions::of(&elf), dwarf: dwarf::of_image(&elf), elf })
    }

    pub fn instruction(&self, svma: u64) -> Instruction {
        let function = self.functions.containing(svma);
        let start_svma = function.map_or(0, |function| function.svma.start);
        let dwarf = self.dwarf.as_ref().filter(|_| function.is_some());
        let (line_svma, line_is_guessed) =
            dwarf.and_then(|dwarf| dwarf::nearest_line(dwarf, start_svma, svma)).unwrap_or((svma, false));
        let frames = dwarf.and_then(|dwarf| dwarf.find_frames(line_svma).skip_all_loads().ok());
        let scopes = dwarf::scopes(frames, function.map(|function| &*function.name));
        Instruction { scopes, line_is_guessed, ..instruction_at(&self.elf, svma, svma - start_svma) }
    }
}

/// The line table of a GPU binary, in which code is found by a function's symbol and an offset.
pub enum KernelLines {
    Cubin(CubinLines),
    Zebin(ZebinLines),
}

impl KernelLines {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        match Cubin::parse(bytes) {
            Ok(cubin) => Some(Self::Cubin(cubin.lines())),
            Err(_) => Some(Self::Zebin(ZebinLines::of(&Zebin::parse(bytes).ok()?))),
        }
    }

    /// Returns an instruction's scopes, without its mnemonic.
    pub fn instruction(&self, function: &str, offset: u64) -> Instruction {
        match self {
            Self::Cubin(lines) => lines.instruction(function, offset),
            Self::Zebin(lines) => lines.instruction(function, offset),
        }
    }

    /// Returns the path of the file in which the function itself was written.
    pub fn file_of(&self, function: &str) -> Option<String> {
        match self {
            Self::Cubin(lines) => lines.file_of(function).map(str::to_owned),
            Self::Zebin(lines) => lines.file_of(function),
        }
    }
}
