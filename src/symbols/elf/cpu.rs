//! Disassembles CPU instructions. The code names its architecture, so a recording reads the same on any machine.

use iced_x86::{DecoderOptions, FormatMnemonicOptions, Formatter, IntelFormatter};
use object::{Architecture, Object};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use super::bytes_at;
use format::records::Function;
use format::symbols::Instruction;

pub fn is_cpu(architecture: &str) -> bool {
    matches!(architecture, Function::X86_64 | Function::AARCH64)
}

/// Decodes the instruction at the start of `code`, without scopes. A branch's target is shown as an offset.
pub fn instruction(architecture: &str, code: &[u8], offset: u64) -> Instruction {
    let decoded = match architecture {
        Function::X86_64 => x86_64_mnemonic_and_text(code, offset),
        Function::AARCH64 => aarch64_mnemonic_and_text(code, offset),
        _ => None,
    };
    let (mnemonic, text) = decoded.unzip();
    Instruction { mnemonic, text, offset, ..Instruction::default() }
}

/// Disassembles the instruction at an address. The result has no scopes.
pub fn instruction_at(elf: &object::File, svma: u64, offset: u64) -> Instruction {
    let architecture = match elf.architecture() {
        Architecture::X86_64 => Function::X86_64,
        Architecture::Aarch64 => Function::AARCH64,
        _ => "",
    };
    instruction(architecture, bytes_at(elf, svma).unwrap_or_default(), offset)
}

fn x86_64_mnemonic_and_text(code: &[u8], offset: u64) -> Option<(String, String)> {
    let decoded = iced_x86::Decoder::with_ip(64, code, offset, DecoderOptions::NONE).decode();
    if decoded.is_invalid() {
        return None;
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
    Some((mnemonic, text))
}

fn aarch64_mnemonic_and_text(code: &[u8], offset: u64) -> Option<(String, String)> {
    let decoded = InstDecoder::default().decode(&mut U8Reader::new(code)).ok()?;
    let mut text = decoded.to_string();
    // `adrp` counts from the instruction's page, which an offset in the function does not give.
    for operand in decoded.operands.iter().filter(|_| decoded.opcode != Opcode::ADRP) {
        if let Operand::PCOffset(distance) = *operand {
            text = text.replace(&operand.to_string(), &format!("{:#x}", offset.wrapping_add_signed(distance)));
        }
    }
    // The mnemonic comes from the text, because only the text has the usual aliases, such as `mov` for `orr`.
    Some((text.split(' ').next()?.to_owned(), text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_function_is_read_for_the_processor_that_it_names() {
        let text = |architecture, code: &[u8]| instruction(architecture, code, 0).text;
        let code = 0x4e22_cc20_u32.to_le_bytes();
        assert_eq!(text("aarch64", &code).unwrap(), "fmla v0.4s, v1.4s, v2.4s");
        assert_eq!(text("x86-64", &code).unwrap(), "and ah, cl");
        assert_eq!((text("SM90", &code), text("aarch64", &code[..3])), (None, None));
    }
}
