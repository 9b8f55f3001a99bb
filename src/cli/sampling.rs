//! The process that samples the job's threads, from outside.
//!
//! It is a process of its own, so that the graph is drawn even if it crashes or hangs on the run folder.

use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use format::control::{self, Mailbox};
use format::run::unix_ns;
use guest::log;
use guest::outside_sampler::{self, OutsideSampler, is_naming_needed, name_tracer};
use guest::panic_guard::await_until;
use guest::process::ProcessId;
use recorder::options::{Options, Start};
use sampler::options::HostSampling;
use sampler::{Sampler, Settings};

use super::conclusion::Conclusion;
use super::signals::{self, Child};

/// The sampler's parent sends this when the job has ended.
const FINISH: libc::c_int = 41;
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);
const MAILBOX_INTERVAL: Duration = Duration::from_millis(190);

pub struct SamplingProcess(Child);

impl SamplingProcess {
    /// Every signal must be blocked. Returns `None` if the options want no samples, or no process can be started.
    /// `job_pid` is called in the new process.
    pub fn start(job_pid: impl FnOnce() -> Option<u32>, conclusion: &Conclusion) -> Option<Self> {
        let &Conclusion { run, options, sources, .. } = conclusion;
        is_wanted(options).then_some(())?;
        let parent_pid = std::process::id();
        let sample = || {
            signals::become_expendable(parent_pid);
            raise_descriptor_limit();
            log::init(options.log);
            let Some(root_pid) = job_pid() else { return };
            let settings = Settings {
                root_pid,
                folder: options.run_folder(run),
                run: run.clone(),
                program_start_unix_ns: run.start_unix_ns,
                timeline_bytes: options.timeline_mb << 20,
                max_share: options.overhead_of_host_sampling(),
                sources,
                awaits_yama: is_naming_needed(),
            };
            let is_manual = options.start == Some(Start::Manual);
            sample(
                Sampler::new(settings),
                if is_manual { 0..0 } else { window_from(run.start_unix_ns, options) },
                options,
            )
        };
        Child::fork(sample).ok().map(Self)
    }

    pub fn id(&self) -> Option<ProcessId> {
        ProcessId::of(self.0.0 as u32)
    }

    /// Waits until all samples are in the run folder.
    pub fn finish(self) {
        self.0.signal(FINISH);
        if !await_until(Instant::now() + FINISH_TIMEOUT, || self.0.has_gone()) {
            self.0.signal(libc::SIGKILL);
        }
    }
}

/// Tells the job of its sampler, which is the process `sampler` or a child of that. Every signal must be blocked.
pub fn introduce(sampler: Option<ProcessId>, job: &mut Command, &Conclusion { folder, options, .. }: &Conclusion) {
    job.env_remove(outside_sampler::VARIABLE);
    let Some(sampler) = sampler.filter(|_| is_wanted(options)) else { return };
    // A seccomp filter may kill for the call, so a child tries it first.
    let needs_naming = is_naming_needed() && Child::fork(|| try_naming(sampler.pid)).is_ok_and(Child::succeeds);
    let described =
        std::path::absolute(folder).ok().and_then(|folder| OutsideSampler::new(sampler, folder, needs_naming));
    job.envs(described.map(|described| (outside_sampler::VARIABLE, described.to_variable())));
    if needs_naming {
        // A static program never loads the library, which does this for all others.
        // SAFETY: the closure makes one system call.
        unsafe {
            job.pre_exec(move || {
                name_tracer(sampler.pid);
                Ok(())
            })
        };
    }
}

fn try_naming(pid: u32) {
    signals::leave_no_core();
    name_tracer(pid);
}

fn is_wanted(options: &Options) -> bool {
    options.get::<HostSampling>() == HostSampling::On
}

/// The times are those of the wall clock, as for the processes' own windows.
fn window_from(start_unix_ns: u64, options: &Options) -> Range<u64> {
    let opens_unix_ns = start_unix_ns + options.delay.as_nanos() as u64;
    opens_unix_ns..options.duration.map_or(u64::MAX, |duration| opens_unix_ns + duration.as_nanos() as u64)
}

fn sample(mut sampler: Sampler, mut window: Range<u64>, options: &Options) {
    let (mut mailbox, mut next_check) = (None, Instant::now());
    let is_told_to_finish = |timeout| signals::receive(timeout).is_some_and(|received| received.signal == FINISH);
    let mut is_finishing = false;
    while !is_finishing && !is_told_to_finish(Duration::ZERO) {
        let mut command = None;
        // If the job cannot be run, this process is killed, and must leave nothing in the folder.
        if Instant::now() >= next_check && sampler.has_job_begun() {
            next_check = Instant::now() + MAILBOX_INTERVAL;
            let mailbox = mailbox.get_or_insert_with(|| Mailbox::create_locked(&sampler.path()).ok());
            command = mailbox.as_ref().and_then(Mailbox::command);
        }
        match command {
            Some(control::Command::Start) if !window.contains(&unix_ns()) => window = window_from(unix_ns(), options),
            Some(control::Command::Stop) => window = 0..0,
            _ => {}
        }
        sampler.look(window.contains(&unix_ns()));
        if let (Some(command), Some(Some(mailbox))) = (command, &mailbox) {
            sampler.flush();
            mailbox.acknowledge(command);
        }
        // It wakes when the job ends, or the job's threads would be charged the rest of the round.
        sampler.wait(None, |timeout| is_finishing = is_told_to_finish(timeout));
    }
    sampler.finish();
}

/// The sampler keeps a few files open for each thread.
fn raise_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the result has a place, and the limit is this process's own.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        }
    }
}
