//! Our one thread in the program: it samples, advances the ledger and writes the recording.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::output::{Output, describe_process};
use super::reports::Reports;
use super::requests::{Reply, Request, Requests};
use super::{Recorder, window};
use crate::capture::guest::log;
use crate::capture::guest::shield::lock;
use crate::capture::guest::threads::Worker;
use crate::capture::samplers::host::{Batch, HostSampler};
use crate::capture::settings::settings;
use crate::capture::stack::python;
use crate::recording::records::Process;
use crate::recording::run::rank;

/// Rounds begin this close together, while runtimes start the threads that are to be sampled.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const STEADY_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// With the time that samples may wait, this keeps what a killed process loses under a second.
const FLUSH_INTERVAL: Duration = Duration::from_millis(400);
/// A hung filesystem holds up a call of the C API for no longer.
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);
const NEVER_OPENED: &str = "a process ended before its recording began. With `--start manual` that waits for \
    `aiflame start` or cudaProfilerStart, and with `--delay` for its time";

pub struct Collector {
    pid: u32,
    worker: Worker,
    requests: Sender<(Request, Reply)>,
    finishing: &'static AtomicBool,
}

impl Collector {
    pub fn spawn(recorder: &'static Recorder) -> io::Result<Self> {
        let (process, (requests, inbox)) = (describe_process(), mpsc::channel());
        recorder.start_unix_ns.store(process.start_unix_ns, Ordering::Relaxed);
        let (pid, finishing) = (process.pid, &recorder.is_finishing);
        // Not on the new thread, under which the program may be changing its environment.
        rank().map(|rank| recorder.define(rank));
        let worker = Worker::spawn(move || Rounds::new(recorder, &process, inbox).run())?;
        Ok(Self { pid, worker, requests, finishing })
    }

    pub fn wake(&self) {
        self.worker.wake();
    }

    pub fn ask(&self, request: Request) -> Result<(), String> {
        let (reply, answer) = mpsc::sync_channel(1);
        let _ = self.requests.send((request, reply));
        self.wake();
        answer.recv_timeout(REQUEST_PATIENCE).unwrap_or_else(|error| {
            Err(match error {
                RecvTimeoutError::Timeout => format!("the run folder has not answered for {REQUEST_PATIENCE:?}"),
                RecvTimeoutError::Disconnected => "the recording has ended, as the process is exiting".into(),
            })
        })
    }

    pub fn finish(&self, deadline: Instant) -> bool {
        // A child of a raw `clone` runs no fork handler, and has no such thread.
        if self.pid != std::process::id() {
            return true;
        }
        self.finishing.store(true, Ordering::SeqCst);
        self.wake();
        self.worker.wait_until(deadline)
    }
}

struct Rounds {
    recorder: &'static Recorder,
    inbox: Receiver<(Request, Reply)>,
    requests: Requests,
    sampler: HostSampler,
    batch: Batch,
    output: Output,
    next_flush: Instant,
    is_settled: bool,
}

impl Rounds {
    fn new(recorder: &'static Recorder, process: &Process, inbox: Receiver<(Request, Reply)>) -> Self {
        // The sampler comes first: the first kernel is running already.
        let mut sampler = HostSampler::default();
        let batch = sample(&mut sampler, recorder, false);
        settings().complaints.iter().for_each(|complaint| log::info(format_args!("ignoring {complaint}")));
        python::complaint().inspect(|complaint| recorder.note(complaint));
        let (requests, output) = (Requests::new(), Output::create(process));
        Self { recorder, inbox, requests, sampler, batch, output, next_flush: Instant::now(), is_settled: false }
    }

    fn run(mut self) {
        let is_finishing = || self.recorder.is_finishing.load(Ordering::SeqCst);
        let (mut pause, mut last) = (FIRST_PAUSE, false);
        while !last {
            self.take_requests();
            window::follow_schedule(self.recorder);
            let found_threads = self.batch.found_threads;
            let is_pressed = self.round(false);

            let is_asleep = self.is_settled && !window::is_open_or_due();
            // Operators need no polling, and each round finds its caches cold.
            let longest = if is_asleep || self.sampler.is_steady { LONGEST_PAUSE } else { STEADY_PAUSE };
            pause = if found_threads || is_pressed { FIRST_PAUSE } else { (pause * 2).min(longest) };
            if !is_finishing() {
                std::thread::park_timeout(if self.requests.any_waiting() { FIRST_PAUSE } else { pause });
            }
            last = is_finishing();
            self.batch = sample(&mut self.sampler, self.recorder, is_asleep && !window::is_open());
        }
        if !window::has_been_open() {
            self.recorder.note(NEVER_OPENED);
        }
        self.round(true);
    }

    fn take_requests(&mut self) {
        while let Ok((request, reply)) = self.inbox.try_recv() {
            if request == Request::Open && !self.output.is_current() {
                self.round(true);
                self.recorder.ledger.for_collector().start_afresh(&self.recorder.producers);
                *lock(&self.recorder.pauses) = window::Pauses::default();
                self.recorder.recording_number.fetch_add(1, Ordering::Relaxed);
                self.output.close();
                let process = describe_process();
                self.recorder.start_unix_ns.store(process.start_unix_ns, Ordering::Relaxed);
                self.output = Output::create(&process);
            }
            self.requests.add(request, reply);
        }
        if let Some(mailbox) = &self.output.mailbox {
            self.requests.obey(mailbox);
        }
    }

    /// Nothing waits beyond the `last` round of a recording. True if the next is to come soon.
    fn round(&mut self, last: bool) -> bool {
        let recorder = self.recorder;
        let mut reports = Reports::default();
        let is_urgent = last || self.requests.any_waiting();
        recorder.tracers().iter().for_each(|tracer| tracer.collect(&mut reports, is_urgent));
        let is_pressed = reports.is_pressed;

        let mut ledger = recorder.ledger.for_collector();
        ledger.await_runs(std::mem::take(&mut reports.drains));

        if recorder.runtimes_closing.load(Ordering::SeqCst) {
            ledger.receive(&recorder.producers);
        } else {
            ledger.advance(&recorder.producers, false);
        }
        ledger.correlate(reports, recorder, last);
        std::mem::take(&mut lock(&recorder.pauses).unlogged).iter().for_each(|pause| ledger.log(pause));
        let batch = std::mem::replace(&mut self.batch, Batch::empty());
        ledger.attribute(batch.samples, batch.until_ns, batch.dropped, last);
        self.is_settled = !ledger.awaits_anything();
        let is_asked = self.requests.any_ready(self.is_settled || last);
        let changes = (last || is_asked || Instant::now() >= self.next_flush).then(|| ledger.take_changes());
        drop(ledger);

        if let Some(changes) = changes {
            self.next_flush = Instant::now() + FLUSH_INTERVAL;
            recorder.is_drawn.fetch_and(changes.is_empty(), Ordering::Relaxed);
            self.output.write(changes, recorder, last);
            self.requests.answer(self.output.outcome(), self.output.mailbox.as_ref());
        }
        is_pressed
    }
}

fn sample(sampler: &mut HostSampler, recorder: &Recorder, is_asleep: bool) -> Batch {
    // The next launch on the host sets the flag again.
    if !recorder.has_host_kernels.fetch_and(!is_asleep, Ordering::Relaxed) {
        return Batch::empty();
    }
    let batch = sampler.drain(settings().options.sampling, recorder);
    if is_asleep {
        sampler.pause();
    }
    batch
}
