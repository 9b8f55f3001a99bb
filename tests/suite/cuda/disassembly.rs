//! Runs NVIDIA's disassembler on single instructions of real cubins.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use symbols::cubin::Cubin;
use symbols::cubin::nvdisasm::{Disassembler, mnemonic, texts};

use super::cubins::{Tools, instructions_of};
use super::driver::toolkit;
use crate::harness::*;

const LDC_TEXT: &str = "LDC R1, c[0x0][0x28]";
/// On sm_90.
const LDC: [u8; 16] = 0x000fe20000000800_00000a00ff017b82_u128.to_le_bytes();

fn nvdisasm() -> PathBuf {
    toolkit("bin/nvdisasm")
}

#[test]
fn raw_mode_agrees_with_the_whole_cubin() {
    let tools = Tools::build();
    // With -rdc, calls and addresses are left unrelocated.
    for options in ["-arch=sm_80", "-arch=sm_90a -rdc=true", "-arch=sm_120"] {
        let bytes = tools.compile(options);
        let cubin = Cubin::parse(&bytes).unwrap();
        let listing = stdout(&succeed(Command::new(nvdisasm()).arg("--print-code").arg(tools.cubin_path())));
        let listed = |name: &str, offset: u64| {
            let (_, section) = listing.split_once(&format!(".text.{name},")).unwrap();
            let (_, text) = section.split_once(&format!("/*{offset:04x}*/")).unwrap();
            let mut words = text.split([' ', '.', ';']);
            words.find(|word| !word.is_empty() && !word.starts_with('@')).map(str::to_owned)
        };
        // Backwards, so that no instruction has its usual neighbours.
        let instructions = instructions_of(&cubin).into_iter().rev();
        let (wanted, expected): (Vec<_>, Vec<_>) =
            instructions.map(|(name, code, offset)| ((code, offset), listed(name, offset))).unzip();
        assert!(["MUFU", "LDG", "BAR", "CALL"].iter().all(|&mnemonic| expected.contains(&Some(mnemonic.into()))));
        let found = texts(&nvdisasm(), &cubin.architecture(), &wanted).unwrap();
        let mnemonics = found.iter().map(|text| mnemonic(text.as_ref()?).map(str::to_owned));
        assert_eq!(Vec::from_iter(mnemonics), expected, "{options}");
        // Branches, and operands that a linker fills in, are listed with labels.
        let whole = listing.split_whitespace().collect::<Vec<_>>().join(" ");
        let differs = |text: &&String| !whole.contains(text.trim_end_matches('…'));
        let different: Vec<_> = found.iter().flatten().filter(differs).collect();
        assert!(different.is_empty() || options.contains("-rdc"), "{options}: {different:?}");
    }
}

#[test]
fn a_bad_instruction_costs_only_itself() {
    let code = [[0xff; 16], LDC, [0; 16], [0x55; 16]].concat();
    let wanted = [0, 16, 32, 48, 17, 64, u64::MAX - 15, 16].map(|offset| (&*code, offset));
    let found = texts(&nvdisasm(), "SM90", &wanted).unwrap();
    let found: Vec<_> = found.iter().map(Option::as_deref).collect();
    assert_eq!(found, [None, Some(LDC_TEXT), None, None, None, None, None, Some(LDC_TEXT)]);

    // Zeros stand in for any instruction that fails without an offset.
    let deadline = Instant::now() + Duration::from_secs(60);
    let disassembler = Disassembler { nvdisasm: &nvdisasm(), architecture: "SM90", deadline };
    assert_eq!(disassembler.texts(&[[0; 16], LDC]).unwrap(), [None, Some(LDC_TEXT.into())]);
}

#[test]
fn an_architecture_that_it_does_not_know_is_named() {
    let error = texts(&nvdisasm(), "SM999", &[(&LDC, 0)]).unwrap_err();
    assert!(error.to_string().contains("SM999"), "{error}");
}
