//! Resolves sampled addresses in an image of compiled kernels.

use anyhow::Result;
use iced_x86::{Decoder, DecoderOptions, FormatMnemonicOptions, Formatter, IntelFormatter};
use object::{Architecture, Object};
use serde::{Deserialize, Serialize};

use super::cubin::{Cubin, CubinLines};
use super::dwarf::{self, ImageDwarf, Scope};
use super::elf::{Functions, bytes_at};
use super::zebin::Zebin;
use super::zebin_lines::ZebinLines;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instruction {
    /// The function that holds the instruction, then what is inlined there.
    pub scopes: Vec<Scope>,
    /// The line table has line 0 here, and `scopes` are those of the nearest line before.
    pub line_is_guessed: bool,
    pub mnemonic: Option<String>,
    /// From the start of the function.
    pub offset: u64,
    /// With its operands. Older files of symbols lack it, so it is stored after the rest.
    #[serde(skip)]
    pub text: Option<String>,
}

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

/// The line table of a GPU's image, in which code is found by a function's symbol and an offset.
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

    /// Without its mnemonic.
    pub fn instruction(&self, function: &str, offset: u64) -> Instruction {
        match self {
            Self::Cubin(lines) => lines.instruction(function, offset),
            Self::Zebin(lines) => lines.instruction(function, offset),
        }
    }

    /// The path of the file in which the function itself was written.
    pub fn file_of(&self, function: &str) -> Option<String> {
        match self {
            Self::Cubin(lines) => lines.file_of(function).map(str::to_owned),
            Self::Zebin(lines) => lines.file_of(function),
        }
    }
}

/// Without its scopes, as is the next.
pub fn instruction_at(elf: &object::File, svma: u64, offset: u64) -> Instruction {
    x86_instruction(bytes_at(elf, svma).filter(|_| elf.architecture() == Architecture::X86_64), offset)
}

/// `code` begins with the instruction. A branch's target is given as an offset too.
pub fn x86_instruction(code: Option<&[u8]>, offset: u64) -> Instruction {
    let decoded = Decoder::with_ip(64, code.unwrap_or_default(), offset, DecoderOptions::NONE).decode();
    if decoded.is_invalid() {
        return Instruction { offset, ..Instruction::default() };
    }
    let (mut formatter, mut mnemonic, mut text) = (IntelFormatter::new(), String::new(), String::new());
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_space_after_operand_separator(true);
    formatter.format_mnemonic_options(&decoded, &mut mnemonic, FormatMnemonicOptions::NO_PREFIXES);
    formatter.format(&decoded, &mut text);
    Instruction { mnemonic: Some(mnemonic), text: Some(text), offset, ..Instruction::default() }
}
