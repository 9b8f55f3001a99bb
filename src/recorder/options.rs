//! The recording options. Each is declared once, as a variable and a flag of `record`.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use format::run::Run;
use guest::log::Level;

use crate::{Source, Sources};

const MAX_TIMELINE_MB: u64 = 2048;
const OVERHEAD_PERCENTS: std::ops::RangeInclusive<f64> = 0.1..=50.0;
/// Host sampling gets this part of that budget.
const HOST_SAMPLING_PART: f64 = 0.2;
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

#[derive(Clone, PartialEq)]
pub struct Options {
    pub output: Option<PathBuf>,
    /// By default `Auto` under a preload, and neither where the program links the library.
    pub start: Option<Start>,
    pub delay: Duration,
    pub duration: Option<Duration>,
    /// `None` selects them all.
    pub named_backends: Option<Vec<&'static str>>,
    /// The share of the time that recording may cost. Without one, all of it is recorded.
    pub overhead: Option<f64>,
    pub sampling: Sampling,
    pub timeline_mb: u64,
    pub log: Level,
    pub(crate) known_backends: Vec<&'static str>,
    /// The options of sources, where they differ from their defaults.
    pub(crate) by_type: BTreeMap<TypeId, Arc<dyn SourceOption>>,
}

/// The value of an option that a source declares. Each option has a type of its own.
pub trait SourceOption: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq + Send + Sync> SourceOption for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl PartialEq for dyn SourceOption {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other)
    }
}

pub struct Declaration {
    pub flag: &'static str,
    pub variable: &'static str,
    pub value_name: &'static str,
    /// `{backends}` stands for the names of all backends.
    pub help: &'static str,
    /// It parses a value into the options. The error says what is expected.
    pub set: fn(&mut Options, &OsStr) -> Result<(), String>,
}

pub const OUTPUT_VARIABLE: &str = "AIFLAME_OUTPUT";

static COMMON: [Declaration; 9] = [
    Declaration {
        flag: "output",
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
        variable: "AIFLAME_START",
        value_name: "WHEN",
        help: "auto, or manual to sleep until `aiflame start` or the runtime's own call that starts a profiler [default: auto]",
        set: |options, value| {
            one_of(value, &[("auto", Start::Auto), ("manual", Start::Manual)]).map(|start| options.start = Some(start))
        },
    },
    Declaration {
        flag: "delay",
        variable: "AIFLAME_DELAY",
        value_name: "SECONDS",
        help: "Begin recording this long after the start [default: 0]",
        set: |options, value| seconds(value).map(|delay| options.delay = delay),
    },
    Declaration {
        flag: "duration",
        variable: "AIFLAME_DURATION",
        value_name: "SECONDS",
        help: "Stop recording after this long; the program goes on [default: 0, for no limit]",
        set: |options, value| seconds(value).map(|time| options.duration = Some(time).filter(|time| !time.is_zero())),
    },
    Declaration {
        flag: "overhead",
        variable: "AIFLAME_OVERHEAD",
        value_name: "PERCENT",
        help: "Record in short random windows that cost at most this much, and scale the totals [default: off, for exact totals]",
        set: |options, value| {
            let text = value.to_string_lossy();
            let percent = text.trim().trim_end_matches('%').parse().ok().filter(|it| OVERHEAD_PERCENTS.contains(it));
            options.overhead = match percent {
                Some(percent) => Some(percent / 100.0),
                None if text.trim().eq_ignore_ascii_case("off") => None,
                None => return Err("expected a percentage from 0.1 to 50, or off".into()),
            };
            Ok(())
        },
    },
    Declaration {
        flag: "backends",
        variable: "AIFLAME_BACKENDS",
        value_name: "LIST",
        help: "The runtimes to record, separated by commas: {backends} [default: all, but cpu only without an accelerator]",
        set: |options, value| {
            let known = Vec::from_iter(options.known_backends.iter().map(|&name| (name, name)));
            let names = value.to_string_lossy();
            let backends: Result<_, _> = names.split(',').map(|name| one_of(name.as_ref(), &known)).collect();
            backends.map(|backends| options.named_backends = Some(backends))
        },
    },
    Declaration {
        flag: "sampling",
        variable: "AIFLAME_SAMPLING",
        value_name: "RATE",
        help: "Instruction samples: off, low (about 1 kHz a thread or multiprocessor) or high (about 10 kHz) [default: low]",
        set: |options, value| {
            let rates = [("off", Sampling::Off), ("low", Sampling::Low), ("high", Sampling::High)];
            one_of(value, &rates).map(|rate| options.sampling = rate)
        },
    },
    Declaration {
        flag: "timeline-mb",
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
        variable: "AIFLAME_LOG",
        value_name: "LEVEL",
        help: "Messages on stderr: quiet, info or debug [default: info]",
        set: |options, value| {
            let levels = [("quiet", Level::Quiet), ("info", Level::Info), ("debug", Level::Debug)];
            one_of(value, &levels).map(|level| options.log = level)
        },
    },
];

/// Lists the common options, then those of each source.
pub fn declarations(sources: Sources) -> impl Iterator<Item = &'static Declaration> {
    COMMON.iter().chain(sources.iter().flat_map(|source| source.options()))
}

impl Options {
    pub fn overhead_of_host_sampling(&self) -> Option<f64> {
        self.overhead.map(|share| share * HOST_SAMPLING_PART)
    }

    pub(crate) fn overhead_of_windows(&self) -> Option<f64> {
        self.overhead.map(|share| share * (1.0 - HOST_SAMPLING_PART))
    }

    pub fn defaults(sources: Sources) -> Self {
        Self {
            output: None,
            start: None,
            delay: Duration::ZERO,
            duration: None,
            named_backends: None,
            overhead: None,
            sampling: Sampling::Low,
            timeline_mb: 64,
            log: Level::Info,
            known_backends: sources.iter().filter(|source| source.is_backend()).map(|source| source.name()).collect(),
            by_type: BTreeMap::new(),
        }
    }

    pub fn help_of(&self, declaration: &Declaration) -> String {
        declaration.help.replace("{backends}", &self.known_backends.join(", "))
    }

    pub fn selects(&self, source: &dyn Source) -> bool {
        !source.is_backend() || self.named_backends.as_ref().is_none_or(|names| names.contains(&source.name()))
    }

    /// Returns the value of a source's option.
    pub fn get<T: SourceOption + Clone + Default>(&self) -> T {
        let value = self.by_type.get(&TypeId::of::<T>()).map(|value| &**value as &dyn Any);
        value.and_then(<dyn Any>::downcast_ref).cloned().unwrap_or_default()
    }

    pub fn set<T: SourceOption + Default + PartialEq>(&mut self, value: T) {
        self.by_type.remove(&TypeId::of::<T>());
        if value != T::default() {
            self.by_type.insert(TypeId::of::<T>(), Arc::new(value));
        }
    }

    pub fn run_folder(&self, run: &Run) -> PathBuf {
        self.output.clone().unwrap_or_else(|| run.default_folder())
    }

    /// A variable with a bad value leaves its option at the default, and gives a complaint.
    pub fn from_variables(
        sources: Sources,
        value_of: impl Fn(&'static str) -> Option<OsString>,
    ) -> (Self, Vec<String>) {
        let (mut options, mut complaints) = (Self::defaults(sources), Vec::new());
        for declaration in declarations(sources) {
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

pub fn one_of<T: Copy>(value: &OsStr, choices: &[(&str, T)]) -> Result<T, String> {
    let value = value.to_string_lossy();
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim()));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("expected one of: {}", names.join(", "))
    })
}
