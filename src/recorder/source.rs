//! What a runtime or a framework implements to be recorded, and the handle that it reports through.

use std::ffi::OsString;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::atomic::Ordering;

use format::records::{GeneratedCall, NameId, OperatorId};
use guest::loader::LoadedModule;
use guest::log;
use guest::panic_guard::{contained, lock};
use probe::Probe;

use crate::options::Declaration;
use crate::reports::Reports;
use crate::{Call, Recorder};

pub type Sources = &'static [&'static dyn Source];
/// Work for the I/O thread, whose descriptors are not the program's. It must call no runtime.
pub type FileWork = Box<dyn FnOnce() -> Reports + Send>;

/// The reason for [`Source::missed`] of a runtime that can only be joined when the library is loaded.
pub const LEFT_OUT_AT_LOAD: &str = "AIFLAME_BACKENDS left it out when the library was loaded";

/// A runtime, a framework or a sampler. Every method but `name` and `install` may be left out.
///
/// The command calls those up to `probe`, and never installs a source. The rest run in the profiled program, whether or
/// not `--backends` has selected the source.
pub trait Source: Sync {
    fn name(&self) -> &'static str;

    /// Whether `--backends` selects it by its name. A framework is no backend, and has an option of its own.
    fn is_backend(&self) -> bool {
        true
    }

    /// Each becomes a flag of `record` and a variable.
    fn options(&self) -> &'static [Declaration] {
        &[]
    }

    /// The variables that make its runtime load our `library`, with their values. A user who sets the first asks for a
    /// recording, as with a preload.
    fn variables(&self, _library: &Path) -> Vec<(&'static str, OsString)> {
        Vec::new()
    }

    /// How the file names begin of the libraries that read those variables. They find them in a cleared environment too.
    fn libraries(&self) -> &'static [&'static str] {
        &[]
    }

    /// Says what in the environment keeps its runtime from loading us, for a run without launches.
    fn obstacle(&self) -> Option<String> {
        None
    }

    /// Its section of `aiflame doctor`.
    fn probe(&self) -> Option<Probe> {
        None
    }

    /// Runs in our library's constructor, in every shell and launcher too, so it starts no thread and creates no file.
    fn install(&'static self, recorder: RecorderHandle);

    /// Runs on a thread of the program's in `aiflame_start`, to join what was loaded before us. For a framework it also
    /// runs after `install`, and in [`Recorder::install_frameworks`].
    fn install_late(&'static self) {}

    /// Says why it is too late to record this backend, so that `aiflame_start` refuses to.
    fn missed(&self) -> Option<&'static str> {
        None
    }

    /// A library is about to run its constructors. The loader has relocated it, and unloads nothing meanwhile.
    fn on_library(&'static self, _library: &LoadedModule) {}

    fn on_framework(&'static self, _framework: Framework) {}

    /// An operator has begun inside `parent`. It is called only after [`RecorderHandle::observe_operators`].
    fn on_operator(&'static self, _name: &[u8], _operator: OperatorId, _parent: Option<OperatorId>) {}

    /// [`Recorder::follows_scopes`] may have changed. It runs on any thread, whether or not the window is open.
    fn on_following(&'static self) {}

    fn on_generated_code(&'static self, _code: &GeneratedCode) {}

    /// Whether the library of this file name holds kernels of this framework's operators for the processor.
    fn has_kernels_in(&self, _file_name: &str) -> bool {
        false
    }

    /// Returns the calls of kernels in a Python file, if its compiler generated that. It may read the file. The host
    /// sampler asks from any process, where the source need not be installed.
    fn generated_calls(&self, _file: NameId, _path: &str) -> Vec<GeneratedCall> {
        Vec::new()
    }

    /// Runs just after the window has opened, and just before it closes.
    fn set_recording(&'static self, _on: bool) {}

    /// The collector calls it in each round. It must neither wait for a device nor open a file. If `is_urgent`, somebody
    /// is waiting for all that there is.
    fn poll(&'static self, _reports: &mut Reports, _is_urgent: bool) {}

    /// The collector asks before each round. While it `is_asleep`, nothing is recorded and nothing is in flight.
    fn file_work(&'static self, _is_asleep: bool) -> Option<FileWork> {
        None
    }

    /// Somebody is waiting for the run folder to be up to date. The work waits, for a limited time, until the files that
    /// the source writes itself are.
    fn write_own_files(&'static self) -> Option<FileWork> {
        None
    }

    /// Counts the threads that it has started. Each must exist for as long as it is counted.
    fn own_threads(&self) -> u64 {
        0
    }

    /// Takes all that its runtime still holds, for the last `poll`. It may be called more than once.
    fn shut_down(&'static self) {}
}

/// Where a framework that has been loaded is going to run its operators.
#[derive(Clone, Copy, PartialEq)]
pub enum Framework {
    /// Its operators are not recorded.
    Off,
    OnProcessor,
    MayUseAccelerator,
}

/// Host code that no file holds, for a sampler to name.
pub enum GeneratedCode<'a> {
    /// An ELF image whose sections carry their run-time addresses.
    Image { bytes: &'a [u8], copied_ns: u64 },
    /// It takes the place of any functions that were at these addresses.
    Function { name: &'a str, avma: Range<u64> },
}

/// A source's handle on the recorder. It stays valid in a forked child.
#[derive(Clone, Copy)]
pub struct RecorderHandle {
    pub(crate) recorder: &'static Recorder,
    /// The source's place in the list.
    pub(crate) index: usize,
}

impl Deref for RecorderHandle {
    type Target = &'static Recorder;

    #[inline]
    fn deref(&self) -> &&'static Recorder {
        &self.recorder
    }
}

impl RecorderHandle {
    fn source(self) -> &'static dyn Source {
        self.sources[self.index]
    }

    /// Whether the options that are in force select this source.
    pub fn is_selected(self) -> bool {
        self.settings().options.selects(self.source())
    }

    pub fn was_selected_at_load(self) -> bool {
        self.settings_at_load().options.selects(self.source())
    }

    /// Whether it was selected when the window last opened. This one is cheap enough for a launch.
    #[inline]
    pub fn is_in_window(self) -> bool {
        self.window.selected.load(Ordering::Relaxed) & 1 << self.index != 0
    }

    /// Begins a call of the program's, before it is forwarded. `None` while this source is not being recorded.
    #[inline]
    pub fn begin_call(self, name: &'static str, runs_kernels: bool) -> Option<Call> {
        Call::begin(self.recorder, name, runs_kernels).filter(|_| self.is_in_window())
    }

    /// The same for a wait. `None` too in a process that has launched nothing, and so has nothing to wait for.
    pub fn begin_wait(self, name: &'static str) -> Option<Call> {
        self.started().and_then(|_| self.begin_call(name, false)).map(|call| call.blocking(true))
    }

    /// Forwards a call that waits for a device, and records the wait whatever the call returns.
    pub fn forward_wait<T>(self, name: &'static str, forward: impl FnOnce() -> T) -> T {
        let call = contained(|| self.begin_wait(name)).flatten();
        let result = forward();
        contained(|| call.map(Call::waited));
        result
    }

    /// Numbers a queue across all sources. Two runtimes may give one GPU the same name, and their queues would be one
    /// stream if they had the same number too.
    pub fn queue_ordinal(self, queue: usize) -> u32 {
        lock(&self.process().queues).insert_full((self.index, queue)).0 as u32
    }

    pub fn is_kernel_library(self, file_name: &str) -> bool {
        self.sources.iter().any(|source| source.has_kernels_in(file_name))
    }

    pub fn observe_operators(self) {
        self.operator_observers.fetch_or(1 << self.index, Ordering::Relaxed);
    }

    /// Tells the user why this source records nothing, in the place of the advice for a run without launches.
    pub fn give_up(self, message: &str) {
        self.has_explained_silence.store(true, Ordering::Relaxed);
        log::info(message);
    }

    /// For a source's own exit handler. Outside a signal handler the source shuts down at once, on the thread that its
    /// runtime expects. Inside one, the collector does that. False if there is no collector to do it.
    pub fn shut_down_for_exit(self) -> bool {
        self.recorder.shut_down_for_exit(self.source())
    }
}
