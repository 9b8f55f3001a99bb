//! Real cubins from NVRTC, checked against CUPTI. Neither needs a GPU.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use format::symbols::Scope;
use object::{Object, ObjectSection};
use symbols::cubin::Cubin;
use tempfile::TempDir;

use super::driver::toolkit;
use crate::harness::*;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/cuda/lines.cu");
const OUTER: &str = "_Z5outerf";
const INNER: &str = "_Z5innerf";
const CALLEE: &str = "_Z6calleef";
const REPEATED: &str = "_Z8repeatedILi3EEvPf";

pub struct Tools(TempDir);

impl Tools {
    pub fn build() -> Self {
        let directory = TempDir::new().unwrap();
        for (program, library) in [("compile", "libnvrtc.so.13"), ("correlate", "libcupti.so.13")] {
            let mut cc = Command::new("cc");
            cc.args(["-Wall", "-Wextra", "-Werror"]).arg(project(&format!("tests/programs/cuda/{program}.c")));
            cc.arg("-I").arg(toolkit("include")).arg(toolkit("lib").join(library));
            // Unlike RUNPATH, RPATH also finds what these libraries load.
            cc.arg(format!("-Wl,--disable-new-dtags,-rpath,{}", toolkit("lib").display()));
            succeed(cc.arg("-o").arg(directory.path().join(program)));
        }
        Self(directory)
    }

    /// Builds lines.cu, and leaves it at `cubin_path`.
    pub fn compile(&self, options: &str) -> Vec<u8> {
        let mut command = Command::new(self.0.path().join("compile"));
        succeed(command.arg(SOURCE).arg(self.cubin_path()).args(options.split(' ')));
        fs::read(self.cubin_path()).unwrap()
    }

    pub fn cubin_path(&self) -> std::path::PathBuf {
        self.0.path().join("lines.cubin")
    }
}

/// CUPTI knows only the functions that have a section.
pub fn instructions_of<'a>(cubin: &Cubin<'a>) -> Vec<(&'a str, &'a [u8], u64)> {
    let functions = cubin.functions().filter(|(name, _)| !name.starts_with('$'));
    functions.flat_map(|(name, code)| (0..code.len() as u64).step_by(16).map(move |at| (name, code, at))).collect()
}

fn scopes_of(chain: &[(&str, &str)]) -> Vec<Scope> {
    let source = fs::read_to_string(SOURCE).unwrap();
    let scope = |&(symbol, mark): &(&str, &str)| {
        let index = source.lines().position(|line| line.ends_with(&format!("// @{mark}"))).unwrap();
        Scope { symbol: symbol.into(), line: Some((SOURCE.into(), index as u32 + 1)) }
    };
    chain.iter().map(scope).collect()
}

#[test]
fn lines_are_cuptis_and_chains_are_the_sources() {
    let tools = Tools::build();
    for options in [
        "-arch=sm_75 -lineinfo",
        "-arch=sm_80 -lineinfo",
        "-arch=sm_90 -lineinfo",
        "-arch=sm_120 -lineinfo",
        "-arch=sm_90 -lineinfo -rdc=true",
        "-arch=sm_80 -G",
        "-arch=sm_120 -G",
    ] {
        let bytes = tools.compile(options);
        let cubin = Cubin::parse(&bytes).unwrap();
        assert!(cubin.has_lines(), "{options}");
        let (lines, instructions) = (cubin.lines(), instructions_of(&cubin));

        let mut correlate = Command::new(tools.0.path().join("correlate"));
        correlate.arg(tools.cubin_path());
        for (name, code, _) in instructions.iter().filter(|(_, _, offset)| *offset == 0) {
            correlate.arg(name).arg(code.len().to_string());
        }
        let expected = stdout(&succeed(&mut correlate));
        assert_eq!(expected.lines().count(), instructions.len());
        let mut chains = Vec::new();
        for (&(name, _, offset), expected) in instructions.iter().zip(expected.lines()) {
            let instruction = lines.instruction(name, offset);
            let innermost = instruction.scopes.last().unwrap();
            let (path, line) = innermost.line.clone().unwrap_or(("-".into(), 0));
            if innermost.symbol.starts_with("__cuda_") {
                // CUPTI gives the compiler's routines the line of whatever comes before them.
                assert_eq!(line, 0);
            } else {
                assert_eq!(format!("{} {line} {path}", instruction.offset), expected, "{name} {options}");
            }
            chains.push(instruction.scopes);
        }

        let sine_line = &scopes_of(&[(INNER, "inner")])[0].line;
        chains.retain(|chain| &chain.last().unwrap().line == sine_line);
        chains.sort_by_key(|chain| chain[0].line.clone());
        chains.dedup();
        let mut expected = vec![
            scopes_of(&[("nested", "nested"), (OUTER, "outer"), (INNER, "inner")]),
            scopes_of(&[("twice", "first"), (INNER, "inner")]),
            scopes_of(&[("twice", "second"), (INNER, "inner")]),
            scopes_of(&[(CALLEE, "callee"), (OUTER, "outer"), (INNER, "inner")]),
            scopes_of(&[(REPEATED, "repeated"), (OUTER, "outer"), (INNER, "inner")]),
        ];
        if options.contains("-rdc") {
            // ptxas records no call for inlined code that is the very first in a function.
            expected.remove(3);
            expected.insert(0, scopes_of(&[(CALLEE, "inner")]));
        }
        assert_eq!(chains, expected, "{options}");
        assert_eq!(lines.file_of(REPEATED), Some(SOURCE));
    }
}

#[test]
fn headers_give_the_architecture_and_functions() {
    let tools = Tools::build();
    for (target, architecture) in [("80", "SM80"), ("90", "SM90"), ("90a", "SM90a"), ("100a", "SM100a")] {
        let unaligned = [&[0], &*tools.compile(&format!("-arch=sm_{target}"))].concat();
        let cubin = Cubin::parse(&unaligned[1..]).unwrap();
        assert_eq!(cubin.architecture(), architecture);
        assert!(!cubin.has_lines());

        let functions: BTreeMap<_, _> = cubin.functions().collect();
        assert_eq!(functions.len(), 6, "{:?}", functions.keys());
        let callee = functions[&*format!("$calls${CALLEE}")];
        let offset = functions["calls"].element_offset(&callee[0]).unwrap() as u64;
        let lines = cubin.lines();
        let bare = |symbol: &str| [Scope { symbol: symbol.into(), line: None }];
        assert_eq!(lines.instruction("calls", offset).scopes, bare(CALLEE));
        assert_eq!(lines.instruction("calls", offset - 16).scopes, bare("calls"));
        assert_eq!(lines.instruction("calls", u64::MAX).scopes, bare("calls"));
        assert_eq!(lines.instruction("absent", 0).scopes, bare("absent"));
        assert_eq!(lines.file_of("calls"), None);
    }

    // The ABI versions and flags that the ptxas of CUDA 12.8 writes.
    let mut bytes = tools.compile("-arch=sm_80");
    for (abi_version, flags, architecture) in
        [(7, 0x4b055a_u32, "SM90"), (7, 0x4b0d5a, "SM90a"), (8, 0xa007802, "SM120"), (8, 0xa00640a, "SM100a")]
    {
        bytes[8] = abi_version;
        bytes[48..52].copy_from_slice(&flags.to_le_bytes());
        assert_eq!(Cubin::parse(&bytes).unwrap().architecture(), architecture);
    }
    assert!(Cubin::parse(&fs::read(tools.0.path().join("compile")).unwrap()).is_err());
}

#[test]
fn survives_truncation_and_corruption() {
    let mut state = 1_u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % below
    };
    let tools = Tools::build();
    for options in ["-arch=sm_80 -lineinfo", "-arch=sm_90 -G"] {
        let intact = tools.compile(options);
        let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*intact).unwrap();
        let sections = [".symtab", ".debug_line", ".rel.debug_line", ".debug_info", ".debug_abbrev", ".debug_str"];
        let sections = sections.iter().filter_map(|name| elf.section_by_name(name)?.file_range());
        let mut targets = vec![0..64, elf.elf_header().e_shoff.get(elf.endian()) as usize..intact.len()];
        targets.extend(sections.map(|(start, bytes)| start as usize..(start + bytes) as usize));
        for round in 0..1500 {
            let mut bytes = intact.clone();
            let target = &targets[random(targets.len())];
            for _ in 0..=random(4) {
                bytes[target.start + random(target.len())] = [0, 0xff, random(256) as u8][random(3)];
            }
            if round % 10 == 0 {
                bytes.truncate(random(bytes.len()));
            }
            let Ok(cubin) = Cubin::parse(&bytes) else { continue };
            let (_, _, lines) = (cubin.architecture(), cubin.has_lines(), cubin.lines());
            for (name, code) in cubin.functions() {
                lines.file_of(name);
                for offset in (0..code.len().min(1024) as u64).step_by(64) {
                    assert!(!lines.instruction(name, offset).scopes.is_empty());
                }
            }
        }
    }
}
