//! Our thread in the program: it advances the aggregator, and has a second one sample and write the recording.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::aggregator_lock::AggregatorGuard;
use super::output::{Output, describe_process};
use super::python_files::Fingerprinted;
use super::reports::Reports;
use super::requests::{Reply, Request, Requests};
use super::{Recorder, ending, rank, uses_device, window};
use crate::samplers::host::{Batch, HostSampler};
use crate::settings::settings;
use format::records::Process;
use format::remedies::{Remedy, with_remedy};
use guest::io_thread::IoThread;
use guest::panic_guard::{is_out_of_memory, lock};
use guest::threads::{self, Worker};
use guest::{log, losses, process, seccomp, signals};

const OWN_THREADS: u64 = 2;
/// Rounds begin this close together, while runtimes start the threads that are to be sampled.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
/// While a tracer's buffers may be filling fast. Intel's kernel drivers show new samples no more often.
const PRESSED_PAUSE: Duration = Duration::from_millis(5);
const STEADY_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// With the time that samples may wait, this keeps what a killed process loses under a second.
const FLUSH_INTERVAL: Duration = Duration::from_millis(400);
/// A hung filesystem holds up a call of the C API for no longer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const NEVER_OPENED: &str = "a process ended before its recording began";
const OUT_OF_MEMORY: &str = "a process ran out of memory, so its recording stopped early";

pub struct Collector {
    pub pid: u32,
    worker: Worker,
    requests: Sender<(Request, Reply)>,
}

impl Collector {
    pub fn spawn(recorder: &'static Recorder) -> io::Result<Self> {
        let (process, (requests, inbox)) = (describe_process(), mpsc::channel());
        recorder.start_unix_ns.store(process.start_unix_ns, Ordering::Relaxed);
        let pid = process.pid;
        // Not on the new thread, under which the program may be changing its environment.
        rank::at_start().map(|rank| recorder.define(rank));
        let files =
            FileThread { recorder, apart: IoThread::spawn()?, programs_blocked_signals: threads::blocked_signals() };
        let worker = Worker::spawn(move || Rounds::new(files, process, inbox).run())?;
        ending::catch_abrupt_ends();
        Ok(Self { pid, worker, requests })
    }

    pub fn wake(&self) {
        self.worker.wake();
    }

    pub fn ask(&self, request: Request) -> Result<(), String> {
        let (reply, answer) = mpsc::sync_channel(1);
        let _ = self.requests.send((request, reply));
        self.wake();
        threads::receive_within(&answer, REQUEST_TIMEOUT).unwrap_or_else(|error| {
            Err(match error {
                _ if is_out_of_memory() => OUT_OF_MEMORY.into(),
                RecvTimeoutError::Timeout => format!("the run folder has not answered for {REQUEST_TIMEOUT:?}"),
                RecvTimeoutError::Disconnected => "the recording has ended, as the process is exiting".into(),
            })
        })
    }

    pub fn has_ended(&self) -> bool {
        self.worker.has_ended()
    }
}

/// What the collector does with descriptors.
#[derive(Default)]
struct Files {
    sampler: HostSampler,
    output: Output,
}

/// Runs work on those, and keeps the aggregator going while it lasts.
struct FileThread {
    recorder: &'static Recorder,
    apart: IoThread<Files>,
    programs_blocked_signals: libc::sigset_t,
}

impl FileThread {
    fn with<R: Send + 'static>(&self, work: impl FnOnce(&mut Files) -> R + Send + 'static) -> R {
        self.apart.with(work, || {
            if !self.recorder.ending.is_finishing.load(Ordering::SeqCst) {
                window::follow_schedule(self.recorder);
                drop(poll(self.recorder, false, false));
                self.exit_if_deserted();
            }
        })
    }

    /// A process whose main thread has left exits with its last thread, and that would be ours.
    fn exit_if_deserted(&self) {
        if process::has_outlived_main_with(OWN_THREADS) {
            let blocked = self.programs_blocked_signals;
            // On another thread, because exit handlers wait for this one. A signal must be able to end one that hangs.
            let _ = Worker::spawn(move || {
                threads::block_only(&blocked);
                std::process::exit(0)
            });
        }
    }

    fn sample(&self, is_asleep: bool) -> Batch {
        let (recorder, collector_tid) = (self.recorder, threads::current_tid());
        // The next launch on the host sets the flag again.
        if !recorder.has_host_kernels.fetch_and(!is_asleep, Ordering::Relaxed) {
            return Batch::empty();
        }
        self.with(move |Files { sampler, .. }| {
            sampler.collector_tid = collector_tid;
            let batch = sampler.drain(settings().options.sampling, recorder);
            if is_asleep {
                sampler.pause();
            }
            recorder.is_sampling_host.store(!is_asleep, Ordering::Relaxed);
            batch
        })
    }
}

struct Rounds {
    recorder: &'static Recorder,
    files: FileThread,
    inbox: Receiver<(Request, Reply)>,
    requests: Requests,
    batch: Batch,
    next_flush: Instant,
    is_settled: bool,
    fingerprinted: Fingerprinted,
    noted_losses: usize,
}

impl Rounds {
    fn new(files: FileThread, process: Process, inbox: Receiver<(Request, Reply)>) -> Self {
        let recorder = files.recorder;
        settings().complaints.iter().for_each(|complaint| log::info(format_args!("ignoring {complaint}")));
        // The sampler comes first: the first kernel may be waiting for it.
        let batch = files.sample(false);
        files.with(move |files| files.output = Output::create(&process));
        let (requests, next_flush, fingerprinted) = (Requests::new(), Instant::now(), Fingerprinted::default());
        Self { recorder, files, inbox, requests, batch, next_flush, is_settled: false, fingerprinted, noted_losses: 0 }
    }

    fn run(mut self) {
        let ending = &self.recorder.ending;
        let is_finishing = || ending.is_finishing.load(Ordering::SeqCst) || is_out_of_memory();
        let (mut pause, mut last) = (FIRST_PAUSE, false);
        while !last {
            self.take_requests();
            window::follow_schedule(self.recorder);
            let Batch { found_threads, is_steady, .. } = self.batch;
            let is_pressed = self.round(false);

            let is_asleep = self.is_settled && !window::is_open_or_due();
            // Operators need no polling, and each round finds its caches cold.
            let longest = if is_asleep || (is_steady && !uses_device()) { LONGEST_PAUSE } else { STEADY_PAUSE };
            let longest = if is_pressed { PRESSED_PAUSE } else { longest };
            pause = if found_threads { FIRST_PAUSE } else { (pause * 2).min(longest) };
            if !is_finishing() {
                std::thread::park_timeout(if self.requests.any_waiting() { FIRST_PAUSE } else { pause });
            }
            last = is_finishing();
            self.batch = self.files.sample(is_asleep && !window::is_open());
        }
        if !window::has_been_open() {
            self.recorder.note(&with_remedy(NEVER_OPENED, Remedy::AwaitStart));
        }
        if is_out_of_memory() {
            self.recorder.note(OUT_OF_MEMORY);
        }
        // After `_exit`, no handler has done so.
        self.recorder.tracers().iter().for_each(|tracer| tracer.close());
        self.round(true);
        let draw = ending.draw.load().filter(|_| self.recorder.has_undrawn_changes());
        self.files.with(move |files| {
            // After a stop, whoever deleted the folder has seen all of it.
            if window::is_open() {
                files.output.restore_if_deleted();
            }
            *files = Files::default();
            ending.is_written.store(true, Ordering::SeqCst);
            draw.inspect(|draw| draw(&settings().folder));
        });
    }

    fn take_requests(&mut self) {
        while let Ok((request, reply)) = self.inbox.try_recv() {
            if request == Request::Open && !self.files.with(|files| files.output.is_current()) {
                self.round(true);
                self.recorder.aggregator.for_collector().start_afresh(&self.recorder.producers);
                *lock(&self.recorder.pauses) = window::Pauses::default();
                self.recorder.recording_number.fetch_add(1, Ordering::Relaxed);
                let process = describe_process();
                self.recorder.start_unix_ns.store(process.start_unix_ns, Ordering::Relaxed);
                self.files.with(move |files| {
                    // A process keeps only one recording open.
                    files.output = Output::default();
                    files.output = Output::create(&process);
                });
            }
            self.requests.add(request, reply);
        }
        self.requests.obey(|| {
            self.files.exit_if_deserted();
            self.files.with(|files| {
                seccomp::look_for_new_filters();
                signals::deliver_stuck();
                files.output.mailbox.as_ref()?.command()
            })
        });
    }

    /// Nothing waits beyond the `last` round of a recording. True if the next is to come soon.
    fn round(&mut self, last: bool) -> bool {
        let recorder = self.recorder;
        for work in recorder.tracers().iter().filter_map(|tracer| tracer.take_file_work()) {
            self.files.with(move |_| work());
        }
        let batch = std::mem::replace(&mut self.batch, Batch::empty());
        recorder.aggregator.for_collector().add_samples(batch.samples, batch.until_ns, batch.dropped);
        let (mut aggregator, is_pressed) = poll(recorder, last || self.requests.any_waiting(), last);
        std::mem::take(&mut lock(&recorder.pauses).unlogged).iter().for_each(|pause| aggregator.log(pause));
        aggregator.attribute(last);
        self.is_settled = !aggregator.awaits_anything();
        let has_timed_out = self.requests.any_timed_out();
        if has_timed_out {
            aggregator.stop_awaiting_reports();
        }
        let is_asked = self.requests.any_ready(self.is_settled || has_timed_out || last);
        let changes = (last || is_asked || Instant::now() >= self.next_flush).then(|| aggregator.take_changes(last));
        drop(aggregator);

        // After the aggregator's work, so that the files of all that this round writes are among them.
        if self.fingerprinted.is_behind(recorder) {
            let so_far = self.fingerprinted;
            self.fingerprinted = self.files.with(move |_| so_far.catch_up(recorder));
        }
        for loss in losses::all().skip(self.noted_losses) {
            recorder.note(loss);
            self.noted_losses += 1;
        }
        if let Some(changes) = changes {
            self.next_flush = Instant::now() + FLUSH_INTERVAL;
            recorder.is_drawn.fetch_and(changes.is_empty(), Ordering::Relaxed);
            let outcome = self.files.with(move |files| files.output.write(changes, recorder, last));
            self.requests.answer(&outcome, |command| {
                self.files
                    .with(move |files| files.output.mailbox.iter().for_each(|mailbox| mailbox.acknowledge(command)))
            });
        }
        is_pressed
    }
}

/// Brings the aggregator up to date. True if a tracer wants the next round soon.
fn poll(recorder: &Recorder, is_urgent: bool, last: bool) -> (AggregatorGuard<'_>, bool) {
    recorder.ending.close_tracers_if_asked(recorder);
    let mut reports = Reports::default();
    recorder.tracers().iter().for_each(|tracer| tracer.collect(&mut reports, is_urgent));
    let is_pressed = reports.is_pressed;

    let (mut aggregator, ending) = (recorder.aggregator.for_collector(), &recorder.ending);
    aggregator.await_runs(std::mem::take(&mut reports.drains));
    if ending.is_closed.load(Ordering::SeqCst) {
        aggregator.receive(&recorder.producers);
    } else {
        let is_closing = ending.is_closing();
        aggregator.advance(&recorder.producers, is_closing || last);
        ending.is_closed.fetch_or(is_closing, Ordering::SeqCst);
    }
    aggregator.correlate(reports, recorder, last);
    recorder.latest_novelty_ns.fetch_max(aggregator.latest_novelty_ns, Ordering::Relaxed);
    (aggregator, is_pressed)
}
