//! Real zebins, checked against Intel's disassembler and their source.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use format::reader::Recording;
use format::records::*;
use format::symbols::{Instruction, Scope, Symbols};
use format::writer::DefinitionBlock;
use fuzz::archive;
use load::load_from_memory;
use symbols::device::KernelLines;
use symbols::resolve::{self, Binaries};
use symbols::zebin::isa::{OPCODES, mnemonics};
use symbols::zebin::package::zebins_in;
use symbols::zebin::{Zebin, ZebinKernel};

use super::zebin_files::{PROGRAMS, Parts, compile, iga_listing};
use crate::harness::*;

const GPU_ADDRESS: u64 = 0x8000_0010_0000;
const SHARED_FUNCTIONS: &str = "Intel_Symbol_Table_Void_Program";
/// The ways in which the compiler can keep a function out of line.
const AS_SUBROUTINE: &str = "-g";
const AS_STACK_CALL: &str = "-g -igc_opts 'FunctionControl=3'";
const AS_SHARED: &str = "-igc_opts 'FunctionControl=4'";

/// Each scope is a function and a part of the text of its line.
fn scopes_of(program: &str, chain: &[(&str, &str)]) -> Vec<Scope> {
    let path = format!("{PROGRAMS}/{program}.cl");
    let source = fs::read_to_string(&path).unwrap();
    let scope = |&(symbol, text): &(&str, &str)| {
        let index = source.lines().position(|line| line.contains(text)).unwrap();
        Scope { symbol: symbol.into(), line: Some((path.clone(), index as u32 + 1)) }
    };
    chain.iter().map(scope).collect()
}

fn lines_of(zebin: &Zebin) -> KernelLines {
    KernelLines::parse(zebin.bytes()).unwrap()
}

fn bare(symbol: &str) -> Vec<Scope> {
    vec![Scope { symbol: symbol.into(), line: None }]
}

/// Of the instructions that have this mnemonic, in their order.
fn scopes_at(bytes: &[u8], kernel: &str, mnemonic: &str) -> Vec<Vec<Scope>> {
    let zebin = Zebin::parse(bytes).unwrap();
    let (lines, code) = (lines_of(&zebin), zebin.kernels().find(|found| found.name == kernel).unwrap().code);
    let offsets = mnemonics("xe12", code).filter(|&(_, found)| found == mnemonic);
    offsets.map(|(offset, _)| lines.instruction(kernel, offset).scopes).collect()
}

fn all_instructions(bytes: &[u8]) -> Vec<Instruction> {
    let zebin = Zebin::parse(bytes).unwrap();
    let lines = lines_of(&zebin);
    let places =
        zebin.kernels().flat_map(|kernel| (0..kernel.code.len() as u64).step_by(8).map(move |at| (kernel, at)));
    places.map(|(kernel, offset)| lines.instruction(kernel.name, offset)).collect()
}

#[test]
fn offsets_and_mnemonics_are_the_disassemblers() {
    let (mut count, mut distinct) = (0, BTreeSet::new());
    for (program, options) in [
        ("varied", "-cl-std=CL2.0"),
        ("varied", "-cl-std=CL2.0 -cl-opt-disable"),
        ("dense", "-g"),
        ("calls", AS_SUBROUTINE),
        ("calls", AS_SHARED),
    ] {
        let bytes = compile(program, options);
        for kernel in Zebin::parse(&bytes).unwrap().kernels() {
            let ours: Vec<_> = mnemonics("xe12", kernel.code).map(|(at, mnemonic)| (at, mnemonic.to_owned())).collect();
            assert_eq!(ours, iga_listing(kernel.code), "{} {options}", kernel.name);
            count += ours.len();
            distinct.extend(ours.into_iter().map(|(_, mnemonic)| mnemonic));
        }
    }
    assert!(count > 2000 && distinct.len() > 40, "{count} instructions of {distinct:?}");
}

#[test]
fn the_opcode_table_is_the_disassemblers() {
    let path = shared_data("intel/pvc-opcodes.csv");
    let expected = fs::read_to_string(path).unwrap();
    let ours = OPCODES.map(|(opcode, mnemonic)| format!("{opcode:#04x},{mnemonic}"));
    assert_eq!(expected.lines().skip(1).collect::<Vec<_>>(), ours);
}

#[test]
fn headers_give_the_kernels_and_the_architecture() {
    let unaligned = [&[0], &*compile("pair", "")].concat();
    let zebin = Zebin::parse(&unaligned[1..]).unwrap();
    let kernels: Vec<_> = zebin.kernels().map(|kernel| (kernel.name, kernel.gpu_address)).collect();
    assert_eq!(kernels, [("first", None), ("second", None)]);
    assert_eq!((zebin.has_lines(), &*zebin.architecture()), (false, "xe"));
    let lines = lines_of(&zebin);
    for (kernel, offset) in [("second", 0xc0), ("second", u64::MAX), ("absent", 0)] {
        assert_eq!((lines.instruction(kernel, offset).scopes, lines.file_of(kernel)), (bare(kernel), None));
    }

    let first_bytes = zebin.kernels().next().unwrap().code.len() as u64;
    for (version, architecture) in [(0x030f_0007, "xe12"), (0x0500_4000, "xe20"), (0x0780_0004, "xe30")] {
        let mut parts = Parts::of(&unaligned[1..]).loaded_at(GPU_ADDRESS);
        let note = [[8, 4, 6].map(u32::to_le_bytes).as_flattened(), b"IntelGT\0", &u32::to_le_bytes(version)].concat();
        parts.data(".note.intelgt.compat").extend(note);
        let bytes = parts.bytes();
        let loaded = Zebin::parse(&bytes).unwrap();
        assert_eq!(loaded.architecture(), architecture);
        assert!(
            loaded.kernels().map(|kernel| kernel.gpu_address).eq([0, first_bytes].map(|at| Some(GPU_ADDRESS + at)))
        );
    }
    assert!(Zebin::parse(&fs::read("/bin/sh").unwrap()).is_err());
}

#[test]
fn lines_and_chains_are_the_sources_with_or_without_relocation() {
    let linked = Parts::of(&compile("dense", "-g")).linked_with(Parts::of(&compile("scale", "-g")));
    let bytes = linked.bytes();
    let in_loop = |rest: &[_]| scopes_of("dense", &[&[("dense", "= dot_row(")], rest].concat());
    let weighing = in_loop(&[("dot_row", "= weigh("), ("weigh", "mad(")]);
    assert_eq!(scopes_at(&bytes, "dense", "mad").last(), Some(&weighing));
    let sends = scopes_at(&bytes, "dense", "send");
    assert!(["inputs[i]", "row[i]"].iter().all(|load| sends.contains(&in_loop(&[("dot_row", load)]))));
    assert_eq!(scopes_at(&bytes, "dense", "sel"), [scopes_of("dense", &[("dense", "fmax(")])]);
    assert_eq!(scopes_at(&bytes, "scale", "mul").last(), Some(&scopes_of("scale", &[("scale", "*= factor")])));

    let zebin = Zebin::parse(&bytes).unwrap();
    let lines = lines_of(&zebin);
    assert!(zebin.has_lines());
    for ZebinKernel { name, code, .. } in zebin.kernels() {
        assert_eq!(lines.file_of(name), Some(format!("{PROGRAMS}/{name}.cl")));
        assert_eq!(lines.instruction(name, code.len() as u64 - 16).scopes, bare(name), "padding has no line");
    }
    // The second address is in the canonical form, with the top bits set.
    for gpu_address in [GPU_ADDRESS, GPU_ADDRESS | 0xffff << 48] {
        assert_eq!(all_instructions(&linked.clone().loaded_at(gpu_address).bytes()), all_instructions(&bytes));
    }
}

#[test]
fn a_called_function_is_the_first_scope() {
    let returning = scopes_of("calls", &[("callee", "inner(x)")]);
    assert_eq!(scopes_at(&compile("calls", AS_SUBROUTINE), "calls", "ret").last(), Some(&returning));

    let bytes = compile("calls", AS_STACK_CALL);
    assert_eq!(scopes_at(&bytes, "calls", "call"), vec![scopes_of("calls", &[("calls", "= callee(")]); 2]);
    assert_eq!(scopes_at(&bytes, "calls", "ret").last(), Some(&returning));
    assert_eq!(all_instructions(&Parts::of(&bytes).loaded_at(GPU_ADDRESS).bytes()), all_instructions(&bytes));

    let bytes = compile("calls", AS_SHARED);
    // `inner` is inlined, and kept as a function too.
    assert_eq!(scopes_at(&bytes, SHARED_FUNCTIONS, "math"), [bare("callee"), bare("inner")]);
    assert_eq!(scopes_at(&bytes, "calls", "calla"), [bare("calls"), bare("calls")]);
}

/// With ten samples at each of `offsets` in the file's first kernel.
fn recording_of(bytes: &[u8], offsets: &[u64]) -> Recording {
    let zebin = Zebin::parse(bytes).unwrap();
    let kernel = zebin.kernels().next().unwrap();
    let (name, image, function, work) = (NameId(0), zebin.has_lines().then_some(ImageId(1)), FunctionId(2), WorkId(3));
    let mut block = Vec::new();
    for definition in [
        Name(kernel.name.into()).into_definition(),
        Image(bytes.to_vec()).into_definition(),
        Function { name, architecture: zebin.architecture(), code: kernel.code.to_vec(), image }.into_definition(),
        Work::CompiledKernel { name, binary: None, image }.into_definition(),
    ] {
        encode(&definition, &mut block);
    }
    let site = Site { caller: Caller { stack: StackId(4), thread: ThreadId(5) }, stream: StreamId(6), work };
    let key =
        |offset| Key::Samples { site, location: CodeLocation::Function { function, offset }, kind: SampleKind::Time };
    let totals = offsets.iter().map(|&offset| key(offset)).chain([Key::Launches(site)]);
    let [run_id, host, program] = ["run", "node", "app"].map(String::from);
    Recording::in_memory(
        Process { run_id, host, pid: 1, program, start_unix_ns: 1, start_monotonic_ns: 0 },
        &[DefinitionBlock { first: 0, bytes: block.into() }],
        totals.map(|key| (key, Sums::count(10))).collect(),
    )
}

#[test]
fn recordings_resolve_without_a_disassembler() {
    for (options, file, has_lines) in [("-g", "scale.cl", true), ("", profile::Kernel::UNKNOWN_FILE, false)] {
        let bytes = compile("scale", options);
        let code = Zebin::parse(&bytes).unwrap().kernels().next().unwrap().code;
        let (send, _) = mnemonics("xe", code).last().unwrap();
        // The middle of an instruction, padding, and past the end.
        let recording = recording_of(&bytes, &[send, send + 8, send + 16, u64::MAX]);
        let mut symbols = Symbols::default();
        resolve::complete(&mut symbols, &recording, &mut Binaries::default());
        let found: Vec<_> = symbols.instructions.values().map(|instruction| instruction.mnemonic.as_deref()).collect();
        assert_eq!(found, [Some("send"), None, None, None]);
        assert_eq!(symbols.instructions.values().next().unwrap().scopes[0].line.is_some(), has_lines);
        assert!(resolve::undisassembled(&symbols, &recording).is_empty());

        let profile = load_from_memory(&recording).unwrap();
        assert!(matches!(&profile.launches[0].work, profile::Work::Kernel(kernel) if kernel.file == file));
        let notes: Vec<_> = profile.quality.notes.iter().filter(|note| note.contains("no line table")).collect();
        assert_eq!(notes.len(), usize::from(!has_lines));
        assert!(notes.iter().all(|note| note.contains("Intel GPU") && !note.contains("CUDA")));
    }
}

fn read_everything(bytes: &[u8]) {
    let Ok(zebin) = Zebin::parse(bytes) else { return };
    let (architecture, lines) = (zebin.architecture(), lines_of(&zebin));
    for kernel in zebin.kernels() {
        lines.file_of(kernel.name);
        for (offset, _) in mnemonics(&architecture, kernel.code).step_by(8).take(32) {
            assert!(!lines.instruction(kernel.name, offset).scopes.is_empty());
        }
    }
}

#[test]
fn survives_truncation_and_corruption() {
    let mut state = 1_u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % below
    };
    let mut parts = Parts::of(&compile("dense", "-g"));
    // Most of the file, and never read.
    [".spv", ".ze_info", ".debug_loc"].iter().for_each(|name| parts.data(name).clear());
    for intact in [parts.bytes(), parts.loaded_at(GPU_ADDRESS).bytes()] {
        (0..intact.len()).for_each(|length| read_everything(&intact[..length]));
        for _ in 0..1000 {
            let mut bytes = intact.clone();
            for _ in 0..=random(8) {
                bytes[random(intact.len())] = [0, 0xff, random(256) as u8][random(3)];
            }
            read_everything(&bytes);
        }
    }
}

#[test]
fn many_references_to_one_long_name_take_linear_time() {
    let mut parts = Parts::of(&compile("scale", "-g"));
    let mut code = parts.sections[1].clone();
    let name_offset = (parts.data(".strtab").len() as u32).to_le_bytes();
    parts.data(".strtab").extend([&b".text."[..], &[b'a'; 1 << 20], &[0]].concat());
    code.header[..4].copy_from_slice(&name_offset);
    code.data.truncate(16);
    parts.sections.extend(vec![code; 50_000]);
    let symbol = [&name_offset[..], &parts.data(".symtab")[28..48]].concat();
    parts.data(".symtab").extend(symbol.repeat(50_000));
    let (bytes, start) = (parts.bytes(), Instant::now());
    read_everything(&bytes);
    assert!(start.elapsed() < Duration::from_secs(20));
}

#[test]
fn an_archive_gives_its_own_zebins_and_a_hostile_one_is_refused() {
    let (dense, scale) = (compile("dense", ""), compile("scale", ""));
    let inner = archive([("unit/", &dense[..])]);
    let package = archive([("a/", &scale[..]), ("modules.pkg.yml/", b"odd"), ("inner/", &inner), ("b/", &dense)]);
    let zebins = zebins_in(&package).unwrap();
    assert!(zebins.iter().map(Zebin::bytes).eq([&scale[..], &dense]));

    let refusal = |bytes: &[u8]| format!("{:#}", zebins_in(bytes).err().unwrap());
    assert!(refusal(&package[..package.len() - 2]).starts_with("a damaged archive"));
    assert!(refusal(&[b"!<thin>\n", &package[8..]].concat()).starts_with("not a 64-bit ELF image"));
    assert!(zebins_in(&archive(vec![("a/", &b""[..]); 4096])).unwrap().is_empty());
    assert_eq!(refusal(&archive(vec![("a/", &b""[..]); 4097])), "an archive of more than 4096 members");
    let long_name = [&vec![b'a'; 1 << 20][..], b"/\n"].concat();
    let named_alike = archive([("//", &long_name[..])].into_iter().chain(vec![("/0", &b""[..]); 4000]));
    assert_eq!(refusal(&named_alike), "an archive whose names are far longer than itself");

    // Whatever a header says, no zebin is made up.
    for (at, byte) in (8..68).flat_map(|at| [0, b'/', b'9', b'-', b'#'].map(|byte| (at, byte))) {
        let mut damaged = package.clone();
        damaged[at] = byte;
        let total_bytes: usize = zebins_in(&damaged).iter().flatten().map(|zebin| zebin.bytes().len()).sum();
        assert!(total_bytes <= package.len());
    }
}

#[test]
fn intels_compiler_makes_a_kernel_of_the_probe() {
    let folder = tempfile::tempdir().unwrap();
    let bytes: Vec<_> = level_zero::doctor::spirv().into_iter().flat_map(u32::to_le_bytes).collect();
    fs::write(folder.path().join("probe.spv"), bytes).unwrap();
    let mut ocloc = Command::new(dependency("ocloc/bin/ocloc"));
    ocloc.args(["compile", "-spirv_input", "-file", "probe.spv", "-device", "pvc", "--format", "zebin"]);
    succeed(ocloc.args(["-output_no_suffix", "-output", "zebin"]).current_dir(&folder));
    let zebin = fs::read(folder.path().join("zebin")).unwrap();
    assert_eq!(Vec::from_iter(Zebin::parse(&zebin).unwrap().kernels().map(|kernel| kernel.name)), ["probe"]);
}
