//! Recognises the files of unsupported profilers, so that the error can name the profiler.

use std::path::Path;

use anyhow::{Error, anyhow};

use super::paths::file_name;

const NSIGHT_SYSTEMS: &str = "NVIDIA's Nsight Systems";
const ROCPROF: &str = "AMD's rocprof";
pub const XLA: &str = "XLA's profiler, which JAX and TensorFlow use";
pub const ONNX_RUNTIME: &str = "ONNX Runtime's profiler";

const ENDINGS: [(&str, &[&str]); 7] = [
    (NSIGHT_SYSTEMS, &[".nsys-rep", ".qdrep", ".qdstrm"]),
    ("NVIDIA's Nsight Compute", &[".ncu-rep"]),
    ("NVIDIA's nvprof", &[".nvvp"]),
    (XLA, &[".xplane.pb"]),
    ("Perfetto", &[".pftrace", ".perfetto-trace"]),
    ("Linux's perf", &["perf.data"]),
    ("a profiler that writes for speedscope", &[".speedscope.json"]),
];
/// These strings identify a profiler in the first line of a table, or in the first key of a JSON object.
const MARKS: [(&str, &[&str]); 3] = [
    (ROCPROF, &["\"rocprofiler-sdk-tool\"", "Dispatch_Id", "DurationNs"]),
    (NSIGHT_SYSTEMS, &["Total Time (ns)", ",CorrId,", "\"CorrId\""]),
    ("NVIDIA's Nsight Compute", &["==PROF==", "\"Metric Name\""]),
];
/// These table names identify a profiler's SQLite database.
pub const TABLES: [(&str, &str); 4] = [
    (NSIGHT_SYSTEMS, "StringIds"),
    ("NVIDIA's nvprof", "StringTable"),
    (ROCPROF, "rocpd_string"),
    (ROCPROF, "rocpd_op"),
];

/// The error for a file of the named profiler. In a folder, such a file does not count as damage.
#[derive(Debug, thiserror::Error)]
#[error("this file is from {0}, and aiflame cannot read its format")]
pub struct Unsupported(pub &'static str);

/// The error for a file that shows no sign of being a trace.
#[derive(Debug, thiserror::Error)]
#[error("this is neither an aiflame recording nor a PyTorch profiler trace")]
pub struct NoTrace;

pub fn is_no_trace(error: &Error) -> bool {
    error.is::<NoTrace>() || error.is::<Unsupported>()
}

pub fn by_name(path: &Path) -> Option<Error> {
    let name = file_name(path).to_ascii_lowercase();
    let is_its = |ending: &&str| name.trim_end_matches(".gz").ends_with(ending);
    ENDINGS.iter().find(|(_, endings)| endings.iter().any(is_its)).map(|&(profiler, _)| anyhow!(Unsupported(profiler)))
}

/// Recognises a profiler by the first bytes of a file, after decompression.
pub fn by_start(start: &[u8]) -> Option<Error> {
    let start = String::from_utf8_lossy(start);
    let start = start.trim_start_matches('\u{feff}').trim_start();
    let head = start.split(if start.starts_with(['{', '[']) { ':' } else { '\n' }).next()?;
    let found = MARKS.iter().find(|(_, marks)| marks.iter().any(|mark| head.contains(mark)));
    found.map(|&(profiler, _)| anyhow!(Unsupported(profiler)))
}

/// Redacts the error for a symlink in a folder. An error may quote its file in a report, and a link can lead anywhere.
pub fn redacted(error: Error, found_in_folder: &Path) -> Error {
    if !found_in_folder.is_symlink() || !found_in_folder.is_file() {
        return error;
    }
    let plain = anyhow!("it is a link to a file that cannot be used. Copy the file here to see why");
    if is_no_trace(&error) { plain.context(NoTrace) } else { plain }
}
