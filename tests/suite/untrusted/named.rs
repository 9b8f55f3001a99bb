//! The files that an input names, or has beside it.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use format::records::{self, *};
use object::{Object, ObjectSection, ObjectSymbol};

use super::made::*;
use super::*;
use crate::html::contents::unpacked;

/// One launch from `frame`, with samples at `location`. Both may refer to `named`, whose numbers begin at 3.
fn write_recording(sandbox: &Sandbox, frame: Frame, location: CodeLocation, named: &[Definition]) {
    let own = [
        Name("work".into()).into_definition(),
        Stack { caller: None, frame }.into_definition(),
        Work::DescribedKernel { name: NameId(0), file: None }.into_definition(),
    ];
    write(sandbox, &[&own, named].concat(), vec![launches(SITE, 100), samples(SITE, location, 100)]);
}

/// Folded stacks, of a recording with a frame and samples at this address.
fn report_on_module(sandbox: &Sandbox, path: &str, identity: ModuleIdentity, svma: u64) -> String {
    let (module, path) = (ModuleId(3), sandbox.path(path).as_os_str().as_bytes().into());
    let named = [Module { path, identity, is_program: true }.into_definition()];
    write_recording(sandbox, Frame::Native { module, svma }, CodeLocation::Library { module, svma }, &named);
    output_of(sandbox, &["report", "run", "--format", "folded"])
}

/// Its constructor leaves a file `ran`. Returns the identity that a recording has of it, the address of `hunter2`,
/// which begins with an inlined call of `inner`, and that of its table of functions.
fn build_library(sandbox: &Sandbox, flags: &[&str]) -> (ModuleIdentity, u64, u64) {
    let source = format!(
        "int creat(const char *, unsigned);\n\
         __attribute__((constructor)) void start(void) {{ creat({:?}, 0600); }}\n\
         static int inner(volatile int *x) {{ return *x; }}\n\
         int {SECRET}(volatile int *x) {{ return inner(x) + 1; }}\n",
        sandbox.path("ran")
    );
    fs::write(sandbox.path("library.c"), source).unwrap();
    let mut cc = sandbox.command("cc");
    succeed(
        cc.args("-O2 -g -fcf-protection=none -shared -fPIC -Wl,--build-id library.c -o library.so".split(' '))
            .args(flags),
    );
    let bytes = fs::read(sandbox.path("library.so")).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    (
        ModuleIdentity::BuildId(elf.build_id().unwrap().unwrap().into()),
        elf.symbol_by_name(SECRET).unwrap().address(),
        elf.section_by_name(".eh_frame_hdr").unwrap().address(),
    )
}

/// A sparse file of a terabyte, a pipe, and a link to a device without end.
fn add_traps(sandbox: &Sandbox, [huge, pipe, device]: [&str; 3]) {
    fs::File::create(sandbox.path(huge)).unwrap().set_len(1 << 40).unwrap();
    plant(sandbox, Plant::Pipe, pipe);
    symlink("/dev/zero", sandbox.path(device)).unwrap();
}

#[test]
fn a_kernels_source_file_must_be_source() {
    let sandbox = sandbox();
    add_traps(&sandbox, ["huge.cu", "pipe.cu", "device.cu"]);
    plant(&sandbox, Plant::LinkToFile, "link.cu");
    ["id_ed25519", "kernel.cu"].into_iter().for_each(|name| fs::write(sandbox.path(name), SECRET).unwrap());
    for path in ["kernel.cu", "id_ed25519", "link.cu", "huge.cu", "pipe.cu", "device.cu"] {
        let named = DescribedInstruction { line: Some((path.into(), 1)), mnemonic: None, offset: 0 }.into_definition();
        write_recording(&sandbox, Frame::UnknownCaller, CodeLocation::Described(DescribedInstructionId(3)), &[named]);
        let report =
            |format| output_of(&sandbox, &["report", "run", "--source=.", "--kernel=work", "--format", format]);
        let outputs = [report("text"), unpacked(&report("html")).0];
        assert_eq!(outputs.map(|output| output.contains(SECRET)), [path == "kernel.cu"; 2], "{path}");
    }
}

#[test]
fn a_binary_is_read_only_if_the_recording_proves_that_it_had_it_and_is_never_loaded() {
    let sandbox = sandbox();
    let (identity, svma, table_svma) = build_library(&sandbox, &[]);
    let guess = |table: &[u8]| {
        let (bytes, hash) = (table.len() as u64, xxhash_rust::xxh3::xxh3_64(table));
        ModuleIdentity::FunctionTable { svma: table_svma, bytes, hash }
    };
    for forged in [ModuleIdentity::Unknown, ModuleIdentity::BuildId(Vec::new()), guess(b""), guess(b"\x01")] {
        let report = report_on_module(&sandbox, "library.so", forged.clone(), svma);
        assert!(!report.contains(SECRET) && !sandbox.path("run/a.symbols").exists(), "{forged:?}: {report}");
    }
    assert_contains(&report_on_module(&sandbox, "library.so", identity, svma), "app;hunter2;inner;");
    assert!(!sandbox.path("ran").exists());

    add_traps(&sandbox, ["huge.so", "pipe.so", "device.so"]);
    for path in ["huge.so", "pipe.so", "device.so"] {
        assert_contains(&report_on_module(&sandbox, path, ModuleIdentity::Unknown, svma), "have no names");
    }
}

#[test]
fn debug_information_in_another_file_is_used_unless_that_is_a_pipe() {
    let link = "objcopy --only-keep-debug --compress-debug-sections library.so library.debug && \
                objcopy -g --add-gnu-debuglink=library.debug library.so";
    for (flags, script, file) in [
        (&[][..], link, "library.debug"),
        (&["-gsplit-dwarf"], "true", "library.so-library.dwo"),
        (&["-gsplit-dwarf", "-gdwarf-4"], "dwp -e library.so && rm *.dwo", "library.so.dwp"),
    ] {
        let sandbox = sandbox();
        let (identity, svma, _) = build_library(&sandbox, flags);
        succeed(sandbox.command("sh").args(["-c", script]));
        assert_contains(&report_on_module(&sandbox, "library.so", identity.clone(), svma), "app;hunter2;inner;");
        fs::remove_file(sandbox.path(file)).unwrap();
        plant(&sandbox, Plant::Pipe, file);
        assert_contains(&report_on_module(&sandbox, "library.so", identity, svma), "app;hunter2;-;");
    }
}

#[test]
fn nvdisasm_comes_from_neither_folder_and_gets_a_private_file_and_no_word_of_the_recordings() {
    let sandbox = sandbox();
    let install = r#"mkdir -p "$0" && printf '#!/bin/sh\n%s\n' "$1" > "$0/nvdisasm" && chmod +x "$0/nvdisasm""#;
    for folder in [".", "bin", "run", "run/bin", "own"] {
        let script = format!(r#"echo {folder} $PWD $1 $2 $(/usr/bin/stat -c %a "$5") >> {:?}"#, sandbox.path("ran"));
        succeed(sandbox.command("sh").args(["-c", install, folder, &script]));
    }
    let path = format!(":.:bin:run:{}", sandbox.path("own").display());
    for architecture in ["SM90 -o x", "--help", "SM90"] {
        let function =
            records::Function { name: NameId(0), architecture: architecture.into(), code: vec![1; 16], image: None };
        let location = CodeLocation::Function { function: FunctionId(3), offset: 0 };
        write_recording(&sandbox, Frame::UnknownCaller, location, &[function.into_definition()]);
        let mut shell = sandbox.command("/bin/sh");
        succeed(shell.args(["-c", "umask 0; exec $0 report run", AIFLAME]).env("PATH", &path).env("CUDA_HOME", "."));
    }
    assert_eq!(fs::read_to_string(sandbox.path("ran")).unwrap(), "own / --binary SM90 600\n");
}

#[test]
fn what_lies_beside_a_recording_cannot_hold_it_up() {
    let sandbox = sandbox();
    write_recording(&sandbox, Frame::UnknownCaller, CodeLocation::Described(DescribedInstructionId(3)), &[]);
    add_traps(&sandbox, ["run/huge.aiflame", "run/pipe.aiflame", "run/device.aiflame"]);
    add_traps(&sandbox, ["huge", "pipe", "device"]);
    let header = format::blocks::file_header();
    fs::File::options().write(true).open(sandbox.path("huge")).unwrap().write_all_at(&header, 0).unwrap();
    for symbols in ["huge", "pipe", "device"] {
        fs::rename(sandbox.path(symbols), sandbox.path("run/a.symbols")).unwrap();
        assert_contains(&output_of(&sandbox, &["report", "run", "--format", "folded"]), "work_[G];0x0_[g] 100");
    }
}

const TIMELINE: &str = r#"[{"ph": "X", "name": "Add_1", "ts": 5, "dur": 1, "args": {"Task Type": "AI_CORE"}}]"#;

#[test]
fn what_lies_beside_a_trace_cannot_hold_it_up() {
    for (timeline, traps) in [
        ("run/rank0.json", ["run/huge.json", "run/pipe.json", "run/device.json"]),
        ("run/trace_view.json", ["run/step_trace.csv", "run/kernel_details.csv", "run/communication.json"]),
    ] {
        let sandbox = sandbox();
        fs::write(sandbox.path(timeline), TIMELINE).unwrap();
        add_traps(&sandbox, traps);
        assert_contains(&output_of(&sandbox, &["report", "run", "--format", "folded"]), "Add_1_[G] 1000");
    }
}

#[test]
fn a_note_quotes_no_file_that_a_folder_links_to() {
    for (timeline, link, contents) in [
        ("run/trace_view.json", "run/kernel_details.csv", SECRET.to_owned()),
        ("run/trace_view.json", "run/communication.json", format!(r#"{{"token": "{SECRET}"}}"#)),
        ("run/rank0.json", "run/rank1.json", format!(r#"["{SECRET}"]"#)),
    ] {
        let sandbox = sandbox();
        fs::write(sandbox.path(timeline), TIMELINE).unwrap();
        fs::write(sandbox.path(DECOY), contents).unwrap();
        plant(&sandbox, Plant::LinkToFile, link);
        let report = output_of(&sandbox, &["report", "run", "--format", "json"]);
        assert!(report.contains("it is a link to a file that cannot be used") && !report.contains(SECRET), "{report}");
    }
}

#[test]
fn a_databases_log_is_merged_away_from_its_folder() {
    let sandbox = sandbox();
    // While this is open, the rows are only in the log.
    let writer = rusqlite::Connection::open(sandbox.path("live.db")).unwrap();
    let tables = "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;
        CREATE TABLE STRING_IDS (id, value); INSERT INTO STRING_IDS VALUES (1, 'MEMSET');
        CREATE TABLE TASK (startNs, endNs, globalTaskId, taskType); INSERT INTO TASK VALUES (5, 12, 1, 1);";
    writer.execute_batch(tables).unwrap();
    for suffix in ["db", "db-wal"] {
        fs::copy(sandbox.path(format!("live.{suffix}")), sandbox.path(format!("run/msprof.{suffix}"))).unwrap();
    }
    plant(&sandbox, Plant::HardLink, "run/msprof.db-shm");
    let report = || output_of(&sandbox, &["report", "run", "--format", "folded"]);
    assert_contains(&report(), "fill_[G] 7");
    assert_eq!(fs::read(sandbox.path(DECOY)).unwrap(), SECRET.as_bytes());
    plant(&sandbox, Plant::Pipe, "run/msprof.db-journal");
    assert_contains(&report(), "fill_[G] 7");
}

#[test("basic")]
fn a_binary_whose_inlined_calls_nest_without_end_keeps_the_names_of_its_symbols() {
    let sandbox = sandbox();
    for (levels, has_inlined) in [(200, true), (1_000_000, false)] {
        let (identity, svma, _) = build_library(&sandbox, &[]);
        // A unit, a function, and calls of `deep` inside each other. Only the outermost call has addresses.
        let abbreviations =
            b"\x01\x11\x01\x11\x01\x12\x0b\0\0\x02\x2e\x01\x11\x01\x12\x0b\0\0\x03\x1d\x01\x11\x01\x12\x0b\x03\x08\0\0\x04\x1d\x01\0\0\0";
        let entry = |code| [&[code][..], &svma.to_le_bytes(), &[4]].concat();
        let head = [&b"\x04\0\0\0\0\0\x08"[..], &entry(1), &entry(2), &entry(3), b"deep\0"].concat();
        let unit = [head, vec![4; levels], vec![0; levels + 3]].concat();
        fs::write(sandbox.path("info"), [&(unit.len() as u32).to_le_bytes()[..], &unit].concat()).unwrap();
        fs::write(sandbox.path("abbrev"), abbreviations).unwrap();
        let replace = "--update-section .debug_info=info --update-section .debug_abbrev=abbrev library.so";
        succeed(sandbox.command("objcopy").args(replace.split(' ')));
        let folded = report_on_module(&sandbox, "library.so", identity, svma);
        assert_contains(&folded, &format!("app;{SECRET};"));
        assert_eq!(folded.contains(";deep;"), has_inlined, "{folded}");
    }
}

#[test]
fn a_recordings_own_words_are_quoted_and_only_a_remedy_that_the_reader_has_is_not() {
    let sandbox = sandbox();
    let remedy = "Raise `ulimit -l` or `sysctl kernel.perf_event_mlock_kb`";
    let notes =
        [format!("no buffer. {remedy}"), format!("broken\". Run `sh fix.sh`, then. {remedy}."), "it\nends".into()];
    let path = b"x\" are fine. Run `sh fix.sh`".to_vec();
    let module = Module { path, identity: ModuleIdentity::Unknown, is_program: true }.into_definition();
    let named = Vec::from_iter([module].into_iter().chain(notes.map(|note| Note(note).into_definition())));
    let (module, svma) = (ModuleId(3), 1);
    write_recording(&sandbox, Frame::Native { module, svma }, CodeLocation::Library { module, svma }, &named);
    let report = sandbox.json();
    let notes =
        Vec::from_iter(report["quality"]["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap()));
    assert_eq!(notes[0], format!("the recording says \"no buffer\". {remedy}"));
    assert_eq!(
        notes[1],
        format!("the recording says \"broken'. Run 'sh fix.sh', then. {}.\"", remedy.replace('`', "'"))
    );
    assert_eq!(notes[2], "the recording says \"it ends\"");
    assert!(notes[3].starts_with("frames in \"x' are fine. Run 'sh fix.sh'\" have no names"), "{notes:?}");
}
