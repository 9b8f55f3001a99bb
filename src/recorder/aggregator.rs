//! Launches that await their device times, and the totals that they end up in. It does no I/O, so
//! whoever holds its lock is never stuck on a filesystem.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use rustc_hash::FxHashMap;

use super::aggregates::Aggregates;
use super::correlator::Correlator;
use super::messages::{Launch, Message};
use super::options::Sampling;
use super::producer::Producers;
use super::reports::Reports;
use super::unfinished::MIN_ELAPSED_NS;
use super::window_plan::Lengths;
use super::{Clocks, Progress, Recorder, SampledBy, Stream, Ticket};
use crate::attribution::drains::Drain;
use crate::attribution::samples::Sample;
use crate::attribution::totals::{Row, Totals};
use format::records::{Key, MemoryChange, Span, StreamId, ThreadId, Unfinished};
use format::writer::Changes;
use guest::panic_guard::lock;

/// More launches than this in flight on one stream are counted, but not timed.
const MAX_UNFINISHED_LAUNCHES: usize = 1 << 20;
/// A round stops polling an out-of-order stream once it has met this many unfinished launches.
const MAX_UNFINISHED_POLLS: usize = 4096;

#[derive(Clone, Copy)]
struct Awaited {
    ticket: Ticket,
    launch: Launch,
    row: Row,
}

struct Backlog {
    stream: &'static dyn Stream,
    launches: VecDeque<Awaited>,
    last_end_ns: u64,
}

impl Backlog {
    fn poll(&mut self, aggregates: &mut Aggregates, clocks: &Clocks, max_unfinished: usize) {
        let stream = self.stream;
        let mut unfinished = 0;
        for _ in 0..self.launches.len() {
            let Some(&Awaited { ticket, launch, row }) = self.launches.front() else { break };
            match stream.poll(ticket, launch.submit_ns, clocks) {
                Progress::Unfinished if stream.runs_in_order() || unfinished == max_unfinished => break,
                Progress::Unfinished => {
                    unfinished += 1;
                    self.launches.rotate_left(1);
                    continue;
                }
                Progress::Ran { start_ns, end_ns } => {
                    self.last_end_ns = end_ns;
                    aggregates.ran(stream, &launch, row, start_ns, end_ns);
                }
                Progress::Untimed => aggregates.untimed(stream, &launch),
            }
            self.launches.pop_front();
            stream.release(ticket);
        }
    }

    /// Returns a time before which none of the unfinished kernels can have begun.
    fn earliest_start_ns(&self) -> Option<u64> {
        let submits_ns = self
            .launches
            .iter()
            .map(|unfinished| unfinished.launch)
            .filter(|launch| launch.runs_kernels)
            .map(|launch| launch.submit_ns);
        if self.stream.runs_in_order() { Some(submits_ns.min()?.max(self.last_end_ns)) } else { submits_ns.min() }
    }
}

#[derive(Default)]
pub struct Aggregator {
    /// The key has the thread too, because only the launches of one thread arrive in the order of their stream.
    backlogs: FxHashMap<(StreamId, ThreadId), Backlog>,
    correlator: Correlator,
    aggregates: Aggregates,
    /// When the window was last seen open. Unfinished work does not age after it.
    seen_ns: u64,
    written_unfinished: Vec<Unfinished>,
    /// Every launch that was submitted before this has been taken from its queue.
    received_until_ns: u64,
    /// These count the launches on devices and the samples of the host since they were last taken.
    launches: u64,
    samples: u64,
}

impl Aggregator {
    /// Reads the threads' queues, then polls the streams. The `last` round polls every launch, since no other follows.
    pub(super) fn advance(&mut self, recorder: &Recorder, clocks: &Clocks, last: bool) {
        self.receive(recorder, clocks.monotonic_ns);
        self.backlogs.retain(|_, backlog| {
            backlog.poll(&mut self.aggregates, clocks, if last { usize::MAX } else { MAX_UNFINISHED_POLLS });
            !backlog.launches.is_empty()
        });
    }

    /// Counts what the threads have queued. It calls a runtime only to release tickets past the limit.
    pub(super) fn receive(&mut self, recorder: &Recorder, now_ns: u64) {
        let options = &recorder.settings().options;
        (self.aggregates.keeps_timeline, self.aggregates.is_sampling) =
            (options.timeline_mb > 0, options.sampling != Sampling::Off);
        self.received_until_ns = now_ns;
        let is_open = recorder.is_open();
        if is_open {
            self.seen_ns = self.received_until_ns;
        }
        let known_rows = self.aggregates.totals.row_count();
        for producer in recorder.process().producers.all() {
            // This is read before the queues, or a launch could end unseen in between.
            let launching_since_ns = Some(producer.launching_since_ns.load(Ordering::Acquire)).filter(|&ns| ns != 0);
            let mut operators = lock(&producer.operator_times);
            operators.read(recorder.counted_ns(), &mut self.aggregates);
            let self_time_since_ns = is_open.then(|| operators.see(now_ns, &mut self.aggregates)).flatten();
            drop(operators);
            let marks_ns = launching_since_ns.into_iter().chain(self_time_since_ns);
            self.received_until_ns = marks_ns.fold(self.received_until_ns, u64::min);
            lock(&producer.inbox).read(|message| self.enter(message));
            let overflow = std::mem::take(&mut *lock(&producer.overflow));
            for (key, sums) in overflow {
                self.aggregates.totals.add(key, sums);
            }
            producer.call_times.enter(&mut self.aggregates.totals);
        }
        if self.aggregates.totals.row_count() > known_rows {
            recorder.process().host_kernels.latest_new_work_ns.fetch_max(now_ns, Ordering::Relaxed);
        }
    }

    #[inline]
    fn enter(&mut self, message: &Message) {
        let row = message.total().map(|(key, sums)| self.aggregates.totals.add(key, sums));
        match *message {
            Message::Add(..) | Message::Outlasted(..) => {}
            Message::Log(span) => {
                if let Span::Memory(change @ MemoryChange { bytes: 1.., .. }) = span {
                    self.aggregates.totals.raise(Key::PeakAllocated(change.pool), change.allocated_bytes);
                    self.aggregates.totals.raise(Key::PeakReserved(change.pool), change.reserved_bytes);
                }
                self.aggregates.log(&span)
            }
            Message::CompiledIn { call, .. } => self.aggregates.log(&call),
            Message::Ran { site, start_ns, duration_ns } => {
                self.aggregates.log(&Span::Launch { site, submit_ns: start_ns, delay_ns: 0, duration_ns, bytes: 0 })
            }
            Message::Wait { caller, start_ns, duration_ns } => {
                self.aggregates.log(&Span::Wait { caller, start_ns, duration_ns })
            }
            Message::Issue(issue) => self.correlator.issued(issue, &mut self.aggregates),
            Message::Launch(stream, launch) => {
                self.launches += 1;
                let Some((ticket, row)) = launch.ticket.zip(row) else {
                    return self.aggregates.untimed(stream, &launch);
                };
                let empty = || Backlog { stream, launches: VecDeque::new(), last_end_ns: 0 };
                let backlog =
                    self.backlogs.entry((launch.site.stream, launch.site.caller.thread)).or_insert_with(empty);
                if backlog.launches.len() < MAX_UNFINISHED_LAUNCHES {
                    backlog.launches.push_back(Awaited { ticket, launch, row });
                } else {
                    stream.release(ticket);
                    self.aggregates.untimed(stream, &launch);
                }
            }
        }
    }

    pub fn holds_tickets_of(&self, wanted: StreamId) -> bool {
        self.backlogs.keys().any(|&(stream, _)| stream == wanted)
    }

    pub fn tickets_held(&self, wanted: Ticket) -> usize {
        self.backlogs
            .values()
            .flat_map(|backlog| &backlog.launches)
            .filter(|unfinished| unfinished.ticket == wanted)
            .count()
    }

    /// Adds host samples before the launches of the same time, so that launches without a sample need not be kept.
    pub(super) fn add_samples(&mut self, samples: Vec<Sample>, until_ns: u64) {
        self.samples += samples.len() as u64;
        self.aggregates.matcher.add_samples(samples, until_ns);
    }

    /// Gives each waiting sample to its launch, where that is known. In the `last` round, no sample waits any longer.
    pub(super) fn attribute(&mut self, last: bool) {
        let known_until_ns = if last { u64::MAX } else { self.known_until_ns(|by| by == SampledBy::Host) };
        for span in self.aggregates.matcher.settle(known_until_ns, &mut self.aggregates.totals) {
            self.aggregates.log(&span);
        }
    }

    /// Returns a time before which every kernel of the wanted streams has been added with its times.
    fn known_until_ns(&self, wanted: fn(SampledBy) -> bool) -> u64 {
        let backlogs = self.backlogs.values().filter(|backlog| wanted(backlog.stream.sampled_by()));
        backlogs.filter_map(Backlog::earliest_start_ns).fold(self.received_until_ns, u64::min)
    }

    /// Adds a GPU's sample batches before the launches, so that each launch is split where a batch ends.
    pub(super) fn add_drains(&mut self, drains: Vec<Drain>) {
        drains.into_iter().for_each(|drain| self.aggregates.drains.add_drain(drain));
    }

    /// Joins the sources' reports to their calls. The queues must have been read since the reports were taken.
    pub(super) fn correlate(&mut self, reports: Reports, recorder: &Recorder, now_ns: u64, last: bool) {
        self.launches += reports.activities.iter().map(|batch| batch.list.len() as u64).sum::<u64>();
        let reported_until_ns = self.correlator.correlate(reports, recorder, &mut self.aggregates, now_ns, last);
        let known_until_ns = reported_until_ns.min(self.known_until_ns(|by| matches!(by, SampledBy::Drains(_))));
        self.aggregates.drains.settle(if last { u64::MAX } else { known_until_ns }, &mut self.aggregates.totals);
    }

    /// Whether any launch or sample has yet to reach the totals in full.
    pub(super) fn awaits_anything(&self) -> bool {
        !self.backlogs.is_empty()
            || self.correlator.awaits_reports()
            || (self.aggregates.drains.has_waiting() && !self.correlator.is_stalled())
    }

    /// Gives up on the missing reports after a stop has timed out, so that later stops do not wait for them again.
    pub(super) fn stop_awaiting_reports(&mut self, now_ns: u64) {
        self.correlator.stop_awaiting(now_ns);
    }

    pub(super) fn log(&mut self, span: &Span) {
        self.aggregates.log(span);
    }

    pub(super) fn is_timeline_filling_up(&self) -> bool {
        self.aggregates.timeline.is_filling_up()
    }

    pub(super) fn take_event_counts(&mut self) -> (u64, u64) {
        (std::mem::take(&mut self.launches), std::mem::take(&mut self.samples))
    }

    pub(super) fn take_operator_lengths(&mut self) -> Lengths {
        std::mem::take(&mut self.aggregates.operator_lengths)
    }

    pub(super) fn totals(&mut self) -> &mut Totals {
        &mut self.aggregates.totals
    }

    /// Empties the aggregator for another recording. Launches that are still running stay untimed in the old one.
    pub(super) fn start_afresh(&mut self, producers: &Producers) {
        for producer in producers.all() {
            producer.call_times.forget_extremes();
            let mut operators = lock(&producer.operator_times);
            operators.forget_rows();
            operators.forget_seen();
        }
        for backlog in std::mem::take(self).backlogs.into_values() {
            backlog.launches.into_iter().for_each(|unfinished| backlog.stream.release(unfinished.ticket));
        }
    }

    fn list_unfinished(&mut self, recorder: &Recorder, min_elapsed_ns: u64) -> Vec<Unfinished> {
        let mut list = Vec::new();
        for producer in recorder.process().producers.all() {
            lock(&producer.operator_times).list(self.seen_ns, min_elapsed_ns, &mut self.aggregates.totals, &mut list);
        }
        lock(&recorder.process().collectives).list(self.seen_ns, min_elapsed_ns, &mut list);
        let mut launches = self.correlator.unended();
        for Awaited { launch, .. } in self.backlogs.values().flat_map(|backlog| &backlog.launches) {
            launches.add(launch.site.caller, launch.site.work, launch.submit_ns);
        }
        recorder.tickets().add_unended(&mut launches);
        launches.list(self.seen_ns, min_elapsed_ns, &mut list);
        list
    }

    /// Returns all that the next flush writes, except the definitions.
    pub(super) fn take_changes(&mut self, recorder: &Recorder, last: bool) -> Changes {
        let unfinished = self.list_unfinished(recorder, if last && recorder.is_open() { 0 } else { MIN_ELAPSED_NS });
        let unfinished = Some(unfinished).filter(|list| *list != self.written_unfinished);
        unfinished.iter().for_each(|list| self.written_unfinished.clone_from(list));
        let (full_segments, timeline_tail) = self.aggregates.timeline.take_changes();
        Changes {
            totals_pages: self.aggregates.totals.take_changed_pages(),
            full_segments,
            timeline_tail,
            unfinished,
            ..Changes::default()
        }
    }
}
