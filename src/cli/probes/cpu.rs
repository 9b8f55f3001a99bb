use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail};

use super::BUSY_TIME;

const PYTHON: &str = "python3";
/// Keeps a `torch.py` in the working directory from being run.
const PREAMBLE: &str = "import sys
sys.path = [folder for folder in sys.path if folder]
";
const NAME: &str = "import importlib.util
if not importlib.util.find_spec('torch'):
    sys.exit(f'aiflame: {sys.executable} has no PyTorch. Activate the environment of the program, or install torch')
print('PyTorch in', sys.executable)
";
const KEEP_BUSY: &str = "import time
try:
    import torch
except Exception as error:
    sys.exit(f'aiflame: importing torch failed: {error}')
square = torch.ones(256, 256)
square @ square
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    square @ square
";

/// The probe becomes the Python on `PATH`, since the backend's kernels are PyTorch's operators.
pub fn run(busy_device: Option<usize>) -> Result<Vec<String>> {
    let script = [PREAMBLE, if busy_device.is_some() { KEEP_BUSY } else { NAME }].concat();
    let mut python = Command::new(PYTHON);
    python.args(["-c", &script, &BUSY_TIME.as_secs_f64().to_string()]).env("AIFLAME_BACKENDS", "cpu");
    bail!("cannot run {PYTHON}: {}. Put a Python with PyTorch on PATH", python.exec())
}
