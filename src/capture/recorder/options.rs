//! The recording options. Each is declared once, as a variable and a flag of `record`. The fields of
//! the C configuration follow the same order.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use format::run::Run;
use guest::log::Level;

const MAX_TIMELINE_MB: u64 = 2048;
const MAX_SECONDS: f64 = 1e9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Auto,
    Manual,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sampling {
    Off,
    #[default]
    Low,
    High,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KernelLines {
    /// Only where line tables leave the code as fast as it was.
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    OpenCl,
    Cuda,
    /// Where it is not named, it is on if there is no accelerator.
    Cpu,
    LevelZero,
    Ascend,
}

const BACKENDS: [(&str, Backend); 5] = [
    ("opencl", Backend::OpenCl),
    ("cuda", Backend::Cuda),
    ("cpu", Backend::Cpu),
    ("level-zero", Backend::LevelZero),
    ("ascend", Backend::Ascend),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PyTorch {
    Off,
    On,
    Shapes,
}

impl Backend {
    pub fn name(self) -> &'static str {
        BACKENDS[self as usize].0
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub output: Option<PathBuf>,
    /// By default `Auto` under a preload, and neither where the program links the library.
    pub start: Option<Start>,
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub backends: Vec<Backend>,
    pub backends_were_named: bool,
    pub cupti: Option<PathBuf>,
    pub sampling: Sampling,
    pub kernel_lines: KernelLines,
    pub timeline_mb: u64,
    pub log: Level,
    pub pytorch: PyTorch,
    pub uses_mspti: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            output: None,
            start: None,
            delay: Duration::ZERO,
            duration: None,
            cupti: None,
            backends: BACKENDS.map(|(_, backend)| backend).into(),
            backends_were_named: false,
            sampling: Sampling::Low,
            kernel_lines: KernelLines::Auto,
            timeline_mb: 64,
            log: Level::Info,
            pytorch: PyTorch::On,
            uses_mspti: true,
        }
    }
}

pub struct Declaration {
    pub flag: &'static str,
    pub short_flag: Option<char>,
    pub variable: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    /// The error says what is expected.
    pub set: fn(&mut Options, &OsStr) -> Result<(), String>,
}

pub const OUTPUT_VARIABLE: &str = "AIFLAME_OUTPUT";

pub static DECLARATIONS: [Declaration; 12] = [
    Declaration {
        flag: "output",
        short_flag: Some('o'),
        variable: OUTPUT_VARIABLE,
        value_name: "DIR",
        help: "The run folder [default: aiflame- and the job id, else the date and time]",
        set: |options, value| {
            options.output = Some(value.into());
            if value.is_empty() { Err("expected the name of a folder".into()) } else { Ok(()) }
        },
    },
    Declaration {
        flag: "start",
        short_flag: None,
        variable: "AIFLAME_START",
        value_name: "WHEN",
        help: "auto, or manual to sleep until `aiflame start` or cudaProfilerStart [default: auto]",
        set: |options, value| {
            one_of(value, &[("auto", Start::Auto), ("manual", Start::Manual)]).map(|start| options.start = Some(start))
        },
    },
    Declaration {
        flag: "delay",
        short_flag: None,
        variable: "AIFLAME_DELAY",
        value_name: "SECONDS",
        help: "Begin recording this long after the start [default: 0]",
        set: |options, value| seconds(value).map(|delay| options.delay = delay),
    },
    Declaration {
        flag: "duration",
        short_flag: None,
        variable: "AIFLAME_DURATION",
        value_name: "SECONDS",
        help: "Stop recording after this long; the program goes on [default: 0, for no limit]",
        set: |options, value| seconds(value).map(|time| options.duration = Some(time).filter(|time| !time.is_zero())),
    },
    Declaration {
        flag: "backends",
        short_flag: None,
        variable: "AIFLAME_BACKENDS",
        value_name: "LIST",
        help: "The runtimes to record, separated by commas: opencl, level-zero, cuda, ascend, cpu [default: all, but cpu only without an accelerator]",
        set: |options, value| {
            let names = value.to_string_lossy();
            let backends: Result<_, _> = names.split(',').map(|name| one_of(name.as_ref(), &BACKENDS)).collect();
            backends.map(|backends| (options.backends, options.backends_were_named) = (backends, true))
        },
    },
    Declaration {
        flag: "cupti",
        short_flag: None,
        variable: "AIFLAME_CUPTI",
        value_name: "FILE",
        help: "The libcupti to use [default: the program's own, else one from its wheels or the CUDA toolkit]",
        set: |options, value| {
            std::path::absolute(value).map(|path| options.cupti = Some(path)).map_err(|_| "expected a file".into())
        },
    },
    Declaration {
        flag: "sampling",
        short_flag: None,
        variable: "AIFLAME_SAMPLING",
        value_name: "RATE",
        help: "Instruction samples: off, low (about 1 kHz a thread or multiprocessor) or high (about 10 kHz) [default: low]",
        set: |options, value| {
            let rates = [("off", Sampling::Off), ("low", Sampling::Low), ("high", Sampling::High)];
            one_of(value, &rates).map(|rate| options.sampling = rate)
        },
    },
    Declaration {
        flag: "kernel-lines",
        short_flag: None,
        variable: "AIFLAME_KERNEL_LINES",
        value_name: "WHEN",
        help: "Build kernels with line tables: on, off, or auto for only where that costs no speed [default: auto]",
        set: |options, value| {
            let choices = [("auto", KernelLines::Auto), ("on", KernelLines::On), ("off", KernelLines::Off)];
            one_of(value, &choices).map(|choice| options.kernel_lines = choice)
        },
    },
    Declaration {
        flag: "timeline-mb",
        short_flag: None,
        variable: "AIFLAME_TIMELINE_MB",
        value_name: "MB",
        help: "Room in each recording for the latest single events; totals do not depend on it [default: 64]",
        set: |options, value| {
            let size = value.to_string_lossy().trim().parse().ok().filter(|&size| size <= MAX_TIMELINE_MB);
            options.timeline_mb = size.ok_or(format!("expected a whole number from 0 to {MAX_TIMELINE_MB}"))?;
            Ok(())
        },
    },
    Declaration {
        flag: "log",
        short_flag: None,
        variable: "AIFLAME_LOG",
        value_name: "LEVEL",
        help: "Messages on stderr: quiet, info or debug [default: info]",
        set: |options, value| {
            let levels = [("quiet", Level::Quiet), ("info", Level::Info), ("debug", Level::Debug)];
            one_of(value, &levels).map(|level| options.log = level)
        },
    },
    Declaration {
        flag: "pytorch",
        short_flag: None,
        variable: "AIFLAME_PYTORCH",
        value_name: "WHAT",
        help: "PyTorch's operators, ranges, steps and memory: on, off, or shapes to add operators' inputs [default: on]",
        set: |options, value| {
            let choices = [("on", PyTorch::On), ("off", PyTorch::Off), ("shapes", PyTorch::Shapes)];
            one_of(value, &choices).map(|choice| options.pytorch = choice)
        },
    },
    Declaration {
        flag: "mspti",
        short_flag: None,
        variable: "AIFLAME_MSPTI",
        value_name: "WHEN",
        help: "Time Ascend's kernels with MSPTI: auto for wherever it works, or off to time each call with events [default: auto]",
        set: |options, value| one_of(value, &[("auto", true), ("off", false)]).map(|uses| options.uses_mspti = uses),
    },
];

impl Options {
    pub fn run_folder(&self, run: &Run) -> PathBuf {
        self.output.clone().unwrap_or_else(|| run.default_folder())
    }

    /// A variable with a bad value leaves its option at the default, and gives a complaint.
    pub fn from_variables(value_of: impl Fn(&'static str) -> Option<OsString>) -> (Self, Vec<String>) {
        let (mut options, mut complaints) = (Self::default(), Vec::new());
        for declaration in &DECLARATIONS {
            if let Some(value) = value_of(declaration.variable).filter(|value| !value.is_empty())
                && let Err(expected) = (declaration.set)(&mut options, &value)
            {
                complaints.push(format!("{}={}: {expected}", declaration.variable, value.display()));
            }
        }
        (options, complaints)
    }
}

fn seconds(value: &OsStr) -> Result<Duration, String> {
    let seconds = value.to_string_lossy().trim().parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(format!("expected a number of seconds from 0 to {MAX_SECONDS}"))
}

fn one_of<T: Copy>(value: &OsStr, choices: &[(&str, T)]) -> Result<T, String> {
    let value = value.to_string_lossy();
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim()));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("expected one of: {}", names.join(", "))
    })
}
