//! Recognises the files of unsupported profilers, so that the error can name the profiler.

use std::path::Path;

use anyhow::{Error, anyhow};

use super::files::file_name;
use super::json::NoTrace;

pub const NSIGHT_SYSTEMS: &str = "NVIDIA's Nsight Systems";
pub const ROCPROF: &str = "AMD's rocprof";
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
#[derive(Debug)]
pub struct Foreign(pub &'static str);

impl std::fmt::Display for Foreign {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "this file is from {}, and aiflame cannot read its format", self.0)
    }
}

impl std::error::Error for Foreign {}

pub fn is_no_trace(error: &Error) -> bool {
    error.is::<NoTrace>() || error.is::<Foreign>()
}

pub fn by_name(path: &Path) -> Option<Error> {
    let name = file_name(path).to_ascii_lowercase();
    let is_its = |ending: &&str| name.trim_end_matches(".gz").ends_with(ending);
    ENDINGS.iter().find(|(_, endings)| endings.iter().any(is_its)).map(|&(profiler, _)| anyhow!(Foreign(profiler)))
}

/// Recognises a profiler by the first bytes of a file, after decompression.
pub fn by_start(start: &[u8]) -> Option<Error> {
    let start = String::from_utf8_lossy(start);
    let start = start.trim_start_matches('\u{feff}').trim_start();
    let head = start.split(if start.starts_with(['{', '[']) { ':' } else { '\n' }).next()?;
    let found = MARKS.iter().find(|(_, marks)| marks.iter().any(|mark| head.contains(mark)));
    found.map(|&(profiler, _)| anyhow!(Foreign(profiler)))
}
