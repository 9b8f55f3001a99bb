//! The host sampler: it looks at every thread of a tree of processes, running or blocked, and writes a file of its own.
//!
//! It knows a process only by its pid, so the same code runs beside a job and on a thread inside one. It sends no signal,
//! stops no thread and dereferences none of the program's pointers.

mod account;
mod budget;
mod bulletin;
mod device_waits;
mod frames;
mod linux_frames;
mod look;
mod modules;
pub mod options;
mod output;
mod perf;
mod process;
mod procfs;
mod program;
mod quota;
mod refusals;
mod scopes;
mod spinning;
#[cfg(test)]
mod tests;
mod thread;
mod tree;
mod waits;
mod window;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use format::records::{Key, Sums};
use format::remedies::{Remedy, with_remedy};
use format::run::Run;
use guest::clock::{monotonic_ns, thread_cpu_ns};
use guest::seccomp;

use self::budget::{Budget, JobUse};
use self::look::Tools;
use self::output::Output;
pub use self::perf::explain_perf_error;
use self::process::Process;
use self::quota::Quota;
use self::tree::Tree;

/// As for a recording, a sampler that is killed loses under a second.
const FLUSH_INTERVAL_NS: u64 = 400_000_000;
/// If the sampler itself was held up for longer, no sample stands for that time.
const MAX_STALL_NS: u64 = 500_000_000;
/// While no process is sampled, a window that opens is noticed after between these two times. In between, the pause is
/// this many times as long as looking took.
const PAUSED_INTERVAL_NS: (u64, u64) = (40_000_000, 400_000_000);
const PAUSED_SPACING: u64 = 300;

pub struct Settings {
    /// This process is sampled, with its descendants.
    pub root_pid: u32,
    pub folder: PathBuf,
    pub run: Run,
    /// No Python file was loaded before this time, so one that is older is the one that ran.
    pub program_start_unix_ns: u64,
    /// The size of one recording's timeline.
    pub timeline_bytes: u64,
    /// The share of the time that `--overhead` leaves for sampling.
    pub max_share: Option<f64>,
    pub sources: recorder::Sources,
    /// Yama lets the sampler read a new process only once that has named it.
    pub awaits_yama: bool,
}

impl Settings {
    /// Whether the sampler is a thread of the first process.
    fn is_inside(&self) -> bool {
        self.root_pid == std::process::id()
    }
}

/// It must stay on one thread, whose time on a processor it keeps within its budget.
pub struct Sampler {
    tree: Tree,
    tools: Tools,
    budget: Budget,
    quota: Option<Quota>,
    /// When the last round was due to be followed by the next.
    due_ns: u64,
    paused_ns: u64,
    flushed_ns: u64,
    was_on: bool,
    is_inside: bool,
}

impl Sampler {
    /// The file is created with the first flush that has samples.
    pub fn new(settings: Settings) -> Self {
        let mut tools = Tools::new(Output::new(&settings));
        tools.awaits_yama = settings.awaits_yama;
        let (tree, now_ns) = (Tree::new(&settings), monotonic_ns());
        if !procfs::is_of_own_namespace() {
            tools
                .output
                .note(&with_remedy("the host was not sampled, as /proc does not show its threads", Remedy::MountProc));
        }
        let quota = Quota::find(&mut tools.output);
        Self {
            tree,
            tools,
            budget: Budget::new(settings.max_share),
            quota,
            due_ns: now_ns,
            paused_ns: 0,
            flushed_ns: now_ns,
            was_on: false,
            is_inside: settings.is_inside(),
        }
    }

    /// Returns the path that its file has, or will have.
    pub fn path(&self) -> PathBuf {
        self.tools.output.path()
    }

    /// Whether the first process has become the job.
    pub fn has_job_begun(&self) -> bool {
        self.tree.processes.iter().any(|process| !process.is_ours)
    }

    /// Looks once at the threads of the processes whose window is open. `is_run_on` is for those that have none.
    pub fn look(&mut self, is_run_on: bool) {
        let (now_ns, start_cpu_ns, was_on) = (monotonic_ns(), (!self.was_on).then(thread_cpu_ns), self.was_on);
        self.follow_seccomp();
        guest::memory_file::close();
        self.tree.follow(now_ns, was_on, !was_on && !is_run_on, &mut self.tools);
        let (processes, output) = (&mut self.tree.processes, &mut self.tools.output);
        let is_flush_wanted = window::follow(processes, is_run_on, self.is_inside, now_ns, output);
        let is_on = processes.iter().any(|process| process.is_on);
        if now_ns > self.due_ns + MAX_STALL_NS {
            self.tree.processes.iter_mut().for_each(|process| process.miss(self.due_ns, now_ns, &mut self.tools));
        }
        if std::mem::replace(&mut self.was_on, is_on) != is_on {
            self.quota.iter_mut().for_each(|quota| quota.update(!is_on, &mut self.tools.output));
        }
        self.budget.begin_round();
        let (tools, budget) = (&mut self.tools, &mut self.budget);
        self.tree.for_each_in_turn(|process| {
            if is_on && process.is_on { process.round(tools, budget) } else { process.pause(tools) }
        });
        let is_saturated = self.budget.is_saturated();
        self.budget.excusing(|| self.tools.linux.read_some(is_saturated));
        self.tools.output.is_awaited |= is_flush_wanted;
        if now_ns >= self.flushed_ns + FLUSH_INTERVAL_NS || is_flush_wanted || (was_on && !is_on) {
            self.flush();
        }
        let used_ns = self.tree.processes.iter().map(|process| process.used_ns).filter(|&ns| ns > 0);
        let has_launched = self.is_inside || self.tree.processes.iter().any(|process| process.bulletin.is_some());
        let job = JobUse { busy_processes: used_ns.clone().count(), cpu_ns: used_ns.sum(), has_launched };
        let interval_ns = self.budget.end_round(job);
        let paused_ns = || {
            let spacing_ns = start_cpu_ns.map_or(0, |start_ns| PAUSED_SPACING * (thread_cpu_ns() - start_ns));
            // One dear look, as when a program's libraries are read, says little of the next.
            spacing_ns.min(self.paused_ns * 3 / 2).clamp(PAUSED_INTERVAL_NS.0, PAUSED_INTERVAL_NS.1)
        };
        self.paused_ns = if is_on { 0 } else { paused_ns() };
        self.due_ns = monotonic_ns() + if is_on { interval_ns } else { self.paused_ns };
    }

    /// A seccomp filter that the program has added may kill it for our calls, if we are a thread of it.
    fn follow_seccomp(&mut self) {
        // Each read of memory goes by the answer.
        seccomp::PROCESS_VM_READV.is_fatal();
    }

    /// Sleeps until the next round, or until `sleep` returns early. A thread that had no processor gives its sample when it
    /// gets one, and only `is_woken` ends the wait for that.
    pub fn wait(&mut self, is_woken: Option<&AtomicBool>, sleep: impl FnOnce(Duration)) {
        while let Some(left_ns) = self.due_ns.checked_sub(monotonic_ns()) {
            let events = Vec::from_iter(self.tree.processes.iter().flat_map(Process::armed_events));
            if events.is_empty() {
                return sleep(Duration::from_nanos(left_ns));
            }
            let ready = perf::wait_unless_woken(&events, self.due_ns, is_woken);
            if ready.is_empty() {
                return;
            }
            self.tree.processes.iter_mut().for_each(|process| process.collect(&ready, &mut self.tools));
        }
    }

    /// Writes all that is known.
    pub fn flush(&mut self) {
        self.tree.processes.iter_mut().for_each(|process| process.settle(&mut self.tools));
        self.write(false);
    }

    pub fn finish(mut self) {
        self.tree.processes.iter_mut().for_each(|process| process.pause(&mut self.tools));
        self.write(true);
    }

    fn write(&mut self, is_last: bool) {
        let (output, ns) = (&mut self.tools.output, self.budget.take_used_ns());
        if self.was_on {
            self.quota.iter_mut().for_each(|quota| quota.update(true, output));
            output.totals.add(Key::SamplerCpu, Sums { ns, ..Sums::default() });
        }
        if is_last {
            output.finish(self.was_on)
        } else {
            output.write(false)
        }
        self.flushed_ns = monotonic_ns();
    }
}
