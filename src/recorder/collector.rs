//! The collector thread. In each round it polls the sources and advances the aggregator, and it has the I/O thread
//! sample and write the recording.

use std::cell::RefCell;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::aggregator_lock::AggregatorGuard;
use super::bulletin::BULLETIN;
use super::output::{Output, describe_process};
use super::pacer::Pacer;
use super::python_files::Fingerprinted;
use super::reports::Reports;
use super::requests::{Reply, Request, Requests};
use super::window::Pauses;
use super::{Clocks, Recorder, ending};
use format::records::Process;
use format::remedies::{Remedy, with_remedy};
use guest::clock::{monotonic_ns, thread_cpu_ns};
use guest::io_thread::IoThread;
use guest::panic_guard::{is_out_of_memory, lock};
use guest::threads::{self, Worker};
use guest::{log, losses, process, seccomp, signals, thread_clock};

/// These are the collector and the I/O thread.
const OWN_THREADS: u64 = 2;
/// Rounds begin this close together, while runtimes start the threads that are to be sampled.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
/// Rounds are this close while a source's buffers may be filling fast. GPU drivers show new samples no more often.
const PRESSED_PAUSE: Duration = Duration::from_millis(5);
const STEADY_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Together with the time that samples may wait, this keeps what a killed process loses under a second.
const FLUSH_INTERVAL: Duration = Duration::from_millis(400);
/// A hung filesystem holds up a call of the C API for at most this long.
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
        let (process, (requests, inbox)) = (describe_process(recorder), mpsc::channel());
        recorder.process().start_unix_ns.store(process.start_unix_ns, Ordering::Relaxed);
        recorder.process().start_ns.store(process.start_monotonic_ns, Ordering::Relaxed);
        let pid = process.pid;
        // The rank is read here, because the program may be changing its environment while the new thread runs.
        recorder.rank_at_start().map(|rank| recorder.define(rank));
        let files = FileThread {
            recorder,
            io_thread: IoThread::spawn()?,
            pacer: RefCell::new(Pacer::new(recorder)),
            programs_blocked_signals: threads::blocked_signals(),
        };
        let worker = Worker::spawn(move || Rounds::new(files, process, inbox).run())?;
        BULLETIN.collector_pid.store(pid.into(), Ordering::SeqCst);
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

/// The I/O thread, which owns the recording. The collector keeps the aggregator going while it waits for that thread.
struct FileThread {
    recorder: &'static Recorder,
    io_thread: IoThread<Output>,
    /// It is here because windows go on opening and closing while the I/O thread is stuck.
    pacer: RefCell<Pacer>,
    programs_blocked_signals: libc::sigset_t,
}

impl FileThread {
    fn with<R: Send + 'static>(&self, work: impl FnOnce(&mut Output) -> R + Send + 'static) -> R {
        let recorder = self.recorder;
        let metered = move |output: &mut Output| {
            let result = work(output);
            if recorder.has_budget() {
                recorder.process().io_cpu_ns.store(thread_cpu_ns(), Ordering::Relaxed);
            }
            result
        };
        self.io_thread.with(metered, || {
            if !self.recorder.process().ending.is_finishing.load(Ordering::SeqCst) {
                self.recorder.follow_schedule();
                let is_settled =
                    !poll(self.recorder, Clocks::now, Reports::default(), false, false).0.awaits_anything();
                self.pacer.borrow_mut().advance(is_settled);
                self.exit_if_only_ours_remain();
            }
        })
    }

    /// A process whose main thread has left exits with its last thread, and that would be ours.
    fn exit_if_only_ours_remain(&self) {
        let count = || OWN_THREADS + self.recorder.sources.iter().map(|source| source.own_threads()).sum::<u64>();
        let ours = count();
        // One that has ended meanwhile would have had a thread of the program's counted in its place.
        if process::has_outlived_main_with(ours) && count() == ours {
            let blocked = self.programs_blocked_signals;
            // Exit handlers wait for this thread, so another one exits. A signal must be able to end a handler that
            // hangs.
            let _ = Worker::spawn(move || {
                threads::block_only(&blocked);
                std::process::exit(0)
            });
        }
    }
}

struct Rounds {
    recorder: &'static Recorder,
    files: FileThread,
    inbox: Receiver<(Request, Reply)>,
    requests: Requests,
    next_flush: Instant,
    is_settled: bool,
    fingerprinted: Fingerprinted,
    noted_losses: usize,
    /// It holds what file work has reported since the last round.
    reports: Reports,
}

/// What the sources have said about the pause before the next round.
pub(crate) struct Pace {
    is_pressed: bool,
    found_threads: bool,
    is_steady: bool,
}

impl Rounds {
    fn new(files: FileThread, process: Process, inbox: Receiver<(Request, Reply)>) -> Self {
        let recorder = files.recorder;
        recorder
            .configuration()
            .complaints
            .iter()
            .for_each(|complaint| log::info(format_args!("ignoring {complaint}")));
        let (requests, next_flush, fingerprinted) = (Requests::new(), Instant::now(), Fingerprinted::default());
        let mut rounds = Self {
            recorder,
            files,
            inbox,
            requests,
            next_flush,
            is_settled: false,
            fingerprinted,
            noted_losses: 0,
            reports: Reports::default(),
        };
        // This comes before the recording is created, because the first kernel may be waiting for a sampler.
        rounds.do_file_work(false);
        rounds.files.with(move |output| {
            thread_clock::check_counter();
            *output = Output::create(&process, recorder);
        });
        rounds
    }

    fn run(mut self) {
        let (recorder, ending) = (self.recorder, &self.recorder.process().ending);
        let is_finishing = || ending.is_finishing.load(Ordering::SeqCst) || is_out_of_memory();
        let (mut pause, mut is_asleep) = (FIRST_PAUSE, false);
        loop {
            self.take_requests();
            recorder.follow_schedule();
            let pace = self.round(is_asleep && !recorder.is_open() && !recorder.is_leading_in(), false);
            let was_resting = recorder.is_resting();
            let until_switch = self.files.pacer.borrow_mut().advance(self.is_settled);

            is_asleep = self.is_settled && (!recorder.is_open_or_due() || (was_resting && recorder.is_resting()));
            // Operators need no polling, and each round finds its caches cold.
            let may_rest = is_asleep || (pace.is_steady && !recorder.uses_device());
            let longest = if may_rest { LONGEST_PAUSE } else { STEADY_PAUSE };
            let longest = if pace.is_pressed { PRESSED_PAUSE } else { longest };
            pause = if pace.found_threads { FIRST_PAUSE } else { (pause * 2).min(longest) };
            if !is_finishing() {
                std::thread::park_timeout(if self.requests.any_waiting() {
                    FIRST_PAUSE
                } else {
                    pause.min(until_switch)
                });
            }
            if is_finishing() {
                break;
            }
        }
        if !recorder.has_been_open() {
            recorder.note(&with_remedy(NEVER_OPENED, Remedy::AwaitStart));
        }
        if is_out_of_memory() {
            recorder.note(OUT_OF_MEMORY);
        }
        // After `_exit`, no exit handler has shut them down.
        recorder.sources.iter().for_each(|source| source.shut_down());
        self.round(true, true);
        let draw = ending.draw.load().filter(|_| !recorder.process().is_drawn.load(Ordering::Relaxed));
        self.files.with(move |output| {
            // After a stop, whoever deleted the folder has seen all of it.
            if recorder.is_active() {
                output.restore_if_deleted(recorder);
            }
            *output = Output::default();
            ending.is_written.store(true, Ordering::SeqCst);
            let settings = recorder.settings();
            draw.inspect(|draw| draw(&settings.folder, &settings.run));
        });
    }

    /// Runs the sources' work on the I/O thread, and gives the aggregator the host's samples.
    fn do_file_work(&mut self, is_asleep: bool) {
        let until_ns = monotonic_ns();
        for work in self.recorder.sources.iter().filter_map(|source| source.file_work(is_asleep)) {
            self.reports.absorb(self.files.with(|_| work()));
        }
        let samples = std::mem::take(&mut self.reports.host_samples);
        self.recorder.process().aggregator.for_collector().add_samples(samples, until_ns);
    }

    fn take_requests(&mut self) {
        let (recorder, state) = (self.recorder, self.recorder.process());
        while let Ok((request, reply)) = self.inbox.try_recv() {
            let is_current = || self.files.with(|output| output.is_current(recorder));
            if request == Request::OpenNew || (request == Request::Open && !is_current()) {
                self.round(false, true);
                state.aggregator.for_collector().start_afresh(&state.producers);
                *lock(&state.pauses) = Pauses::default();
                state.recording_number.fetch_add(1, Ordering::Relaxed);
                let process = describe_process(recorder);
                state.start_unix_ns.store(process.start_unix_ns, Ordering::Relaxed);
                state.start_ns.store(process.start_monotonic_ns, Ordering::Relaxed);
                self.files.pacer.replace(Pacer::new(recorder));
                self.files.with(move |output| {
                    // A process keeps only one recording open.
                    *output = Output::default();
                    *output = Output::create(&process, recorder);
                });
            }
            self.requests.add(request, reply);
        }
        self.requests.poll_mailbox(recorder, || {
            self.files.exit_if_only_ours_remain();
            self.files.with(|output| {
                seccomp::look_for_new_filters();
                signals::deliver_stuck();
                output.mailbox.as_ref()?.command()
            })
        });
    }

    /// Nothing waits beyond the `last` round of a recording.
    fn round(&mut self, is_asleep: bool, last: bool) -> Pace {
        let recorder = self.recorder;
        self.do_file_work(is_asleep);
        let (reports, is_urgent) = (std::mem::take(&mut self.reports), last || self.requests.any_waiting());
        let (mut aggregator, pace) = poll(recorder, Clocks::now, reports, is_urgent, last);
        std::mem::take(&mut lock(&recorder.process().pauses).unlogged).iter().for_each(|pause| aggregator.log(pause));
        aggregator.attribute(last);
        self.is_settled = !aggregator.awaits_anything();
        let has_timed_out = self.requests.any_timed_out();
        if has_timed_out {
            aggregator.stop_awaiting_reports(monotonic_ns());
        }
        let is_asked = self.requests.any_ready(self.is_settled || has_timed_out || last);
        let is_due = Instant::now() >= self.next_flush || aggregator.is_timeline_filling_up();
        drop(aggregator);
        let changes = (last || is_asked || is_due).then(|| {
            self.files.pacer.borrow_mut().scale(self.is_settled, is_asked, last);
            recorder.process().aggregator.for_collector().take_changes(recorder, last)
        });

        // This comes after the aggregator's work, so that it covers the files of every frame that this round writes.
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
            recorder.process().is_drawn.fetch_and(changes.is_empty(), Ordering::Relaxed);
            let sources = recorder.sources.iter().filter(|_| last || is_asked);
            let own_files = Vec::from_iter(sources.filter_map(|source| source.write_own_files()));
            let outcome = self.files.with(move |output| {
                let outcome = output.write(changes, recorder, last || recorder.is_sealed());
                own_files.into_iter().for_each(|work| drop(work()));
                outcome
            });
            self.requests.answer(&outcome, |command| {
                self.files.with(move |output| output.mailbox.iter().for_each(|mailbox| mailbox.acknowledge(command)))
            });
        }
        pace
    }
}

/// Brings the aggregator up to date with `reports`, the sources and the queues.
pub(crate) fn poll(
    recorder: &Recorder,
    now: impl Fn() -> Clocks,
    mut reports: Reports,
    is_urgent: bool,
    last: bool,
) -> (AggregatorGuard<'static>, Pace) {
    let ending = &recorder.process().ending;
    ending.shut_down_sources_if_asked(recorder);
    recorder.sources.iter().for_each(|source| source.poll(&mut reports, is_urgent));
    let Reports { is_pressed, found_threads, is_steady, .. } = reports;

    let mut aggregator = recorder.process().aggregator.for_collector();
    aggregator.add_drains(std::mem::take(&mut reports.drains));
    if ending.is_closed.load(Ordering::SeqCst) {
        aggregator.receive(recorder, now().monotonic_ns);
    } else {
        let is_closing = ending.is_closing();
        aggregator.advance(recorder, &now(), is_closing || last);
        ending.is_closed.fetch_or(is_closing, Ordering::SeqCst);
    }
    aggregator.correlate(reports, recorder, now().monotonic_ns, last);
    (aggregator, Pace { is_pressed, found_threads, is_steady })
}
