//! Runs a command without aiflame and with it, and compares.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::programs::{ALL, Backend, built};
use crate::harness::*;

const TIMEOUT: Duration = Duration::from_secs(60);
/// In a command, it stands for nothing, or for what brings aiflame in. Without it, that comes first.
const PROFILER: &str = "{profiler}";

#[derive(Clone, Default)]
pub struct Trial {
    pub words: Vec<OsString>,
    pub backends: Vec<Backend>,
    /// As a shell gives it.
    pub status: i32,
    /// Other libraries, before and after aiflame's.
    pub preloads: [Vec<PathBuf>; 2],
    pub by_record: bool,
    /// The program's standard input stays open until a report has so many launches, with their times.
    pub awaited_launches: Option<u64>,
    /// So many threads may be inside a launch when the process dies. A stack is taken when its call returns.
    pub calls_cut_off: u64,
}

/// All that the program can be seen to do.
#[derive(Debug, PartialEq)]
struct Behaviour {
    status: i32,
    stdout: String,
    stderr: Vec<String>,
}

pub struct Outcome {
    pub backend: Backend,
    pub sandbox: Sandbox,
    pub stdout: String,
    /// aiflame's own.
    pub messages: Vec<String>,
    calls_cut_off: u64,
}

impl Trial {
    pub fn command(words: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { words: words.into_iter().map(Into::into).collect(), backends: ALL.into(), ..Self::default() }
    }

    pub fn program(name: &str, arguments: &str) -> Self {
        Self::command([built(name).into_os_string()].into_iter().chain(arguments.split(' ').map(Into::into)))
    }

    pub fn cases(cases: &str) -> Self {
        Self::program("hazards", cases)
    }

    /// The wrapper is not profiled.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        let profiler = Some(PROFILER).filter(|_| !self.words.iter().any(|word| word == PROFILER));
        self.words.splice(..0, wrapper.iter().copied().chain(profiler).map(Into::into));
        self
    }

    pub fn on(self, backends: &[Backend]) -> Self {
        Self { backends: backends.into(), ..self }
    }

    pub fn ending_with(self, status: i32) -> Self {
        Self { status, ..self }
    }

    pub fn run(&self) -> impl Iterator<Item = Outcome> {
        self.backends.iter().map(|&backend| {
            let what = format!("{:?} on {backend:?}", self.words);
            let (bare, _) = self.observe(backend, &Sandbox::new(Runtime::Pocl), false, &what);
            assert_eq!(bare.status, self.status, "{what} without aiflame: {bare:?}");
            let sandbox = Sandbox::new(Runtime::Pocl);
            let (profiled, messages) = self.observe(backend, &sandbox, true, &what);
            assert_eq!(profiled, bare, "{what}: {messages:?}");
            assert!(!messages.iter().any(|message| message.contains("bug in")), "{what}: {messages:?}");
            note(format!("{what}: {messages:?}"));
            Outcome { backend, sandbox, stdout: profiled.stdout, messages, calls_cut_off: self.calls_cut_off }
        })
    }

    /// Runs it, and asserts that these are all the launches, that each has its time, and that the graph has them.
    #[track_caller]
    pub fn expect(&self, sites: &[(&str, u64)]) {
        for outcome in self.run() {
            outcome.assert_whole(sites);
        }
    }

    pub fn full_command(&self, backend: Backend, sandbox: &Sandbox, is_profiled: bool) -> Command {
        let ours = Some(library()).filter(|_| is_profiled && !self.by_record);
        let mut profiler = vec!["env".into(), "AIFLAME_OUTPUT=run".into(), OsString::from("LD_PRELOAD=")];
        profiler[2].push(std::env::join_paths(self.preloads[0].iter().chain(&ours).chain(&self.preloads[1])).unwrap());
        profiler
            .extend([AIFLAME, "record", "--"].map(Into::into).into_iter().filter(|_| is_profiled && self.by_record));
        let mut words = self.clone().under(&[]).words;
        let place = words.iter().position(|word| word == PROFILER).unwrap();
        words.splice(place..=place, profiler);
        let mut command = backend.command(sandbox, &words[0]);
        command.args(&words[1..]);
        command
    }

    /// It lasts until every process that has the program's output has ended.
    fn observe(&self, backend: Backend, sandbox: &Sandbox, is_profiled: bool, what: &str) -> (Behaviour, Vec<String>) {
        let mut command = self.full_command(backend, sandbox, is_profiled);
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (group, input, (sender, ended)) = (child.id() as i32, child.stdin.take(), mpsc::channel());
        std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
        let deadline = Instant::now() + TIMEOUT;
        let awaited = self.awaited_launches.filter(|_| is_profiled);
        while awaited.is_some_and(|count| launches_so_far(sandbox, backend) < count) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
        drop(input);
        let output = ended.recv_timeout(deadline.saturating_duration_since(Instant::now())).unwrap_or_else(|_| {
            // SAFETY: the group is the one that was made for the command.
            unsafe { libc::kill(-group, libc::SIGKILL) };
            panic!("{what} hung, {} aiflame", if is_profiled { "with" } else { "without" })
        });
        let (messages, stderr) =
            stderr(&output).lines().map(String::from).partition(|line| line.starts_with("aiflame:"));
        let status = output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap());
        (Behaviour { status, stdout: stdout(&output), stderr }, messages)
    }
}

fn launches_so_far(sandbox: &Sandbox, backend: Backend) -> u64 {
    let report = sandbox.aiflame(&["report", "run", "--view", "launches", "--format", "json"]).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&report.stdout).unwrap_or_default();
    // Under MSPTI, the driver keeps the last few times until the device is closed.
    let has_times = report["quality"]["untimed_launches"] == 0 || backend == Backend::Ascend;
    report["view"]["total"].as_u64().filter(|_| has_times).unwrap_or(0)
}

impl Outcome {
    /// Those in the background of a process that ends abruptly are left out.
    #[track_caller]
    pub fn assert_launches(&self, sites: &[(&str, u64)]) -> Folded {
        let launches = self.sandbox.folded("launches");
        let found: Vec<_> = sites.iter().map(|&(site, _)| (site, launches.weight(&[site, "enqueue"]))).collect();
        assert_eq!(found, sites, "{launches:#?}");
        let counts_background = sites.iter().any(|&(site, _)| site == "in_background");
        let uncounted = if counts_background { 0 } else { launches.weight(&["in_background"]) };
        let uncounted = uncounted + launches.weight(&["[unknown caller]"]).min(self.calls_cut_off);
        assert_eq!(launches.total() - uncounted, sites.iter().map(|(_, count)| count).sum::<u64>(), "{launches:#?}");
        launches
    }

    #[track_caller]
    pub fn assert_whole(&self, sites: &[(&str, u64)]) {
        self.assert_launches(sites);
        self.assert_drawn();
        let report = self.sandbox.json();
        let is_finished = report["processes"].as_array().unwrap().iter().all(|process| process["complete"] == true);
        assert!(is_finished && report["quality"]["untimed_launches"] == 0, "{}", report["quality"]);
    }

    #[track_caller]
    pub fn assert_drawn(&self) {
        let drawn = std::fs::read_to_string(self.sandbox.path("run/flamegraph.folded")).unwrap();
        assert_eq!(Folded::parse(&drawn), self.sandbox.folded("time"), "the graph is not that of the whole run");
    }

    #[track_caller]
    pub fn assert_said_once(&self, part: &str) {
        assert_eq!(self.messages.iter().filter(|message| message.contains(part)).count(), 1, "{:?}", self.messages);
    }
}
