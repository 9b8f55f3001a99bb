//! A report shows the source that ran. Any other needs a folder that the user names, and is labelled.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;
use std::time::{Duration, SystemTime};

use format::records::*;
use profile::Fingerprint;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cuda::driver::{self, built, sandbox};
use crate::harness::*;
use crate::html::contents::{trace_naming, unpacked};
use crate::untrusted::made;

struct Page {
    text: String,
    data: Value,
    told: String,
}

impl Page {
    fn of(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        let output = succeed(sandbox.aiflame(&["report", "--format=html"]).args(arguments));
        let (text, data) = unpacked(&stdout(&output));
        Self { text, data, told: stderr(&output) }
    }

    /// What the page says beside the lines of the file, or in their place.
    fn remark(&self, file: &str) -> Option<&str> {
        let entries = ["excerpts", "filesLeftOut"].into_iter().flat_map(|list| self.data[list].as_array().unwrap());
        let mut entries = entries.map(|entry| entry.as_array().unwrap());
        entries.find(|entry| entry[0].as_str().unwrap().ends_with(file)).expect(file).last().unwrap().as_str()
    }
}

fn write(sandbox: &Sandbox, name: &str, text: &str) {
    fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
    fs::write(sandbox.path(name), text).unwrap();
}

fn write_module(sandbox: &Sandbox, name: &str, text: &str) {
    write(sandbox, &format!("{name}.py"), &format!("def call(launch):\n    launch()  # {text}\n"));
}

/// Keeps the file's size and time.
fn edit(sandbox: &Sandbox, name: &str, from: &str, to: &str) {
    let path = sandbox.path(name);
    let modified = path.metadata().unwrap().modified().unwrap();
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
    fs::File::open(path).unwrap().set_modified(modified).unwrap();
}

/// The times of files and processes advance in ticks of up to 10 ms, within which nothing tells their order.
fn await_later_tick() {
    std::thread::sleep(Duration::from_millis(25));
}

fn run_edited(launcher: fn(&Sandbox) -> Command, how: &str) -> Sandbox {
    let sandbox = sandbox();
    for name in ["untouched", "edited_early", "replaced", "edited_late", "kernel_kept", "kernel_edited"] {
        write_module(&sandbox, name, &format!("{name} as it ran"));
    }
    write_module(&sandbox, "older", "replaced afterwards");
    write_module(&sandbox, "first/relinked", "relinked as it ran");
    write_module(&sandbox, "next/relinked", "relinked afterwards");
    symlink("first", sandbox.path("current")).unwrap();
    for (name, text) in [
        ("first/inner/linked_twice", "linked_twice as it ran"),
        ("next/inner/linked_twice", "linked_twice afterwards"),
        ("release/swapped", "swapped as it ran"),
        ("new_release/swapped", "swapped afterwards"),
    ] {
        write_module(&sandbox, name, text);
    }
    symlink("current/inner", sandbox.path("project")).unwrap();
    await_later_tick();
    let mut command = launcher(&sandbox);
    succeed(command.arg(project("tests/programs/edited.py")).arg(library()).arg(how).env("AIFLAME_OUTPUT", "run"));
    sandbox
}

fn recorded_python(sandbox: &Sandbox) -> Command {
    sandbox.recorded(any_python())
}

#[test("basic")]
fn python_that_changed_during_the_run_is_never_shown_as_if_it_had_run() {
    let unprepared: fn(&Sandbox) -> Command = |sandbox| sandbox.command(any_python());
    for (launcher, how) in
        [(recorded_python as fn(&Sandbox) -> Command, "fork"), (unprepared, "plain"), (unprepared, "fork")]
    {
        let sandbox = run_edited(launcher, how);
        let page = Page::of(&sandbox, &["run"]);
        assert!(page.text.contains("untouched as it ran") && page.text.contains("# inductor as it ran"), "{how}");
        assert_eq!(page.remark("untouched.py"), None);
        assert_contains(&page.text, "# kernel_kept as it ran");
        for name in ["edited_early", "replaced", "relinked", "linked_twice", "swapped", "edited_late", "kernel_edited"]
        {
            assert!(!page.text.contains(&format!("# {name} ")), "{how}: {name}");
        }
        assert_contains(page.remark("edited_late.py").unwrap(), "has changed since the run");
        assert_contains(page.remark("generated.py").unwrap(), "does not say which text ran");
        assert_contains(&page.told, "left out 1 source file changed or gone since the run, and 7 source files not");
        assert_eq!(page.told.matches("--source DIR").count(), 1);

        let page = Page::of(&sandbox, &["run", "--source=."]);
        assert!(page.text.contains("# generated as it ran") && !page.text.contains("# edited_late "));
        assert_contains(page.remark("edited_early.py").unwrap(), "as it is now");
    }
}

#[test("basic")]
fn a_file_is_shown_while_it_has_the_text_that_ran_wherever_the_user_says_that_it_is() {
    let sandbox = run_edited(recorded_python, "plain");
    edit(&sandbox, "untouched.py", "as it ran", "in a copy");
    for arguments in [&["run"][..], &["run", "--source=."]] {
        let page = Page::of(&sandbox, arguments);
        assert!(!page.text.contains("# untouched "));
        assert_contains(page.remark("untouched.py").unwrap(), "has changed since the run");
    }
    write_module(&sandbox, "moved/untouched", "untouched as it ran");
    let page = Page::of(&sandbox, &["run", "--source=.", "--source=moved"]);
    assert!(page.text.contains("# untouched as it ran") && page.remark("untouched.py").is_none());

    fs::rename(sandbox.path("moved/untouched.py"), sandbox.path("untouched.py")).unwrap();
    assert_contains(&Page::of(&sandbox, &["run"]).text, "# untouched as it ran");
    // Nothing says that the trace ran the same text.
    trace_naming(&sandbox, &[sandbox.path("untouched.py").to_str().unwrap()]);
    assert!(!Page::of(&sandbox, &["run", "trace.json"]).text.contains("# untouched "));
}

fn build_native(sandbox: &Sandbox) {
    let source = "#include <aiflame.h>\nint main(void) {\n    uint64_t ticket;\n    \
        return aiflame_add_launch(&(aiflame_launch){.size = sizeof(aiflame_launch), .kernel = \"k\"}, &ticket); // first\n}\n";
    write(sandbox, "app.c", source);
    let (mut cc, search_path) =
        (sandbox.command("cc"), format!("-Wl,-rpath,{}", library().parent().unwrap().display()));
    succeed(cc.args(["-g", "app.c", "-o", "app", &search_path, "-I"]).arg(project("include")).arg(library()));
}

#[test("basic")]
fn native_source_is_shown_only_if_it_is_older_than_its_program_and_unchanged() {
    let sandbox = sandbox();
    build_native(&sandbox);
    for mut command in [sandbox.preloaded(sandbox.path("app")), sandbox.recorded("./app")] {
        succeed(&mut command);
        assert_contains(&Page::of(&sandbox, &["run"]).text, "// first");
    }
    await_later_tick();
    edit(&sandbox, "app.c", "first", "other");
    let page = Page::of(&sandbox, &["run"]);
    assert!(!page.text.contains("// other") && page.remark("app.c").unwrap().contains("has changed"));

    // The program was not built again.
    succeed(&mut sandbox.recorded("./app"));
    assert!(!Page::of(&sandbox, &["run"]).text.contains("// other"));
    assert_contains(Page::of(&sandbox, &["run", "--source=."]).remark("app.c").unwrap(), "as it is now");
}

#[test("basic")]
fn only_the_run_itself_takes_fingerprints() {
    let sandbox = sandbox();
    build_native(&sandbox);
    succeed(&mut sandbox.recorded("./app"));
    fs::remove_file(sandbox.recordings()[0].with_extension("symbols")).unwrap();
    for _ in 0..2 {
        assert_contains(Page::of(&sandbox, &["run"]).remark("app.c").unwrap(), "does not say which text ran");
    }

    // A recording that seems to be live is not set aside by the next run.
    let earlier = sandbox.recordings().remove(0);
    let lock = fs::File::open(&earlier).unwrap();
    lock.lock().unwrap();
    succeed(&mut sandbox.recorded("./app"));
    assert_eq!(sandbox.recordings().len(), 2);
    assert!(!Page::of(&sandbox, &[earlier.to_str().unwrap()]).text.contains("// first"));
}

/// A copy of the test program in `bin`, which loads a cubin of a copy of `kernels.cu`. The compiler notes the time and
/// size of a file that is there, and without those the program's own time counts.
fn build_kernel(sandbox: &Sandbox, has_time_and_size: bool) {
    let (source, path) =
        (fs::read_to_string(project("tests/programs/cuda/kernels.cu")).unwrap(), sandbox.path("kernels.cu"));
    write(sandbox, "bin/input.cu", &format!("#line 1 {path:?}\n{source}"));
    if has_time_and_size {
        fs::write(&path, &source).unwrap();
    }
    succeed(sandbox.command(built("compile")).args(["bin/input.cu", "bin/lines.cubin", "-arch=sm_90", "-lineinfo"]));
    if !has_time_and_size {
        fs::write(&path, &source).unwrap();
    }
    symlink(built("libcuda.so.1"), sandbox.path("bin/libcuda.so.1")).unwrap();
    succeed(sandbox.command("cp").arg(built("app")).arg("bin"));
}

fn listing(sandbox: &Sandbox, arguments: &[&str]) -> String {
    stdout(&succeed(sandbox.aiflame(&["report", "run", "--kernel=work"]).args(arguments)))
}

#[test("cuda")]
fn a_kernels_listing_has_only_the_text_that_was_compiled() {
    [true, false].into_iter().for_each(check_listing);
}

fn check_listing(has_time_and_size: bool) {
    let sandbox = sandbox();
    build_kernel(&sandbox, has_time_and_size);
    let record = || succeed(&mut driver::with_case(sandbox.recorded("bin/app"), "graph_only"));
    record();
    let text = listing(&sandbox, &[]);
    assert!(text.contains("kernels.cu\", as it ran") && text.contains("@sine") && !text.contains("--source"), "{text}");

    await_later_tick();
    edit(&sandbox, "kernels.cu", "@sine", "@edit");
    fs::File::open(sandbox.path("kernels.cu"))
        .unwrap()
        .set_modified(SystemTime::now() + Duration::from_secs(2))
        .unwrap();
    for arguments in [&[][..], &["--source=."]] {
        let (text, page) = (listing(&sandbox, arguments), Page::of(&sandbox, &[&["run"], arguments].concat()));
        for text in [text, page.text] {
            assert!(text.contains("has changed since the run") && !text.contains("@edit"));
        }
    }

    if has_time_and_size {
        // The cubin is still the old one.
        fs::File::open(sandbox.path("bin/app"))
            .unwrap()
            .set_modified(SystemTime::now() + Duration::from_secs(4))
            .unwrap();
    }
    record();
    let text = listing(&sandbox, &[]);
    assert!(!text.contains("@edit") && text.matches("--source DIR").count() == 1, "{text}");
    let text = listing(&sandbox, &["--source=."]);
    assert!(text.contains("@edit") && text.contains("kernels.cu\", as it is now"), "{text}");
}

#[test]
fn a_trace_gets_files_only_from_the_named_folders() {
    let sandbox = sandbox();
    let files = ["outside/secret.py", "tree/inside.py", "tree/src/model.py", "tree/utils.py", "package/core.py"];
    files.iter().for_each(|name| write(&sandbox, name, &format!("text of {name}\n").repeat(10)));
    symlink("../outside", sandbox.path("tree/link")).unwrap();
    let [secret, inside] = [files[0], files[1]].map(|name| sandbox.path(name).display().to_string());
    let escapes =
        [&*secret, "outside/secret.py", "../outside/secret.py", "link/secret.py", "src/../../outside/secret.py"];
    let namesakes = ["torch/utils.py", "/usr/lib/python3.12/site-packages/torch/utils.py"];
    trace_naming(
        &sandbox,
        &[&escapes[..], &namesakes, &[&inside, "/home/old/src/model.py", "package/core.py"]].concat(),
    );

    let shown = |page: &Page| files.map(|name| page.text.contains(&format!("text of {name}")));
    let page = Page::of(&sandbox, &["trace.json"]);
    assert_eq!((shown(&page), &page.data["filesRead"]), ([false; 5], &json!([])));
    assert_contains(&page.told, "Pass `--source DIR`");
    let page = Page::of(&sandbox, &["trace.json", "--source=tree", "--source=package"]);
    assert_eq!(shown(&page), [false, true, true, false, true]);
    assert_contains(page.remark("model.py").unwrap(), "tree/src/model.py\", as it is now");

    let through = |folder| {
        trace_naming(&sandbox, &[sandbox.path(format!("{folder}/../tree/src/../inside.py")).to_str().unwrap()]);
        shown(&Page::of(&sandbox, &["trace.json", "--source=tree"]))
    };
    assert_eq!(through("outside"), through("absent"));

    for folder in ["absent", "trace.json"] {
        let output = sandbox.aiflame(&["report", "trace.json", "--source", folder]).output().unwrap();
        assert!(output.status.code() == Some(2) && stderr(&output).contains(folder));
    }
}

#[test]
fn a_report_on_someone_elses_recording_is_the_same_whether_or_not_its_paths_exist() {
    const TEXT: &str = "a text that its author knows\n";
    let sandbox = sandbox();
    fs::create_dir(sandbox.path("run")).unwrap();
    let report = |folder_inode| {
        let [file, library] = ["known.py", "library.so"].map(|name| sandbox.path(name).display().to_string());
        let fingerprint = Fingerprint { bytes: TEXT.len() as u64, sha256: Sha256::digest(TEXT).into(), folder_inode };
        let python = Frame::Python { function: NameId(0), file: NameId(0), line: 1 };
        let definitions = [
            Name(file).into_definition(),
            Stack { caller: None, frame: python }.into_definition(),
            Work::DescribedKernel { name: NameId(0), file: None }.into_definition(),
            PythonFile { path: NameId(0), fingerprint }.into_definition(),
            Module { path: library.into(), identity: ModuleIdentity::Unknown, is_program: true }.into_definition(),
            Stack { caller: None, frame: Frame::Native { module: ModuleId(4), svma: 1 } }.into_definition(),
        ];
        made::write(&sandbox, &definitions, vec![made::launches(made::SITE, 1)]);
        let Page { text, told, .. } = Page::of(&sandbox, &["run"]);
        text + &told
    };
    let without_files = report(0);
    ["known.py", "library.so"].iter().for_each(|name| write(&sandbox, name, TEXT));
    assert!(report(0) == without_files);
    assert_contains(&report(sandbox.path("").metadata().unwrap().ino()), TEXT.trim());
}
