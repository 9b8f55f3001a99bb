//! Decodes the mnemonics of Intel's Xe instructions, without a disassembler.

use super::Zebin;

/// These are Xe-HPC's opcodes. Xe2 has the same, and Xe3 drops `brd` and `brc` without reusing their numbers.
#[rustfmt::skip]
pub const OPCODES: [(u8, &str); 64] = [
    (0x00, "illegal"), (0x01, "sync"),
    (0x20, "jmpi"), (0x21, "brd"), (0x22, "if"), (0x23, "brc"), (0x24, "else"), (0x25, "endif"), (0x27, "while"),
    (0x28, "break"), (0x29, "cont"), (0x2a, "halt"), (0x2b, "calla"), (0x2c, "call"), (0x2d, "ret"), (0x2e, "goto"),
    (0x2f, "join"),
    (0x31, "send"), (0x32, "sendc"), (0x38, "math"),
    (0x40, "add"), (0x41, "mul"), (0x42, "avg"), (0x43, "frc"), (0x44, "rndu"), (0x45, "rndd"), (0x46, "rnde"),
    (0x47, "rndz"), (0x48, "mac"), (0x49, "mach"), (0x4a, "lzd"), (0x4b, "fbh"), (0x4c, "fbl"), (0x4d, "cbit"),
    (0x4e, "addc"), (0x4f, "subb"),
    (0x52, "add3"), (0x53, "macl"), (0x54, "srnd"), (0x58, "dp4a"), (0x59, "dpas"), (0x5b, "mad"), (0x5d, "madm"),
    (0x60, "nop"), (0x61, "mov"), (0x62, "sel"), (0x63, "movi"), (0x64, "not"), (0x65, "and"), (0x66, "or"),
    (0x67, "xor"), (0x68, "shr"), (0x69, "shl"), (0x6b, "bfn"), (0x6c, "asr"), (0x6e, "ror"), (0x6f, "rol"),
    (0x70, "cmp"), (0x71, "cmpn"), (0x72, "csel"), (0x77, "bfrev"), (0x78, "bfe"), (0x79, "bfi1"), (0x7a, "bfi2"),
];

#[rustfmt::skip]
const ADDED_BY_XE3P: [(u8, &str); 9] = [
    (0x33, "sendg"), (0x34, "sendgc"), (0x35, "sendgx"), (0x36, "sendgxc"), (0x39, "lfsr"),
    (0x50, "shfl"), (0x55, "dnscl"), (0x5c, "bdpas"), (0x5f, "mullh"),
];

/// The zeros after a kernel decode as this opcode.
const PADDING: u8 = 0x00;
const OPCODE_MASK: u32 = 0x7f;
const COMPACTED: u32 = 1 << 29;

pub fn is_xe(architecture: &str) -> bool {
    architecture.starts_with(Zebin::ARCHITECTURE_PREFIX)
}

/// Returns every known instruction with its offset. Lengths vary, so this has to walk from the start.
pub fn mnemonics(architecture: &str, code: &[u8]) -> impl Iterator<Item = (u64, &'static str)> {
    let tables: &[&[_]] = match architecture.strip_prefix(Zebin::ARCHITECTURE_PREFIX).map(str::parse::<u32>) {
        // Before Xe, the opcodes meant other things.
        None | Some(Ok(..12)) => &[],
        Some(Ok(12..35) | Err(_)) => &[&OPCODES],
        Some(Ok(35..)) => &[&OPCODES, &ADDED_BY_XE3P],
    };
    opcodes(code).filter(|&(_, opcode)| opcode != PADDING).filter_map(|(offset, opcode)| {
        let &(_, mnemonic) = tables.iter().copied().flatten().find(|entry| entry.0 == opcode)?;
        Some((offset as u64, mnemonic))
    })
}

fn opcodes(code: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut rest = code;
    std::iter::from_fn(move || {
        let (offset, first_word) = (code.len() - rest.len(), u32::from_le_bytes(*rest.first_chunk()?));
        rest = rest.get(if first_word & COMPACTED == 0 { 16 } else { 8 }..)?;
        Some((offset, (first_word & OPCODE_MASK) as u8))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_instructions_of_the_architecture_have_names() {
        let (unknown, compacted_add, sendg) = ([0x7f; 8], [0x40, 0, 0, 0x20, 0, 0, 0, 0], 0x33_u128.to_le_bytes());
        let code = [&unknown[..], &compacted_add, &sendg, &[0; 16], &sendg[..15]].concat();
        let named = |architecture| mnemonics(architecture, &code).collect::<Vec<_>>();
        for architecture in ["xe", "xe12", "xe20", "xe30"] {
            assert_eq!(named(architecture), [(8, "add")]);
        }
        assert_eq!(named("xe35"), [(8, "add"), (16, "sendg")]);
        assert_eq!((named("xe9"), named("SM90")), (vec![], vec![]));
    }
}
