//! What a report holds, whether or not a page shows it.

use std::fs;
use std::io::Read;

use base64::Engine;
use serde_json::{Value, json};

use crate::harness::*;
use crate::kineto::event;

/// A part of one.
const KERNEL_LINE: &str = "i < steps";

/// All of the file as text, with its data unpacked; then that data's JSON.
pub fn unpacked(html: &str) -> (String, Value) {
    let packed = html.split_once(r#"type="application/gzip">"#).unwrap().1.split_once('<').unwrap().0;
    let (packed, mut bytes) = (base64::prelude::BASE64_STANDARD.decode(packed).unwrap(), Vec::new());
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    let data = serde_json::from_slice(bytes.split(|&byte| byte == 0).next().unwrap()).unwrap();
    (format!("{html}{}", String::from_utf8_lossy(&bytes)), data)
}

fn html(sandbox: &Sandbox, arguments: &[&str]) -> (String, Value) {
    unpacked(&stdout(&succeed(sandbox.aiflame(arguments).args(["--format", "html"]))))
}

/// One launch under line 10 of each file.
pub fn trace_naming(sandbox: &Sandbox, paths: &[&str]) {
    let events = paths.iter().zip(1_u32..).flat_map(|(path, index)| {
        let start_us = f64::from(index * 10);
        [
            event("python_function", &format!("{path}(10): f"), start_us, 5.0, 0),
            event("cuda_runtime", "cudaLaunchKernel", start_us + 1.0, 1.0, index.into()),
            event("kernel", "work", start_us + 2.0, 2.0, index.into()),
        ]
    });
    fs::write(sandbox.path("trace.json"), json!({"traceEvents": Vec::from_iter(events)}).to_string()).unwrap();
}

fn numbered_lines(word: &str) -> String {
    (1..=20).map(|number| format!("{word} {number};\n")).collect()
}

#[test]
fn an_input_gets_only_the_needed_lines_of_only_source_files() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let write = |name: &str, text: String| fs::write(sandbox.path(name), text).unwrap();
    write("model.py", numbered_lines("wanted").replace("wanted 11;", &"w".repeat(5000)));
    write("key", numbered_lines("private"));
    write("huge.py", numbered_lines("private") + &" ".repeat(16 << 20));
    std::os::unix::fs::symlink("key", sandbox.path("link.py")).unwrap();
    fs::create_dir(sandbox.path("folder.py")).unwrap();
    succeed(sandbox.command("mkfifo").arg("pipe.py"));
    trace_naming(&sandbox, &["model.py", "key", "huge.py", "link.py", "folder.py", "pipe.py", "absent.py"]);

    let told = stderr(&succeed(&mut sandbox.aiflame(&["report", "trace.json", "--source=.", "-o", "report.html"])));
    assert_contains(&told, "holds lines of 1 source file,");
    let (text, data) = unpacked(&fs::read_to_string(sandbox.path("report.html")).unwrap());
    assert_eq!(data["filesRead"], json!(["model.py"]));
    let held = Vec::from_iter((1..=20).filter(|number| text.contains(&format!("wanted {number};"))));
    assert_eq!(held, [7, 8, 9, 10, 12, 13]);
    assert!(text.contains(&"w".repeat(300)) && !text.contains(&"w".repeat(301)));
    assert!(!text.contains("private 10"));

    let (text, data) = html(&sandbox, &["report", "trace.json", "--no-source"]);
    assert!(!text.contains("wanted 10;") && data["filesRead"] == json!([]));
}

#[test]
fn no_source_leaves_out_the_kernels_text_that_a_recording_holds() {
    let (sandbox, split) = (Sandbox::new(Runtime::Pocl), project("tests/fixtures/format-1/split.aiflame"));
    let split = split.to_str().unwrap();
    // A diff names a line by its text, so that it can be matched.
    for command in [&["report", split, "--kernel", "work"][..], &["diff", split, split]] {
        let bare = [command, &["--no-source"]].concat();
        assert_contains(&html(&sandbox, command).0, KERNEL_LINE);
        assert!(!html(&sandbox, &bare).0.contains(KERNEL_LINE), "{command:?}");
    }
    for format in ["text", "json"] {
        let report = ["report", split, "--kernel", "work", "--format", format];
        assert_contains(&stdout(&succeed(&mut sandbox.aiflame(&report))), KERNEL_LINE);
        assert!(!stdout(&succeed(sandbox.aiflame(&report).arg("--no-source"))).contains(KERNEL_LINE));
    }
}

#[test]
fn a_view_that_was_asked_for_must_have_data() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    trace_naming(&sandbox, &["model.py"]);
    let message = refusal(&mut sandbox.aiflame(&["report", "trace.json", "--view", "bytes", "-o", "report.html"]), 1);
    assert_contains(&message, "there is no data for a graph of bytes transferred");
    assert!(!sandbox.path("report.html").exists());
    assert_eq!(html(&sandbox, &["report", "trace.json", "--view", "launches"]).1["view"], "launches");
}
