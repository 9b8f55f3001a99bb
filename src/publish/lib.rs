//! Draws flame graphs for a run folder, and for the program that is being profiled.

use std::collections::BTreeSet;
use std::io;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use analysis::flame_graph::FlameGraph;
use analysis::flame_graph::limits::GraphLimits;
use analysis::run::graph::RunGraph;
use analysis::run::summary::RunSummary;
use analysis::study::Study;
use analysis::views::{Frames, View};
use format::folder::{FOLDED_NAME, RunFolder, SVG_NAME, is_being_written, replace_file, replace_file_with};
use format::run::Run;
use guest::log;
use guest::threads::done_within;
use load::{BatchSink, Caller, UNFINISHED, load_from_memory, load_in_batches, load_with_samples};
use profile::{Interval, Process, Profile, Quality, StreamedTimeline};
use recorder::Recorder;
use recorder::session::Refusal;
use render::graph::{folded, svg};
use render::{Format, Report, pprof};
use text::shell_word;

/// The umask applies to it, as for any file that a program writes.
const GRAPH_MODE: u32 = 0o666;
const DRAW_TIMEOUT: Duration = Duration::from_secs(60);
/// With the SVG, the graphs of a run take less than 30 MB.
const FOLDED_LIMITS: GraphLimits = GraphLimits { folded_bytes: 20_000_000, ..GraphLimits::NONE };

/// The time of the last reset, where the next report begins. It is 0 until there has been one.
static RESET_UNIX_NS: AtomicU64 = AtomicU64::new(0);

/// All that is kept of a run's recordings to draw it.
pub struct Drawing {
    folder: PathBuf,
    deadline: Instant,
    /// A thread adds one batch to the graph while the next is loaded. It is `None` before the first batch.
    graph: Option<io::Result<JoinHandle<Result<RunGraph>>>>,
    programs: BTreeSet<String>,
    pub quality: Quality,
    pub summary: Option<RunSummary>,
}

impl Drawing {
    /// Loads a run for the command. The caller holds the folder's lock.
    pub fn with_summary(folder: &Path, run: &Run, summary: RunSummary) -> Result<Self> {
        Self::load(folder, run, Caller::COMMAND, Some(summary))
    }

    fn load(folder: &Path, run: &Run, caller: Caller, summary: Option<RunSummary>) -> Result<Self> {
        let (deadline, (graph, programs, quality)) = (Instant::now() + DRAW_TIMEOUT, Default::default());
        let mut drawing = Self { folder: folder.into(), deadline, graph, programs, quality, summary };
        load_in_batches(folder, run, caller, &mut drawing)?;
        Ok(drawing)
    }

    /// The error says why there is nothing to draw.
    pub fn take_graph(&mut self) -> Result<(View, FlameGraph)> {
        self.await_graph()?.finish()
    }

    fn await_graph(&mut self) -> Result<RunGraph> {
        let Some(adding) = self.graph.take() else { return Ok(RunGraph::default()) };
        adding.context("cannot start a thread")?.join().unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Writes the folded stacks and the SVG, and returns the SVG's path.
    pub fn write(&self, (view, graph): (View, FlameGraph)) -> Result<PathBuf> {
        let scaling = view.scaling(&self.quality);
        let write_folded = |file: &mut dyn io::Write| folded::write(&graph.within(FOLDED_LIMITS), scaling, file);
        replace_file_with(&self.folder.join(FOLDED_NAME), GRAPH_MODE, write_folded)
            .with_context(|| format!("cannot write {FOLDED_NAME}"))?;
        let (path, svg) =
            (self.folder.join(SVG_NAME), svg::render(self.programs.iter().map(String::as_str), view, scaling, &graph)?);
        replace_file(&path, svg.as_bytes(), GRAPH_MODE).with_context(|| format!("cannot write {SVG_NAME}"))?;
        Ok(path)
    }
}

impl BatchSink for Drawing {
    fn add_batch(&mut self, batch: Profile) {
        self.programs.extend(batch.listed_processes().iter().map(|process| process.program.clone()));
        // The graph reads the batch's own count of missing kernels, to say why it is empty.
        self.quality.absorb(batch.quality.clone());
        self.summary.iter_mut().for_each(|summary| summary.add(&batch));
        let (graph, folder) = (self.await_graph(), self.folder.clone());
        let add = move || graph.and_then(|mut graph| graph.add(&Study::whole(batch), &folder).map(|()| graph));
        self.graph = Some(std::thread::Builder::new().spawn(add));
    }

    fn start_again(&mut self) {
        let _ = self.await_graph();
        self.quality = Quality { notes: std::mem::take(&mut self.quality.notes), ..Quality::default() };
        self.summary.iter_mut().for_each(|summary| *summary = RunSummary::new(summary.rows));
    }

    fn check_deadline(&self) -> Result<()> {
        ensure!(
            Instant::now() < self.deadline,
            "gave up after {DRAW_TIMEOUT:?}. For the graph, run: aiflame report {} -o {SVG_NAME}",
            shell_word(self.folder.display())
        );
        Ok(())
    }

    fn add_timeline(&mut self, process: &Process, timeline: &dyn StreamedTimeline) {
        self.summary.iter_mut().for_each(|summary| summary.add_steps(process, timeline));
    }
}

/// Draws as a process exits under a bare preload, unless another process is still recording in the folder.
pub fn draw_if_last(folder: &Path, run: &Run) {
    let drawn = || -> Result<()> {
        let _lock = RunFolder(folder).lock()?;
        let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
        let drawn_at = modified(&folder.join(SVG_NAME));
        let finished = || -> Result<Option<Vec<_>>> {
            let recordings = RunFolder(folder).data_files()?;
            Ok(recordings.iter().map(|path| (!is_being_written(path)).then(|| modified(path))).collect())
        };
        let mut due = finished()?.filter(|times| times.iter().any(|&time| time >= drawn_at));
        while let Some(times) = due {
            let mut drawing = Drawing::load(folder, run, Caller::PROFILED_PROGRAM, None)?;
            drawing.quality.notes.iter().for_each(log::once);
            let graph = drawing.take_graph()?;
            log::info(format_args!("wrote {}", drawing.write(graph)?.display()));
            // A process that gave up waiting for the lock may have come and gone meanwhile.
            due = finished()?.filter(|now| *now != times);
        }
        Ok(())
    };
    // Without a folder there is no recording, and the collector has said why.
    if folder.is_dir()
        && let Err(error) = drawn()
    {
        log::info(format_args!("no flame graph in {}: {error:#}", folder.display()));
    }
}

/// Draws for a program that goes on running. Returns the SVG's path.
pub fn draw_now(folder: &Path, run: &'static Run) -> Result<PathBuf, Refusal> {
    let failure = format!("no flame graph in {}", folder.display());
    let folder = folder.to_owned();
    let drawn = done_within(DRAW_TIMEOUT, move || {
        let _lock = RunFolder(&folder).lock()?;
        let mut drawing = Drawing::load(&folder, run, Caller::PROFILED_PROGRAM, None)?;
        let graph = match drawing.take_graph() {
            Ok(graph) => graph,
            Err(error) => return anyhow::Ok(Err(Refusal::NoData(error.to_string()))),
        };
        drawing.quality.notes.iter().filter(|note| *note != UNFINISHED).for_each(log::once);
        drawing.write(graph).map(Ok)
    });
    drawn
        .and_then(|drawn| drawn.map_err(|error| format!("{error:#}")))
        .map_err(|cause| Refusal::Io(format!("{failure}: {cause}")))?
}

/// Renders this process's profile since the last `reset`.
pub fn report_now(recorder: &'static Recorder, view: &str, format: &str, reset: bool) -> Result<Vec<u8>, Refusal> {
    let (view, format): (View, Format) = (choice("view", view)?, choice("format", format)?);
    if format == Format::Chrome {
        let reason =
            "the format chrome needs the timeline, which only the run folder has: run `aiflame report` on that";
        return Err(Refusal::InvalidArgument(reason.into()));
    }
    let failed = |error: anyhow::Error| Refusal::Internal(format!("{error:#}"));
    recorder.with_snapshot(reset, matches!(view, View::Wall | View::Cpu), |recording, samples| {
        let now_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64);
        let start_ns = recording.process.start_unix_ns.max(RESET_UNIX_NS.load(Ordering::Relaxed));
        let rendered = done_within(DRAW_TIMEOUT, move || {
            let profile = match samples {
                Some(samples) => load_with_samples(recording, &samples),
                None => load_from_memory(&recording),
            };
            let study = Study::whole(profile.map_err(failed)?);
            let graph = view.flame_graph(Frames::All, &study).map_err(|error| Refusal::NoData(error.to_string()))?;
            let (report, mut bytes) = (Report { study: &study, view, graph: &graph }, Vec::new());
            match format {
                Format::Pprof => pprof::write(report, Interval::between(start_ns, now_ns), &mut bytes),
                _ => format.write(report, &mut bytes),
            }
            .map_err(failed)?;
            Ok(bytes)
        });
        let bytes = rendered.map_err(|cause| Refusal::Internal(format!("no report: {cause}")))??;
        if reset {
            RESET_UNIX_NS.store(now_ns, Ordering::Relaxed);
        }
        Ok(bytes)
    })
}

fn choice<T: ValueEnum>(what: &str, name: &str) -> Result<T, Refusal> {
    T::from_str(name, true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        Refusal::InvalidArgument(format!("there is no {what} {name:?}; expected one of: {}", names.join(", ")))
    })
}
