//! The options in force. The environment is read once, before the program can change it or its directory.
//! `aiflame_start` lays its configuration over that.

use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use format::run::Run;

use crate::Recorder;
use crate::options::Options;

pub(crate) struct Configuration {
    at_load: Arc<Settings>,
    pub current: ArcSwap<Settings>,
    /// The complaints about bad variables wait for a launch, since every shell in a run would repeat them.
    pub complaints: Vec<String>,
    /// In the root of a run, this means that it has replaced another program by `exec`.
    pub has_inherited_run: bool,
}

pub struct Settings {
    /// Its `output` is the folder.
    pub options: Options,
    pub run: Run,
    pub folder: PathBuf,
}

impl Settings {
    pub(crate) fn new(options: Options, run: Run) -> Self {
        let folder = options.run_folder(&run);
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        Self { options: Options { output: Some(folder.clone()), ..options }, run, folder }
    }
}

impl Recorder {
    pub(crate) fn configuration(&self) -> &Configuration {
        self.configuration.get_or_init(|| {
            let (options, complaints) = Options::from_variables(self.sources, std::env::var_os);
            let inherited = Run::inherited();
            let has_inherited_run = inherited.is_some();
            let run = inherited.unwrap_or_else(|| Run::begin(Some(std::process::id())));
            let at_load = Arc::new(Settings::new(options, run));
            Configuration { current: Arc::clone(&at_load).into(), at_load, complaints, has_inherited_run }
        })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.configuration().current.load_full()
    }

    /// Unlike [`Self::settings`], it never allocates once the library has been loaded.
    pub fn settings_at_load(&self) -> &Settings {
        &self.configuration().at_load
    }
}
