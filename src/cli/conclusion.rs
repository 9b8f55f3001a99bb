//! Concludes a run: draws its folder's graph, and summarises it.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::last_screen::{self, Ending};
use super::tell;
use analysis::run::summary::RunSummary;
use analysis::views::View;
use format::folder::{RunFolder, is_being_written};
use format::run::Run;
use guest::log::Level;
use guest::panic_guard::await_until;
use guest::threads::done_within;
use publish::Drawing;
use recorder::Sources;
use recorder::lifecycle::{no_launches, no_launches_in_brief};
use recorder::options::Options;
use recorder::session::FOLDER_TIMEOUT;
use text::shell_word;

const SUMMARY_ROWS: usize = 5;
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(1);
/// The user may have interrupted the drawing because the filesystem hangs.
const CLEANING_TIMEOUT: Duration = Duration::from_millis(200);

/// Holds what is needed to conclude a run when its job has ended.
pub struct Conclusion<'a> {
    pub folder: &'a Path,
    pub run: &'a Run,
    pub may_remove_folder: bool,
    pub options: &'a Options,
    pub sources: Sources,
}

impl Conclusion<'_> {
    pub fn draw(&self) {
        let messages = match self.has_recordings() {
            Ok(true) => conclude(self.folder, self.run, Ending::OfJob, Some(self.sources)),
            Ok(false) => vec![no_launches(self.sources)],
            Err(error) => vec![format!("no flame graph: cannot read {}: {error}", self.folder.display())],
        };
        messages.iter().for_each(|message| self.tell(message));
    }

    pub fn tell_of_no_graph(&self, cause: impl Display) {
        let folder = shell_word(self.folder.display());
        self.tell(format_args!("no flame graph: {cause}. For one, run: aiflame report {folder} -o flamegraph.svg"));
    }

    pub fn clean_up_after(&self, drawing_pid: u32) {
        let folder = self.folder.to_owned();
        let _ = done_within(CLEANING_TIMEOUT, move || RunFolder(&folder).remove_partial_files_of(drawing_pid));
    }

    fn tell(&self, message: impl Display) {
        if self.options.log != Level::Quiet {
            tell(message);
        }
    }

    /// Also removes the folder if we named it and it stayed empty.
    pub fn has_recordings(&self) -> io::Result<bool> {
        let may_remove = self.may_remove_folder;
        unless_hung(self.folder, move |folder| {
            let recordings = RunFolder(folder).data_files().unwrap_or_default();
            if may_remove && recordings.is_empty() {
                RunFolder(folder).remove_if_unused();
            }
            // The signal that ended the job has often reached its workers too, and they are finishing.
            await_until(Instant::now() + STRAGGLER_TIMEOUT, || !recordings.iter().any(|path| is_being_written(path)));
            Ok(!recordings.is_empty())
        })
    }
}

pub fn unless_hung(folder: &Path, work: impl FnOnce(&Path) -> io::Result<bool> + Send + 'static) -> io::Result<bool> {
    let folder = folder.to_owned();
    done_within(FOLDER_TIMEOUT, move || work(&folder)).map_err(io::Error::other)?
}

/// Draws for programs that run on. Returns what to tell the user.
pub fn draw(folder: &Path, run: &Run) -> Vec<String> {
    conclude(folder, run, Ending::OfWindow, None)
}

/// With `sources`, a run that launched nothing gets a hint at why.
fn conclude(folder: &Path, run: &Run, ending: Ending, sources: Option<Sources>) -> Vec<String> {
    let no_graph = |error: anyhow::Error| format!("no flame graph: {error:#}");
    let concluded = || -> Result<Vec<String>> {
        let lock = RunFolder(folder).lock()?;
        let mut drawing = Drawing::with_summary(folder, run, RunSummary::new(SUMMARY_ROWS))?;
        // The graph is written and dropped first, so that it does not depend on the analysis, nor add to its memory.
        let graph = drawing.take_graph();
        let is_of_host = matches!(graph, Ok((View::Wall, _)));
        let hint = sources.filter(|_| is_of_host).map(no_launches_in_brief);
        let written = graph.and_then(|graph| drawing.write(graph));
        drop(lock);
        let last = Vec::from_iter(
            hint.into_iter().chain([written.map_or_else(no_graph, |path| format!("wrote {}", path.display()))]),
        );
        let summary = drawing.summary.unwrap_or_default();
        Ok([last_screen::lines(folder, &summary, drawing.quality, ending, last.len()), last].concat())
    };
    concluded().unwrap_or_else(|error| vec![no_graph(error)])
}
