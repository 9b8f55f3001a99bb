//! The options in force. The environment is read once, before the program can change it or its
//! directory; `aiflame_start` lays its configuration over that.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use arc_swap::ArcSwap;

use super::recorder::options::Options;
use format::run::Run;

static FROM_ENVIRONMENT: LazyLock<Arc<Settings>> = LazyLock::new(|| {
    let (options, complaints) = Options::from_variables(std::env::var_os);
    Arc::new(Settings::new(
        options,
        complaints,
        INHERITED.clone().unwrap_or_else(|| Run::begin(Some(std::process::id()))),
    ))
});
static INHERITED: LazyLock<Option<Run>> = LazyLock::new(Run::inherited);
static CURRENT: LazyLock<ArcSwap<Settings>> = LazyLock::new(|| Arc::clone(&FROM_ENVIRONMENT).into());

pub struct Settings {
    /// Its `output` is the folder.
    pub options: Options,
    /// About bad variables. Every shell in a run would repeat them, so they wait for a launch.
    pub complaints: Vec<String>,
    pub run: Run,
    pub folder: PathBuf,
}

impl Settings {
    fn new(options: Options, complaints: Vec<String>, run: Run) -> Self {
        let folder = options.run_folder(&run);
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        Self { options: Options { output: Some(folder.clone()), ..options }, complaints, run, folder }
    }
}

pub fn settings() -> Arc<Settings> {
    CURRENT.load_full()
}

/// Unlike [`settings`], it never allocates once the library has been loaded.
pub fn run() -> &'static Run {
    &FROM_ENVIRONMENT.run
}

/// For the root of a run, that means that it has replaced another program by `exec`.
pub fn run_was_inherited() -> bool {
    INHERITED.is_some()
}

pub fn options_from_environment() -> Options {
    FROM_ENVIRONMENT.options.clone()
}

pub fn with_options(options: Options) -> Settings {
    let Settings { complaints, run, .. } = &**FROM_ENVIRONMENT;
    Settings::new(options, complaints.clone(), run.clone())
}

pub fn put_in_force(settings: Settings) {
    CURRENT.store(Arc::new(settings));
}
