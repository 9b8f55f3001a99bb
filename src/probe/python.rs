//! The probe of the Python on `PATH`, and what a framework's probe needs to run that Python.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Error, Result, anyhow};

use super::{Probe, has_frame, listed};
use profile::Profile;

const PYTHON: &str = "python3";
/// Keeps a `torch.py` in the working directory from being run.
const PREAMBLE: &str = "import sys; sys.path = [folder for folder in sys.path if folder]\n";
const NAME: &str = "import platform
print(platform.python_implementation(), platform.python_version(), 'at', sys.executable)
";
/// A copy of the context has the range only if ranges follow tasks.
const LAUNCH: &str = "import contextvars, ctypes
library = ctypes.PyDLL(None)
class Launch(ctypes.Structure):
    _fields_ = [('size', ctypes.c_size_t), ('kernel', ctypes.c_char_p), ('rest', ctypes.c_size_t * 3)]
def probe():
    library.aiflame_add_launch(ctypes.byref(Launch(ctypes.sizeof(Launch), b'probe')), ctypes.byref(ctypes.c_uint64()))
library.aiflame_python_range_begin(ctypes.c_uint64(1), b'inherited')
context = contextvars.copy_context()
library.aiflame_python_range_end(ctypes.c_uint64(1))
context.run(probe)
";
const LAUNCHING_FRAME: &str = "py::probe (<string>:7)";

pub const PROBE: Probe = Probe { title: "Python", run, findings, if_unrecorded: None };

fn run(busy_device: Option<usize>) -> Result<Vec<String>> {
    Err(exec_python(&mut command(if busy_device.is_some() { LAUNCH } else { NAME })))
}

pub fn command(script: &str) -> Command {
    let mut python = Command::new(PYTHON);
    python.args(["-c", &[PREAMBLE, script].concat()]);
    python
}

/// Replaces this process with Python. It returns only if that fails.
pub fn exec_python(python: &mut Command) -> Error {
    anyhow!("cannot run {PYTHON}: {}. Put the program's Python on PATH", python.exec())
}

fn findings(profile: &Profile) -> Vec<String> {
    let has = |name| profile.launches.iter().any(|it| has_frame(profile, it.stack, name));
    let abilities = [("Python frames", has(LAUNCHING_FRAME)), ("ranges that follow tasks", has("inherited"))];
    let notes = profile.quality.notes.iter().filter(|note| note.contains("Python"));
    listed(&abilities, "").chain(notes.map(|note| format!("- {note}"))).collect()
}
